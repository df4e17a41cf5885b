//! A hit has the headers of its own load, however answers share what they have in common.

use std::{
    convert::Infallible,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, body::Body, response::IntoResponse};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::advance;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_shield::{CoalesceLayer, HttpAnswer, JitterTtlLayer, Shield, ShieldLayer};

use crate::support::*;

const MISS: &str = "shield; fwd=miss";
const STALE: &str = "shield; hit; detail=stale";

const NAMES: [&str; 9] = [
    "content-type",
    "etag",
    "link",
    "server",
    "content-language",
    "x-content-type-options",
    "cache-status",
    "x-total-count",
    "x-served-by",
];

/// Common and rare names, some of them repeated, with common, rare, empty and sensitive values.
fn headers_of(seed: u64) -> HeaderMap {
    let mut random = fastrand::Rng::with_seed(seed);
    let names = &NAMES[..random.usize(1..=NAMES.len())];
    let mut headers = HeaderMap::new();
    for place in 0..random.choice([0, 1, 2, 3, 5, 8, 20]).unwrap() {
        let own = format!("{seed}.{place}");
        let text = random.choice(["application/json", "nosniff", "", &own, &own]).unwrap();
        let mut value = HeaderValue::from_str(text).unwrap();
        value.set_sensitive(random.u8(..8) == 0);
        headers.append(HeaderName::from_static(random.choice(names).unwrap()), value);
    }
    if random.u8(..8) == 0 {
        headers.insert("age", HeaderValue::from_static("3"));
    }
    if random.u8(..4) == 0 {
        headers.insert("content-length", HeaderValue::from_static("5"));
    }
    if random.u8(..4) == 0 {
        let listed = random.choice(names).unwrap();
        headers.insert("connection", HeaderValue::from_static(listed));
    }
    headers
}

/// What a copy has of them.
fn kept_of(seed: u64) -> HeaderMap {
    let mut headers = headers_of(seed);
    if let Some(listed) = headers.remove("connection") {
        headers.remove(listed.to_str().unwrap());
    }
    headers
}

fn answer(path: &str) -> Response<Body> {
    let mut response = Response::new(Body::from("hello"));
    *response.headers_mut() = headers_of(path[1..].parse().unwrap());
    response
}

fn lines<'a>(headers: &'a HeaderMap, name: &str) -> Vec<(&'a HeaderValue, bool)> {
    headers.get_all(name).iter().map(|value| (value, value.is_sensitive())).collect()
}

/// Enough to have more patterns of headers than a shield shares.
const ANSWERS: u64 = 2000;

/// Asks for every answer, and checks its headers and what the shield added to them.
async fn check<S, B>(service: &S, method: &str, ours: &'static str)
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible> + Clone,
{
    for seed in 0..ANSWERS {
        let got = service.clone().oneshot(request(method, &format!("/{seed}"), &[])).await.unwrap();
        let mut expected = if ours == MISS { headers_of(seed) } else { kept_of(seed) };
        expected.append("cache-status", HeaderValue::from_static(ours));
        for name in NAMES {
            assert_eq!(lines(got.headers(), name), lines(&expected, name), "{name} of {seed}");
        }
        let is_added = |name: &HeaderName| name == "age" || name == "content-length";
        let stray = got.headers().keys().find(|&it| !expected.contains_key(it) && !is_added(it));
        assert_eq!(stray, None, "in {seed}");
    }
}

/// It fails while `is_down` is set. A router would give every answer a length.
fn origin(
    is_down: &Arc<AtomicBool>,
) -> BoxCloneSyncService<Request<Body>, Response<Body>, Infallible> {
    let is_down = Arc::clone(is_down);
    BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
        ready(Ok(match is_down.load(Ordering::Relaxed) {
            true => StatusCode::BAD_GATEWAY.into_response(),
            false => answer(request.uri().path()),
        }))
    }))
}

#[tokio::test(start_paused = true)]
async fn each_replay_has_its_own_headers_in_a_router_and_outside_one() {
    let is_down = Arc::default();
    let bare = ShieldLayer::new(&Shield::http(), TTL).layer(origin(&is_down));
    let routed = Router::new().fallback_service(bare.clone());
    check(&bare, "GET", MISS).await;
    for method in ["GET", "HEAD"] {
        check(&bare, method, HIT).await;
        check(&routed, method, HIT).await;
    }
    advance(TTL).await;
    is_down.store(true, Ordering::Relaxed);
    check(&bare, "GET", STALE).await;
    check(&routed, "GET", STALE).await;
}

#[tokio::test(start_paused = true)]
async fn a_layer_replays_its_own_headers_to_a_layer_further_out() {
    let shield = Shield::http();
    let stack = ServiceBuilder::new()
        .layer(CoalesceLayer::new(&shield))
        .map_response(|response| response)
        .layer(JitterTtlLayer::new(&shield, TTL))
        .service(origin(&Arc::default()));
    check(&stack, "GET", MISS).await;
    check(&stack, "GET", HIT).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_for_the_ttl_sees_the_answers_own_headers() {
    const ASKED: [&str; 4] = ["content-type", "etag", "link", "x-total-count"];
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let watch = |layer: ShieldLayer<_>| {
        layer.ttl_by(move |answer: &HttpAnswer| {
            *record.lock() = ASKED.map(|name| answer.header(name).cloned()).to_vec();
            None
        })
    };
    let app = App::on(&Shield::http(), watch, |request, _| answer(request.uri.path()));
    for seed in 0..100 {
        app.get(&format!("/{seed}")).await;
        let expected = kept_of(seed);
        assert_eq!(*seen.lock(), ASKED.map(|name| expected.get(name).cloned()), "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_answer_is_validated_by_its_own_tag() {
    let app = App::new(|request, _| [("etag", format!("\"{}\"", request.uri))]);
    for uri in ["/a", "/b"] {
        app.get(uri).await;
    }
    for (uri, expected) in [("/a", 304), ("/b", 200)] {
        let got = app.get_with(uri, &[("if-none-match", "\"/a\"")]).await;
        assert!(got.is_hit());
        assert_eq!((got.status, got.header("etag")), (status(expected), format!("\"{uri}\"")));
    }
}
