//! An origin whose rows have versions, and nodes in front of it.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::body::{Body, to_bytes};
use futures_util::{StreamExt, future::join_all, stream};
use http::{HeaderMap, Request, Response, StatusCode, response::Builder};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_shield::{
    FleetStats, Http, KnownIds, Outcome, Protocol, Redis, Served, Shield, ShieldLayer, Standing,
};

use crate::{cable::Cable, servers::Server};

pub const NAMESPACE: &str = "test";
pub const HEAD: &str = "test:{test}:head";
pub const LOG: &str = "test:{test}:log";
pub const TTL: Duration = Duration::from_secs(600);
/// How long a test waits for what should happen at once, on the busiest of machines.
pub const PATIENCE: Duration = Duration::from_secs(40);
pub const SHORT_LEASE: Duration = Duration::from_secs(2);

/// Nothing times out or lapses: a test that came to depend on that would run out of patience.
pub fn steady(redis: Redis) -> Redis {
    redis.deadline(PATIENCE).lease(10 * PATIENCE)
}

/// For tests of faults, which wait for deadlines and leases.
pub fn brisk(redis: Redis) -> Redis {
    redis.deadline(SHORT_LEASE / 2).lease(SHORT_LEASE)
}

pub fn open(url: &str) -> Redis {
    Redis::open(url, NAMESPACE).unwrap()
}

/// Spares a test the lease that a new epoch makes its first writer wait.
pub fn age_the_epoch(server: &Server) {
    server.run(&format!("HSET {HEAD} since 0"));
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it took too long")
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// The keys that match a pattern.
pub fn keys(server: &Server, pattern: &str) -> Vec<String> {
    server.ask(&format!("KEYS {pattern}"))
}

/// The keys of stored values.
pub fn values(server: &Server) -> Vec<String> {
    keys(server, &format!("test:{{*}}:{}", "?".repeat(64)))
}

/// How many calls wait for other nodes' loads.
pub fn waiting(server: &Server) -> usize {
    let fields = |lease| server.ask::<Vec<String>>(&format!("HKEYS {lease}"));
    let fields = keys(server, "*:lease").into_iter().flat_map(fields);
    fields.filter(|field| field.starts_with("waiter:")).count()
}

pub async fn until_waiting(server: &Server, calls: usize) {
    eventually("the other nodes wait", async || waiting(server) == calls).await;
}

type Dress = dyn Fn(&Request<Body>, Builder) -> Builder + Send + Sync;
pub type Stack = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Answers with the version that a path's row had when the call arrived.
#[derive(Clone)]
pub struct Origin {
    rows: Arc<Mutex<HashMap<String, u64>>>,
    dress: Arc<Mutex<Arc<Dress>>>,
    calls: Arc<AtomicUsize>,
    /// Calls are numbered from 0, and those in this range wait.
    held: watch::Sender<std::ops::Range<usize>>,
}

impl Origin {
    pub fn new() -> Self {
        Self {
            rows: Arc::default(),
            dress: Arc::new(Mutex::new(Arc::new(|_, response| response))),
            calls: Arc::default(),
            held: watch::Sender::new(0..0),
        }
    }

    /// Sets the status and headers of answers from now on.
    pub fn dress(
        &self,
        dress: impl Fn(&Request<Body>, Builder) -> Builder + Send + Sync + 'static,
    ) {
        *self.dress.lock().unwrap() = Arc::new(dress);
    }

    pub fn answer_with(&self, status: u16) {
        self.dress(move |_, response| response.status(status));
    }

    /// Returns the row's new version.
    pub fn write(&self, path: &str) -> u64 {
        *self.rows.lock().unwrap().entry(path.to_owned()).and_modify(|it| *it += 1).or_insert(1)
    }

    pub fn version(&self, path: &str) -> u64 {
        self.rows.lock().unwrap().get(path).copied().unwrap_or(0)
    }

    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub async fn until_called(&self, times: usize) {
        eventually("the origin is called", async || self.calls() >= times).await;
    }

    /// Keeps the next `calls` calls from answering.
    pub fn hold(&self, calls: usize) {
        self.held.send_replace(self.calls()..self.calls() + calls);
    }

    pub fn release(&self) {
        self.held.send_replace(0..0);
    }

    /// Its responses' bodies say "done" when they are told to.
    pub fn streaming_until(&self, end: &Arc<Notify>) -> Stack {
        let end = Arc::clone(end);
        BoxCloneSyncService::new(self.service().map_response(move |response| {
            let done = stream::once(end.notified_owned()).map(|()| Ok::<_, Infallible>("done"));
            response.map(|_| Body::from_stream(done))
        }))
    }

    pub fn service(&self) -> Stack {
        let origin = self.clone();
        BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
            let version = origin.version(request.uri().path());
            let dress = Arc::clone(&origin.dress.lock().unwrap());
            let response = dress(&request, Response::builder()).body(version.to_string().into());
            let (number, mut held) = (origin.calls.fetch_add(1, SeqCst), origin.held.subscribe());
            async move {
                tokio::task::yield_now().await;
                let _ = held.wait_for(|held| !held.contains(&number)).await;
                Ok(response.unwrap())
            }
        }))
    }
}

