//! A gRPC hit, beside the call that it saves: over loopback for a client, and to a handler that
//! returns a constant for a server.

mod users {
    include!("../../../examples/proto/users.rs");
}

use std::{
    convert::Infallible, future::ready, net::SocketAddr, process::ExitCode, sync::OnceLock,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use shield_benches::{Calls, Contender, Race, Table, Threads, block_on, run_groups};
use tonic::{
    Request, Response, Status,
    body::Body,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::{Layer, Service, ServiceExt};
use tower_shield::{KnownIds, Shield, ShieldLayer, grpc::Grpc};
use users::{
    GetUser, User,
    users_client::UsersClient,
    users_server::{Users, UsersServer},
};

const GET: &str = "/users.Users/Get";
const ASKED: GetUser = GetUser { id: 7 };
const SIZES: [(&str, usize); 2] = [("100 B", 100), ("100 KiB", 100 * 1024)];

fn main() -> ExitCode {
    run_groups(&[("client", client), ("server", server)])
}

struct Constant {
    user: User,
    calls: Option<Calls>,
}

#[tonic::async_trait]
impl Users for Constant {
    async fn get(&self, _: Request<GetUser>) -> Result<Response<User>, Status> {
        self.calls.iter().for_each(Calls::record);
        Ok(Response::new(self.user.clone()))
    }

    async fn create(&self, _: Request<User>) -> Result<Response<User>, Status> {
        Err(Status::unimplemented("only reads are timed"))
    }

    async fn update(&self, request: Request<User>) -> Result<Response<User>, Status> {
        self.create(request).await
    }
}

fn origin(size: usize, calls: Option<&Calls>) -> UsersServer<Constant> {
    let user = User { id: ASKED.id, name: "x".repeat(size) };
    UsersServer::new(Constant { user, calls: calls.cloned() })
}

fn preset(shield: &Shield<Grpc>) -> ShieldLayer<Grpc> {
    ShieldLayer::new(shield, Duration::from_secs(3600))
}

/// Serves on the current runtime.
fn listen(origin: UsersServer<Constant>) -> SocketAddr {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let address = incoming.local_addr().unwrap();
    tokio::spawn(Server::builder().add_service(origin).serve_with_incoming(incoming));
    address
}

/// Connects from the current runtime.
fn connect(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

fn over_loopback<'a>(name: &str, server: impl Fn() -> SocketAddr + Sync + 'a) -> Contender<'a> {
    let channel = OnceLock::new();
    Contender::new(name, move |_| {
        let mut client = UsersClient::new(channel.get_or_init(|| connect(server())).clone());
        async move |_| client.get(ASKED).await.unwrap()
    })
}

fn client() {
    for (label, size) in SIZES {
        let calls = Calls::default();
        let (shielded, elsewhere) = block_on(async {
            let channel = connect(listen(origin(size, Some(&calls))));
            let mut client = UsersClient::new(preset(&Shield::grpc([GET])).layer(channel));
            client.get(ASKED).await.unwrap();
            (client, listen(origin(size, None)))
        });
        let hit = Contender::new("hit", |_| {
            let mut client = shielded.clone();
            async move |_| client.get(ASKED).await.unwrap()
        });
        let mut race = Race::new();
        race.enter(hit.never_calling(&calls));
        race.enter(over_loopback("loopback, server on another thread", || elsewhere));
        race.enter(over_loopback("loopback, server on the same thread", || {
            listen(origin(size, None))
        }));
        race.enter(client_alone(size));
        let title = format!("A call by a generated gRPC client, {label}");
        Table::of_race(title, &mut race, &[Threads::One]).print();
    }
}

/// The floor under any cache in a channel: what the client spends on encoding and decoding.
fn client_alone(size: usize) -> Contender<'static> {
    let frame = frame_of(&User { id: ASKED.id, name: "x".repeat(size) });
    let canned = tower::service_fn(move |_| {
        let trailers = [(Status::GRPC_STATUS, http::HeaderValue::from_static("0"))];
        let trailers = ready(Some(Ok(http::HeaderMap::from_iter(trailers))));
        let body = Full::new(frame.clone()).with_trailers(trailers);
        ready(Ok::<_, Infallible>(http::Response::new(body)))
    });
    Contender::new("the client alone, given a canned response", move |_| {
        let mut client = UsersClient::new(canned.clone());
        async move |_| client.get(ASKED).await.unwrap()
    })
}

fn frame_of(message: &impl Message) -> Bytes {
    let message = message.encode_to_vec();
    Bytes::from_static([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().leak())
}

/// Makes requests as a tonic server's layers get them.
fn requests() -> impl Fn() -> http::Request<Body> {
    let frame = frame_of(&ASKED);
    let head = http::Request::post(http::Uri::from_static("http://users.test/users.Users/Get"))
        .header("te", http::HeaderValue::from_static("trailers"))
        .header("content-type", http::HeaderValue::from_static("application/grpc"))
        .header("user-agent", http::HeaderValue::from_static("tonic/0.14"))
        .body(())
        .unwrap();
    move || head.clone().map(|()| Body::new(Full::new(frame.clone())))
}

/// Reads the response to its end, since that is when tonic encodes it.
async fn answer<S, B>(service: &mut S, request: http::Request<Body>)
where
    S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
    B: http_body::Body<Data = Bytes, Error = Status>,
{
    let response = service.ready().await.unwrap().call(request).await.unwrap();
    let mut body = std::pin::pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        std::hint::black_box(frame.unwrap());
    }
}

fn in_process<'a, S, B>(name: &str, mut service: S) -> Contender<'a>
where
    S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
    S: Clone + Sync + 'a,
    B: http_body::Body<Data = Bytes, Error = Status>,
{
    block_on(answer(&mut service, requests()()));
    Contender::new(name, move |_| {
        let (mut service, request) = (service.clone(), requests());
        async move |_| answer(&mut service, request()).await
    })
}

fn server() {
    for (label, size) in SIZES {
        let known = KnownIds::<u64>::new(1_000_000);
        known.load(1..=1000);
        let gated = preset(&Shield::grpc([GET]))
            .gate(&known, |request| Some(request.message::<GetUser>(GET)?.id));
        let taught = Shield::grpc([GET]);
        block_on(taught.invalidate((GET, &ASKED))).unwrap();

        let mut race = Race::new();
        for (name, layer) in [
            ("hit", preset(&Shield::grpc([GET]))),
            ("hit, with the gate", gated),
            ("hit, type learned from an invalidation", preset(&taught)),
        ] {
            let calls = Calls::default();
            race.enter(
                in_process(name, layer.layer(origin(size, Some(&calls)))).never_calling(&calls),
            );
        }
        race.enter(in_process("tonic handler that returns a constant", origin(size, None)));
        Table::of_race(format!("A call to a gRPC service, {label}"), &mut race, &Threads::BOTH)
            .print();
    }
}
