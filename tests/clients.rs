//! Plain hyper servers and hyper-util clients, on loopback.

#[path = "grpc/clock.rs"]
mod clock;

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use clock::freeze_time;
use futures_util::future::join_all;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::yield_now,
    time::{Instant, advance},
};
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneService};
use tower_shield::{Class, Http, Limit, Shield, ShieldLayer, ShieldService};

const TTL: Duration = Duration::from_secs(100);
const SECOND: Duration = Duration::from_secs(1);

type Plain = Client<HttpConnector, Full<Bytes>>;

/// Someone else's API. It notes when each request came, and answers with its number.
#[derive(Clone, Default)]
struct Api(watch::Sender<Vec<Instant>>);

impl Api {
    fn service(&self) -> BoxCloneService<Request<Incoming>, Response<Full<Bytes>>, Infallible> {
        let api = self.clone();
        BoxCloneService::new(service_fn(move |request: Request<Incoming>| {
            api.0.send_modify(|times| times.push(Instant::now()));
            let response = match request.uri().path() {
                "/busy" => Response::builder().status(429).header("retry-after", "30"),
                "/down" => Response::builder().status(503).header("retry-after", "30"),
                "/cdn" => Response::builder().header("set-cookie", "cdn=1"),
                "/soft-error" => Response::builder().header("x-error", "1"),
                _ => Response::builder(),
            };
            std::future::ready(Ok(response.body(Full::from(api.calls().to_string())).unwrap()))
        }))
    }

    fn calls(&self) -> usize {
        self.0.borrow().len()
    }

    fn seconds_since(&self, start: Instant) -> Vec<u64> {
        self.0.borrow().iter().map(|&time| (time - start).as_secs()).collect()
    }

    async fn has_seen(&self, count: usize) {
        self.0.subscribe().wait_for(|times| times.len() >= count).await.unwrap();
    }
}

async fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let socket = TokioIo::new(listener.accept().await.unwrap().0);
            let service = TowerToHyperService::new(service.clone());
            let server = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(socket, service).into_owned());
        }
    });
    address
}

fn plain(http2: bool) -> Plain {
    Client::builder(TokioExecutor::new()).http2_only(http2).build_http()
}

fn request(method: Method, address: SocketAddr, path: &str) -> Request<Full<Bytes>> {
    let uri = format!("http://{address}{path}");
    Request::builder().method(method).uri(uri).body(Full::default()).unwrap()
}

#[derive(Clone)]
struct Caller(ShieldService<Http, Plain>, SocketAddr);

impl Caller {
    async fn new(api: &Api, layer: &ShieldLayer<Http>) -> Self {
        Self(layer.layer(plain(false)), serve(api.service()).await)
    }

    async fn send(&self, method: Method, path: &str) -> Response<Bytes> {
        let response = self.0.clone().oneshot(request(method, self.1, path)).await;
        let (head, body) = response.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }

    async fn get(&self, path: &str) -> Response<Bytes> {
        self.send(Method::GET, path).await
    }

    /// Returns once the call has begun.
    async fn start(&self, path: &'static str) -> tokio::task::JoinHandle<StatusCode> {
        let caller = self.clone();
        let call = tokio::spawn(async move { caller.get(path).await.status() });
        yield_now().await;
        call
    }
}

fn preset() -> ShieldLayer<Http> {
    ShieldLayer::new(&Shield::http(), TTL)
}

#[tokio::test]
async fn a_hyper_server_shares_one_load_among_its_connections_until_a_write() {
    for http2 in [false, true] {
        let api = Api::default();
        let address = serve(preset().layer(api.service())).await;
        let send = async |method| {
            let response = plain(http2).request(request(method, address, "/rates")).await.unwrap();
            response.into_body().collect().await.unwrap().to_bytes()
        };
        assert_eq!(join_all([Method::GET; 20].map(&send)).await, ["1"; 20]);
        send(Method::PUT).await;
        assert_eq!(send(Method::GET).await, "3");
    }
}

