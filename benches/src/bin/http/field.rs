//! The shield and its HTTP peers, round a bare service and in an axum router.

use std::future::ready;

use axum::{Router, body::Body, extract::Request};
use bytes::Bytes;
use http::{
    HeaderValue, Response,
    header::{AGE, CACHE_STATUS},
};
use http_body_util::Full;
use shield_benches::{
    Calls, Race,
    peers::{self, AXUM_RESPONSE_CACHE, HAND_WRITTEN, HITBOX, Keep, TOWER_HTTP_CACHE},
    workload::{OURS, TTL, Workload, forever},
};
use tower::{Layer, service_fn};
use tower_shield::{Http, ShieldLayer};

use crate::traffic::{Client, Origin, Shape};

pub const CONSTANT: &str = "floor: a constant, with no cache";

type Wrap = fn(Router, Keep) -> Router;

pub const PEERS: [(&str, Wrap); 4] = [
    (AXUM_RESPONSE_CACHE, peers::axum_response_cache),
    (HAND_WRITTEN, peers::hand_written),
    (TOWER_HTTP_CACHE, peers::tower_http_cache),
    (HITBOX, peers::hitbox),
];

pub fn preset(work: &Workload, shape: Shape) -> ShieldLayer<Http> {
    ShieldLayer::new(&work.shield(Http::new(), shape.body + 2 * shape.query), TTL)
}

/// Does once what `axum::serve` does, or the router would do it for each request.
pub fn finished(app: Router) -> Router {
    app.with_state(())
}

pub fn bare_hits(work: &Workload, shape: Shape) -> Race<'_> {
    let client = Client::new(shape);
    let calls = [(); 3].map(|()| Calls::default());
    let origins = calls.each_ref().map(|calls| Origin::counting(shape.body, calls));
    let ours = preset(work, shape).layer(origins[0].service::<Body>());
    let fastest = axum_response_cache::CacheLayer::with_lifespan(TTL).layer(origins[1].service());
    let tower = peers::tower_http_cache_layer(Keep { ttl: TTL, entries: work.room() })
        .layer(origins[2].service::<Full<Bytes>>());

    let mut race = Race::new();
    race.enter(work.hits(OURS, &calls[0], client.asking(ours)));
    race.enter(work.hits(AXUM_RESPONSE_CACHE, &calls[1], client.asking(fastest)));
    race.enter(work.hits(TOWER_HTTP_CACHE, &calls[2], client.asking(tower)));
    let constant = Origin::constant(shape.body).service::<Body>();
    race.enter(work.replay(CONSTANT, client.asking(constant)));
    race
}

/// A response with the shield's two headers and a body of its own, found with no key and no check.
pub fn enter_reference<'a>(race: &mut Race<'a>, work: &'a Workload, shape: Shape) {
    let origin = Origin::counting(shape.body, &Calls::default());
    let (mut head, _) = origin.respond::<Bytes>().into_parts();
    head.headers.insert(AGE, HeaderValue::from_static("0"));
    head.headers.insert(CACHE_STATUS, HeaderValue::from_static("shield; hit"));
    let bodies = (0..shape.keys).map(|_| origin.respond::<Bytes>().into_body());
    let (head, bodies) = forever((head, bodies.collect::<Vec<_>>()));
    let copy = service_fn(move |request: Request| {
        let id = request.uri().path().strip_prefix("/users/").and_then(|id| id.parse().ok());
        let stored = id.and_then(|id: usize| bodies.get(id));
        let respond = |body: &Bytes| Response::from_parts(head.clone(), Full::new(body.clone()));
        ready(stored.map(respond).ok_or("no such user"))
    });
    let name = "reference: clone such a response from an array";
    race.enter(work.replay(name, Client::new(shape).asking(copy)));
}

pub fn routed_hits<'a>(work: &'a Workload, shape: Shape, peers: &[(&str, Wrap)]) -> Race<'a> {
    let client = Client::new(shape);
    let mut race = Race::new();
    let mut enter = |name: &str, wrap: &dyn Fn(Router) -> Router| {
        let calls = Calls::default();
        let origin = Origin::counting(shape.body, &calls).router_adding(shape.response_headers);
        let app = finished(wrap(origin));
        race.enter(work.hits(name, &calls, client.asking(app)));
    };
    enter(OURS, &|app| app.layer(preset(work, shape)));
    for (name, wrap) in peers {
        enter(name, &|app| wrap(app, Keep { ttl: TTL, entries: work.room() }));
    }
    race.enter(
        work.replay(CONSTANT, client.asking(finished(Origin::constant(shape.body).router()))),
    );
    race
}
