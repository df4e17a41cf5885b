//! The gRPC protocol, for tonic servers and clients.
//!
//! ```
//! use std::time::Duration;
//! use tonic::transport::{Channel, Server};
//! use tonic_health::pb::health_client::HealthClient;
//! use tower::Layer;
//! use tower_shield::{Shield, ShieldLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let shield = Shield::grpc(["/grpc.health.v1.Health/Check"]);
//! let layer = ShieldLayer::new(&shield, Duration::from_secs(5));
//!
//! // On a server...
//! let server = Server::builder().layer(layer.clone());
//! // ...or in a client.
//! let channel = Channel::from_static("http://127.0.0.1:50051").connect_lazy();
//! let client = HealthClient::new(layer.layer(channel));
//! # }
//! ```

mod arrival;
mod capture;
mod fallback;
mod frame;
mod key;
mod methods;
mod request;
mod resource;
mod status;
mod write;

use std::{borrow::Borrow, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use tonic::{body::Body as TonicBody, server::NamedService};
use tower::BoxError;

use self::{
    arrival::{Arrival, Held},
    key::Partition,
    methods::Method,
};
pub use self::{fallback::Fallback, request::Request};
use super::{
    Accepts, Body, Caller, Class, Effect, HttpAnswer, Intent, Note, Protocol, Reception, Returns,
    Verdict,
    http::{cache_status, envelopes::Envelopes, freshness, owned_key::OwnedKey},
};
use crate::{
    Bypass, Error, ErrorKind, ShieldService,
    shield::{Digest, Epilogue},
};

type Response = http::Response<Body<TonicBody>>;

/// The protocol of tonic servers and clients.
///
/// Only the methods that it lists are cached, since a layer can't tell a unary method from a
/// streaming one, or a read from a write. All others flow untouched, and count against a limit.
///
/// ```
/// use tower_shield::{Shield, grpc::Grpc};
/// # #[derive(prost::Message)] struct GetUser { #[prost(uint64, tag = "1")] id: u64 }
/// # #[derive(prost::Message)] struct User { #[prost(uint64, tag = "1")] id: u64 }
///
/// const GET: &str = "/users.Users/Get";
///
/// let grpc = Grpc::new([GET])
///     .invalidates("/users.Users/Update", GET, |user: User| GetUser { id: user.id });
/// let shield = Shield::builder(grpc).build();
///
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// // After a write that did not pass through the layer:
/// shield.invalidate((GET, &GetUser { id: 42 })).await
/// # }).unwrap();
/// ```
#[derive(Clone)]
pub struct Grpc {
    methods: Vec<Method>,
    partition: Option<Arc<Partition>>,
    pub(crate) envelopes: Envelopes,
}

impl Protocol for Grpc {
    type Head<'a> = &'a Request;
    type Asked = Request;
    type Answer = HttpAnswer;
    type Fallback = Fallback;
    type Probe = [u8];
    type Key = OwnedKey;

    #[inline]
    fn intent(&self, request: &Request) -> Intent {
        self.method_of(request).map_or(Intent::Other, Method::intent)
    }

    #[inline]
    fn key(&self, request: Self::Head<'_>, max_key: usize) -> Result<impl Borrow<[u8]>, Bypass> {
        self.write_key(request, max_key)
    }

    fn remember(&self, request: &Request) -> Request {
        request.clone()
    }

    fn resource(&self, request: &Request) -> Digest {
        self.resource_of(request)
    }

    /// A partition may come from outside the metadata, and credentials are left out for one.
    fn is_finer_than(&self, outer: &Self) -> bool {
        match (&self.partition, &outer.partition) {
            (Some(ours), Some(theirs)) => !Arc::ptr_eq(ours, theirs),
            (ours, theirs) => ours.is_some() || theirs.is_some(),
        }
    }

    fn from_fallback(fallback: Fallback) -> HttpAnswer {
        fallback.0
    }

    fn deadline(request: &Request) -> Option<Duration> {
        request.timeout()
    }

    #[inline(always)]
    fn prefetch(answer: &HttpAnswer) {
        answer.prefetch();
    }
}

impl Accepts<http::Request<TonicBody>> for Grpc {
    type Held = Held;

    #[inline]
    fn hold<R: Reception<Held>>(
        &self,
        request: http::Request<TonicBody>,
        max_key: usize,
        to: R,
    ) -> R::Output {
        match self.receive(request, max_key) {
            Arrival::Whole(held) => to.now(held),
            Arrival::Pending(arriving) => to.later(arriving),
        }
    }

    #[inline]
    fn head(held: &Held) -> &Request {
        &held.request
    }

    fn release(held: Held) -> http::Request<TonicBody> {
        held.release()
    }

    fn release_to_share(&self, held: Held) -> http::Request<TonicBody> {
        let mut request = held.release();
        request.headers_mut().remove(request::TIMEOUT);
        request
    }
}

#[diagnostic::do_not_recommend]
impl<B, E> Returns<http::Response<B>, E> for Grpc
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Send + 'static,
{
    type Response = Response;
    type Error = E;

    #[inline]
    fn pass(result: Result<http::Response<B>, E>) -> Result<Response, E> {
        result.map(|response| response.map(|body| Body::untouched(TonicBody::new(body))))
    }

    fn judge(&self, result: &Result<Response, E>) -> Verdict<Self> {
        result.as_ref().map_or_else(|_| Verdict::unshared(Class::Failure), capture::judge)
    }

    async fn capture(
        &self,
        asked: &Request,
        result: Result<http::Response<B>, E>,
        max_body: usize,
    ) -> (Result<Response, E>, Verdict<Self>) {
        match result.map(|response| response.map(TonicBody::new)) {
            Ok(response) => {
                let (response, verdict) = self.capture_response(asked, response, max_body).await;
                (Ok(response), verdict)
            }
            Err(error) => (Err(error), Verdict::failure(Error::new(ErrorKind::Origin))),
        }
    }

    #[inline]
    fn replay(
        answer: &HttpAnswer,
        _: Caller<'_, Self>,
        age: Duration,
        note: Option<Note>,
    ) -> Response {
        answer.replay(age, note, super::http::Room::None)
    }

    fn refuse(&self, error: Error, note: Option<Note>) -> Result<Response, E> {
        Ok(status::refusal(&error, note))
    }

    fn add_age(response: &mut Response, age: Duration) {
        freshness::add_age(response.headers_mut(), age);
    }

    #[inline]
    fn annotate(response: &mut Response, _: Option<&Request>, note: Note) {
        cache_status::append(response.headers_mut(), note);
    }

    async fn await_write(
        &self,
        result: Result<http::Response<B>, E>,
        max_body: usize,
    ) -> Result<Response, E> {
        Ok(write::await_end(result?.map(TonicBody::new), max_body).await)
    }

    fn follow_stream(response: &mut Response, epilogue: impl FnOnce() -> Epilogue) {
        response.body_mut().follow_with(epilogue);
    }

    fn effects(
        &self,
        asked: &Request,
        response: Option<&Response>,
        effect: &mut dyn FnMut(Effect<'_, Self>),
    ) {
        self.write_effects(asked, response, effect);
    }
}

/// Lets one shielded service be added to a server.
impl<S: NamedService> NamedService for ShieldService<Grpc, S> {
    const NAME: &'static str = S::NAME;
}

impl fmt::Debug for Grpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods: Vec<_> = self.methods.iter().map(|method| &method.name).collect();
        f.debug_struct("Grpc").field("methods", &methods).finish_non_exhaustive()
    }
}