#[tokio::test]
async fn a_client_shares_one_load_until_its_own_write() {
    let caller = Caller::new(&Api::default(), &preset()).await;
    let responses = join_all(["/rates"; 20].map(|path| caller.get(path))).await;
    assert!(responses.iter().all(|response| response.body() == "1"));
    caller.send(Method::PUT, "/rates").await;
    assert_eq!(caller.get("/rates").await.body(), "3");
}

#[tokio::test]
async fn a_client_keeps_two_servers_apart() {
    let (layer, apis) = (preset(), [Api::default(), Api::default()]);
    for api in &apis {
        Caller::new(api, &layer).await.get("/rates").await;
        assert_eq!(api.calls(), 1);
    }
}

#[tokio::test]
async fn calls_queue_for_a_token_up_to_the_deadline_and_are_refused_beyond_it() {
    let (_frozen, start, api) = (freeze_time(), Instant::now(), Api::default());
    let caller = Caller::new(&api, &preset().limit(&Limit::new(1, SECOND).queue(2 * SECOND))).await;
    let calls = [caller.start("/a").await, caller.start("/b").await, caller.start("/c").await];

    let refusal = caller.get("/d").await;
    assert_eq!((refusal.status().as_u16(), &refusal.headers()["retry-after"]), (429, &3.into()));
    for seen in 1..=3 {
        api.has_seen(seen).await;
        advance(SECOND + Duration::from_millis(2)).await;
    }
    assert!(join_all(calls).await.into_iter().all(|status| status.unwrap() == 200));
    assert_eq!(api.seconds_since(start), [0, 1, 2]);
}

#[tokio::test]
async fn nothing_is_sent_until_the_origins_retry_after_has_passed() {
    let _frozen = freeze_time();
    for path in ["/busy", "/down"] {
        let (api, limit) = (Api::default(), Limit::new(100, SECOND).honour_retry_after());
        let caller = Caller::new(&api, &preset().limit(&limit)).await;
        caller.get("/cached").await;
        caller.get(path).await;

        advance(29 * SECOND).await;
        assert_eq!(caller.get("/cached").await.status(), 200);
        assert_eq!(caller.get("/rates").await.headers()["retry-after"], "1");
        assert_eq!(api.calls(), 2);
        advance(SECOND).await;
        assert_eq!(caller.get("/rates").await.status(), 200);
    }
}

#[tokio::test]
async fn a_queued_call_waits_out_the_retry_after() {
    let (_frozen, start, api) = (freeze_time(), Instant::now(), Api::default());
    let limit = Limit::new(100, SECOND).queue(60 * SECOND).honour_retry_after();
    let caller = Caller::new(&api, &preset().limit(&limit)).await;
    caller.get("/busy").await;
    let queued = caller.start("/rates").await;
    advance(30 * SECOND + Duration::from_millis(2)).await;
    assert_eq!(queued.await.unwrap(), 200);
    assert_eq!(api.seconds_since(start), [0, 30]);
}

#[tokio::test]
async fn retry_after_is_ignored_unless_asked_for() {
    let caller = Caller::new(&Api::default(), &preset().rate_limit(100, SECOND)).await;
    caller.get("/busy").await;
    assert_eq!(caller.get("/rates").await.status(), 200);
}

#[tokio::test]
async fn amend_cleans_and_reclassifies_an_answer() {
    let amending = Http::new().amend(|_, response| {
        response.headers.remove("set-cookie");
        response.headers.contains_key("x-error").then_some(Class::Failure)
    });
    for (http, path, loads) in [
        (Http::new(), "/cdn", 2),
        (amending.clone(), "/cdn", 1),
        (Http::new(), "/soft-error", 1),
        (amending, "/soft-error", 2),
    ] {
        let api = Api::default();
        let caller =
            Caller::new(&api, &ShieldLayer::new(&Shield::builder(http).build(), TTL)).await;
        caller.get(path).await;
        caller.get(path).await;
        assert_eq!(api.calls(), loads, "{path}");
    }
}
