//! A server and a client on loopback, with the shield on one side.

use std::{convert::Infallible, time::Duration};

use tokio::{sync::watch, task::JoinHandle};
use tonic::{
    Code, IntoRequest, Status,
    body::Body,
    codec::CompressionEncoding::Gzip,
    service::Routes,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_shield::{KnownIds, Shield, ShieldLayer, grpc::Grpc};

pub use crate::clock::freeze_time;
use crate::{
    origin::Origin,
    users::{GetUser, User, users_client::UsersClient, users_server::UsersServer},
};

pub const GET: &str = "/users.Users/Get";
pub const CREATE: &str = "/users.Users/Create";
pub const UPDATE: &str = "/users.Users/Update";
pub const TTL: Duration = Duration::from_secs(100);

pub type Link<E = Status> = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Server,
    OneService,
    Client,
}

pub const SIDES: [Side; 3] = [Side::Server, Side::OneService, Side::Client];
pub const BOTH_ENDS: [Side; 2] = [Side::Server, Side::Client];

pub fn shield() -> Shield<Grpc> {
    let grpc = Grpc::new([GET])
        .invalidates(UPDATE, GET, |user: User| GetUser { id: user.id })
        .creates(CREATE, GET, |user: User| GetUser { id: user.id });
    Shield::builder(grpc).seed(1).build()
}

pub fn preset() -> ShieldLayer<Grpc> {
    ShieldLayer::new(&shield(), TTL)
}

pub fn gated(ids: std::ops::RangeInclusive<u64>) -> ShieldLayer<Grpc> {
    let known = KnownIds::<u64>::new(10_000).seed(1);
    known.load(ids);
    preset().gate(&known, |request| Some(request.message::<GetUser>(GET)?.id))
}

pub fn link<S, B>(service: S) -> Link
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<B>,
            Error: Into<BoxError>,
            Future: Send,
        >,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error = Status> + Send + 'static,
{
    let service = service.map_response(|response| response.map(Body::new));
    Link::new(service.map_err(|error| Status::from_error(error.into())))
}

/// Serves `routes` until the test's runtime ends, and counts the calls that reach the server.
fn serve(
    routes: Routes,
    layer: Option<&ShieldLayer<Grpc>>,
    arrivals: watch::Sender<usize>,
) -> Channel {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let address = format!("http://{}", incoming.local_addr().unwrap());
    let mut server = Server::builder().layer(tower::util::MapRequestLayer::new(counter(arrivals)));
    match layer {
        Some(layer) => tokio::spawn(
            server.layer(layer.clone()).add_routes(routes).serve_with_incoming(incoming),
        ),
        None => tokio::spawn(server.add_routes(routes).serve_with_incoming(incoming)),
    };
    Channel::from_shared(address).unwrap().connect_lazy()
}

fn counter(
    count: watch::Sender<usize>,
) -> impl Fn(http::Request<Body>) -> http::Request<Body> + Clone {
    move |request| {
        count.send_modify(|count| *count += 1);
        request
    }
}

#[derive(Clone)]
pub struct Rig {
    pub link: Link,
    /// Calls that have come as far as the shield.
    arrivals: watch::Sender<usize>,
}

impl Rig {
    pub fn new(side: Side, layer: &ShieldLayer<Grpc>, origin: &Origin) -> Self {
        let users = UsersServer::new(origin.clone()).accept_compressed(Gzip).send_compressed(Gzip);
        Self::of(side, layer, users)
    }

    pub fn of<S>(side: Side, layer: &ShieldLayer<Grpc>, service: S) -> Self
    where
        S: Service<
                http::Request<Body>,
                Response = http::Response<Body>,
                Error = Infallible,
                Future: Send,
            >,
        S: tonic::server::NamedService + Clone + Send + Sync + 'static,
    {
        let arrivals = watch::Sender::new(0);
        let link = match side {
            Side::Server => link(serve(Routes::new(service), Some(layer), arrivals.clone())),
            Side::OneService => {
                link(serve(Routes::new(layer.layer(service)), None, arrivals.clone()))
            }
            Side::Client => {
                let channel = serve(Routes::new(service), None, watch::Sender::new(0));
                Link::new(link(layer.layer(channel)).map_request(counter(arrivals.clone())))
            }
        };
        Self { link, arrivals }
    }

    pub fn client(&self) -> UsersClient<Link> {
        UsersClient::new(self.link.clone())
    }

    pub async fn get(&self, id: u64) -> Result<String, Code> {
        self.ask(GetUser { id }).await
    }

    pub async fn ask(&self, request: impl IntoRequest<GetUser>) -> Result<String, Code> {
        let response = self.client().get(request).await;
        response.map(|user| user.into_inner().name).map_err(|status| status.code())
    }

    pub fn spawn(&self, request: impl IntoRequest<GetUser>) -> JoinHandle<Result<String, Code>> {
        let (rig, request) = (self.clone(), request.into_request());
        tokio::spawn(async move { rig.ask(request).await })
    }

    pub async fn update(&self, id: u64, name: &str) -> Result<(), Code> {
        let response = self.client().update(User { id, name: name.into() }).await;
        response.map(drop).map_err(|status| status.code())
    }

    /// Waits until this many calls are inside the shield, their messages too: a round trip on
    /// the same connection follows them. That call is not counted.
    pub async fn has_taken(&self, count: usize) {
        self.arrivals.subscribe().wait_for(|&arrived| arrived >= count).await.unwrap();
        let nowhere = http::Request::post("/no.Such/Method").body(Body::empty()).unwrap();
        self.link.clone().oneshot(nowhere).await.unwrap();
        self.arrivals.send_modify(|count| *count -= 1);
    }
}

pub fn named(name: &str) -> Result<String, Code> {
    Ok(name.into())
}