#[derive(Clone)]
pub struct Node {
    pub shield: Shield<Http>,
    stack: Stack,
}

#[derive(Debug)]
pub struct Read {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Unless the body is something else.
    pub version: Option<u64>,
    pub served: Served,
}

impl Read {
    pub fn is_confirmed(&self) -> bool {
        self.served.standing == Standing::Confirmed
    }

    pub fn summary(&self) -> (Option<u64>, Outcome) {
        (self.version, self.served.outcome)
    }
}

pub fn shield(redis: Redis) -> Shield<Http> {
    Shield::builder(Http::new()).redis(redis).build()
}

pub fn stats<P: Protocol>(shield: &Shield<P>) -> FleetStats {
    shield.stats().fleet.unwrap()
}

impl Node {
    /// With the preset, once it is a member.
    pub async fn join(redis: Redis, origin: &Origin) -> Self {
        Self::join_with(shield(redis), origin, |preset| preset).await
    }

    pub async fn join_with(
        shield: Shield<Http>,
        origin: &Origin,
        tune: impl FnOnce(ShieldLayer<Http>) -> ShieldLayer<Http>,
    ) -> Self {
        soon(shield.joined()).await.unwrap();
        Self::new(&shield, tune(ShieldLayer::new(&shield, TTL)).layer(origin.service()))
    }

    pub fn new<S, B>(shield: &Shield<Http>, stack: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
    {
        let stack = stack.map_response(|response: Response<B>| response.map(Body::new));
        Self { shield: shield.clone(), stack: BoxCloneSyncService::new(stack) }
    }

    pub async fn call(&self, request: http::request::Builder) -> Response<Body> {
        self.stack.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
    }

    pub async fn send(&self, request: http::request::Builder) -> Read {
        let (response, served) = soon(self.shield.observe(self.call(request))).await;
        let (parts, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let version = String::from_utf8_lossy(&body).parse().ok();
        Read { status: parts.status, headers: parts.headers, version, served: served.unwrap() }
    }

    pub async fn get(&self, path: &str) -> Read {
        self.send(Request::get(path)).await
    }

    pub fn spawn_get(&self, path: &str) -> tokio::task::JoinHandle<Read> {
        let (node, path) = (self.clone(), path.to_owned());
        tokio::spawn(async move { node.get(&path).await })
    }

    /// Writes a row, and invalidates it.
    pub async fn write(&self, origin: &Origin, path: &str) -> u64 {
        let version = origin.write(path);
        soon(self.shield.invalidate(path)).await.unwrap();
        version
    }

    pub fn stats(&self) -> FleetStats {
        stats(&self.shield)
    }

    pub async fn until_lapsed(&self) {
        eventually("the node lapses", async || !self.stats().member).await;
    }

    /// Waits for a confirmed read of the row as it is now.
    pub async fn until_current(&self, origin: &Origin, path: &str) {
        let is_current =
            |read: Read| read.is_confirmed() && read.version == Some(origin.version(path));
        eventually("the node is current", async || is_current(self.get(path).await)).await;
    }
}

pub async fn join_all_of<const N: usize>(redis: &Redis, origin: &Origin) -> [Node; N] {
    let nodes = join_all([(); N].map(|()| Node::join(redis.clone(), origin))).await;
    nodes.try_into().unwrap_or_else(|_| unreachable!())
}

/// A healthy fleet on one server.
pub async fn fleet<const N: usize>() -> (Server, Origin, [Node; N]) {
    fleet_with(shield, |preset| preset).await
}

pub async fn fleet_with<const N: usize>(
    build: impl Fn(Redis) -> Shield<Http>,
    tune: impl Fn(ShieldLayer<Http>) -> ShieldLayer<Http>,
) -> (Server, Origin, [Node; N]) {
    let (server, origin) = (Server::start(), Origin::new());
    let join = |()| Node::join_with(build(steady(open(&server.url()))), &origin, &tune);
    let nodes = join_all([(); N].map(join)).await;
    age_the_epoch(&server);
    (server, origin, nodes.try_into().unwrap_or_else(|_| unreachable!()))
}

/// Two nodes with short leases. The second reaches Redis by a cable.
pub async fn cabled_pair(tune: fn(Redis) -> Redis) -> (Server, Origin, [Node; 2], Cable) {
    let (server, origin) = (Server::start(), Origin::new());
    let cable = Cable::to(&server).await;
    let near = Node::join(tune(brisk(open(&server.url()))), &origin).await;
    let far = Node::join(tune(brisk(open(&cable.url))), &origin).await;
    age_the_epoch(&server);
    (server, origin, [near, far], cable)
}

/// The preset with a gate on `/<id>`.
pub fn gated(node: &Node, origin: &Origin, known: &KnownIds<u64>) -> Node {
    let preset = ShieldLayer::new(&node.shield, TTL);
    let preset = preset.gate(known, |request| request.uri().path()[1..].parse().ok());
    Node::new(&node.shield, preset.layer(origin.service()))
}

pub fn no_ids() -> KnownIds<u64> {
    let known = KnownIds::new(1000);
    known.load([0_u64; 0]);
    known
}
