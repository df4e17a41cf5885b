//! What each feature adds to a hit, and the requests that are refused or passed by.

use axum::body::Body;
use http::{HeaderValue, header::CACHE_STATUS};
use shield_benches::{
    Calls, Goal, Race,
    workload::{OURS, TTL, UNSEEN, Workload},
};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_shield::{
    Bypass, CoalesceLayer, Head, JitterTtlLayer, KnownIds, NegativeCacheLayer, Outcome,
    RateLimitFallbackLayer, Shield, ShieldLayer, Tags,
};

use crate::{
    costs,
    field::CONSTANT,
    traffic::{Client, Expect, Origin, SIGNED_IN, Shape, USUAL},
};

const GATED: &str = "hit, behind a gate";
const REFUSED: &str = "missing id, refused by the gate";

fn user_id(request: Head<'_>) -> Option<u64> {
    request.path_param("/users/{id}")?.parse().ok()
}

pub fn features() {
    let work = Workload::zipf(USUAL.keys);
    let client = Client::new(USUAL);
    let preset = |shield| ShieldLayer::new(&shield, TTL);
    let known = KnownIds::<u64>::new(1_000_000).seed(1);
    known.load(0..1_000_000);

    let mut race = Race::new();
    let mut enter = |name, layer: ShieldLayer<_>, tags: &'static [&str]| {
        let calls = Calls::default();
        let origin = Origin::counting(USUAL.body, &calls).service::<Body>();
        let tagging = origin.map_response(move |mut response| {
            response.extensions_mut().insert(Tags::from_iter(tags));
            response
        });
        race.enter(work.hits(name, &calls, client.asking(layer.layer(tagging))));
    };
    enter("hit", preset(Shield::http()), &[]);
    enter(GATED, preset(Shield::http()).gate(&known, user_id), &[]);
    enter("hit, with a rate limit", preset(Shield::http()).rate_limit(u32::MAX, TTL), &[]);
    enter("hit, with two tags", preset(Shield::http()), &["users", "staff"]);
    enter("hit, on a public route", preset(Shield::http().public(&["accept"], &["page"])), &[]);

    let (shield, calls) = (Shield::http(), Calls::default());
    let by_hand = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(NegativeCacheLayer::new(&shield, TTL))
        .layer(CoalesceLayer::new(&shield))
        .layer(RateLimitFallbackLayer::new(&shield, u32::MAX, TTL))
        .service(Origin::counting(USUAL.body, &calls).service::<Body>());
    race.enter(work.hits("hit, four layers stacked by hand", &calls, client.asking(by_hand)));

    // The same requests as the hits', before a gate that knows as many ids but none of these.
    let others = KnownIds::<u64>::new(1_000_000).seed(1);
    others.load(UNSEEN..UNSEEN + 1_000_000);
    let calls = Calls::default();
    let origin = Origin::counting(USUAL.body, &calls).service::<Body>();
    let missing = origin.map_response(|mut response| {
        *response.status_mut() = http::StatusCode::NOT_FOUND;
        response
    });
    let refusing = preset(Shield::http()).gate(&others, user_id).layer(missing);
    let ask = client.expecting(refusing, Expect::Absent);
    race.enter(work.replay(REFUSED, ask).calling(&calls, 0.0..=0.001));

    let constant = Origin::constant(USUAL.body).service::<Body>();
    race.enter(work.replay(CONSTANT, client.asking(constant)));
    let [(_, one), _] = costs("HTTP features, with 1,000,000 ids in the gate", race);
    let what = "Gate's refusal, HTTP: cost against a hit behind that gate";
    Goal::AtMost(1.0).judge(what, one.ratio(REFUSED, GATED), "x");
}

pub fn bypass() {
    let work = Workload::zipf(USUAL.keys);
    let client = Client::new(Shape { headers: SIGNED_IN, ..USUAL });
    let constant = Origin::constant(USUAL.body).service::<Body>();
    let mut race = Race::new();
    let mut enter = |name, finish: fn(ShieldLayer<_>) -> ShieldLayer<_>| {
        let shield = Shield::http();
        let ask = client.asking(finish(ShieldLayer::new(&shield, TTL)).layer(constant));
        race.enter(work.replay(name, ask).checked(move |_, _| {
            let requests = shield.stats().requests;
            assert_eq!(requests.count(Outcome::Bypassed(Bypass::Authorization)), requests.total());
        }));
    };
    enter(OURS, |preset| preset);
    enter("with a rate limit and its breaker", |preset| preset.rate_limit(u32::MAX, TTL));
    let annotating = constant.map_response(|mut response| {
        let status = const { HeaderValue::from_static("shield; fwd=bypass; detail=authorization") };
        response.headers_mut().append(CACHE_STATUS, status);
        response
    });
    race.enter(work.replay("floor: only add `Cache-Status`", client.asking(annotating)));
    race.enter(work.replay(CONSTANT, client.asking(constant)));
    let [(_, one), _] = costs("A request with credentials, which bypasses", race);
    Goal::AtMost(100.0).judge("Bypass: time added", one.of(OURS).map(|added| added.0), " ns");
}
