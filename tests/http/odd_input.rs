//! Nothing that a client or an origin sends makes the shield panic, or mix two callers up.

use std::{assert_matches, time::Duration};

use axum::{body::Body, extract::Request};
use fastrand::Rng;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tokio::time::sleep;
use tower_shield::{Http, InvalidateError, KnownIds, Shield};

use crate::support::*;

const ROUNDS: u64 = 3000;

/// What the parsers look for, and what they least expect, between bars.
const PIECES: &[u8] =
    b"|,|;|=|\"|W/|*| |\t|/|//|.|..|?|&|#|%|%2F|%ff|%00|+|@|:|[|{|}|{id}|\\|\xff|\xc3\xa9|0|7|-1|\
    99999999999999999999|id|page|http://|a.test|max-age=|s-maxage=|stale-if-error=|user-agent|\
    text/event-stream|Fri, 31 Dec 9999 23:59:59 GMT|Thu, 01 Jan 1970 00:00:00 GMT";

fn noise(random: &mut Rng) -> Vec<u8> {
    let pieces: Vec<_> = PIECES.split(|&byte| byte == b'|').collect();
    (0..random.usize(..6)).flat_map(|_| random.choice(&pieces).unwrap().to_vec()).collect()
}

fn noisy_headers(random: &mut Rng, names: &'static str) -> HeaderMap {
    let names: Vec<_> = names.split(' ').map(HeaderName::from_static).collect();
    let line = |_| {
        let name = random.choice(&names).unwrap().clone();
        (name, HeaderValue::from_bytes(&noise(random)).unwrap())
    };
    (0..3).map(line).collect()
}

fn noisy_uri(random: &mut Rng) -> Uri {
    let start = random.choice([&b"/"[..], b"/a?", b"http://", b""]).unwrap();
    Uri::try_from([start, &noise(random)].concat()).unwrap_or_default()
}

fn every_rule() -> [Shield<Http>; 3] {
    let shield = Shield::builder(Http::new().id_param("id")).build();
    [shield.public(&["x-a"], &["page"]), shield.per_credential(), shield]
}

/// As many headers as a map can hold. Each one's value is its name.
fn fullest_map() -> HeaderMap {
    let mut headers = HeaderMap::new();
    let names = (0..).map(|number| HeaderName::try_from(format!("x-{number}")).unwrap());
    for name in names {
        if headers.try_insert(name.clone(), HeaderValue::from(name)).is_err() {
            break;
        }
    }
    headers
}

#[tokio::test(start_paused = true)]
async fn a_huge_header_or_thousands_of_them_pass_uncached() {
    let huge = request("GET", "/", &[("x-a", &"a".repeat(1 << 20))]).headers().clone();
    let app = App::with_headers(&[]);
    for headers in [huge, fullest_map()] {
        let mut odd = request("GET", "/", &[]);
        odd.headers_mut().clone_from(&headers);
        let got = app.send(odd).await;
        assert_eq!(got.header("cache-status"), "shield; fwd=bypass; detail=key-too-large");
        assert_eq!(app.origin.last().headers, headers);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_with_no_room_for_another_header_is_served() {
    use tower::{Layer, ServiceExt, service_fn};

    let origin = service_fn(async |_| {
        let mut response = http::Response::new(Body::from("whole"));
        *response.headers_mut() = fullest_map();
        Ok::<_, std::convert::Infallible>(response)
    });
    let service = tower_shield::ShieldLayer::new(&Shield::http(), TTL).layer(origin);
    for (method, body) in [("GET", "whole"), ("GET", "whole"), ("PUT", "whole")] {
        let response = service.clone().oneshot(request(method, "/", &[])).await.unwrap();
        let got = Got::read(response).await;
        assert_eq!(got.body, body);
        let mut theirs = got.headers.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
        assert!(got.headers.len() > 20_000 && theirs.all(|(name, value)| value == name.as_str()));
    }
}

#[tokio::test(start_paused = true)]
async fn noisy_requests_get_the_answer_to_what_the_origin_would_have_seen() {
    const NAMES: &str = "host x-a x-a x-b cookie if-none-match if-modified-since connection";
    let echo = |uri: &Uri, headers: &HeaderMap| {
        format!("{:?} {:?}", uri.path(), Vec::from_iter(headers.get_all("x-a")))
    };
    for shield in every_rule() {
        let app = App::on(&shield, |it| it, move |request, _| echo(&request.uri, &request.headers));
        for seed in 0..ROUNDS {
            let random = &mut Rng::with_seed(seed / 2);
            let mut odd = Request::new(Body::empty());
            (*odd.uri_mut(), *odd.headers_mut()) =
                (noisy_uri(random), noisy_headers(random, NAMES));
            let expected = echo(odd.uri(), odd.headers());
            assert_eq!(app.send(odd).await.body, expected, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn noisy_response_headers_never_change_a_body_or_outlast_the_ttl() {
    const ASKED: &str = "host user-agent if-none-match if-modified-since";
    const ANSWERED: &str = "cache-control age expires date vary etag last-modified retry-after \
        location connection content-type cache-status";
    let known = KnownIds::<u64>::new(100);
    let app = App::on(
        &Shield::builder(Http::new().id_param("id")).build(),
        |layer| layer.gate(&known, |it| it.uri().query()?.parse().ok()),
        |_, call| {
            let random = &mut Rng::with_seed(call as u64);
            let code = random.choice([200, 200, 201, 404, 429, 503]).unwrap();
            (status(code), noisy_headers(random, ANSWERED), call.to_string())
        },
    );
    let mut loaded_at = Vec::new();
    for seed in 0..ROUNDS {
        let random = &mut Rng::with_seed(!seed);
        let method = random.choice(["GET", "GET", "GET", "GET", "POST", "DELETE"]).unwrap();
        let mut odd = request(method, "/", &[]);
        *odd.headers_mut() = noisy_headers(random, ASKED);
        if method == "GET" {
            odd.headers_mut().remove("host");
        } else {
            *odd.uri_mut() = noisy_uri(random);
        }
        let start = tokio::time::Instant::now();
        let got = app.send(odd).await;
        loaded_at.resize(app.origin.calls(), start);
        if got.status != 304 {
            let age = start - loaded_at[got.body.parse::<usize>().unwrap() - 1];
            assert!(age <= 2 * TTL, "seed {seed}: {got:?}");
        }
        sleep(Duration::from_millis(random.u64(..20_000))).await;
    }
}

#[tokio::test]
async fn a_noisy_target_is_invalidated_or_refused_by_name() {
    let [.., shield] = every_rule();
    for seed in 0..ROUNDS {
        let target = String::from_utf8_lossy(&noise(&mut Rng::with_seed(seed))).into_owned();
        let result = shield.invalidate(&target).await;
        assert_matches!(result, Ok(()) | Err(InvalidateError::BadTarget { .. }), "{target:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_path_that_can_be_read_can_be_invalidated() {
    let app = App::counting(&every_rule()[2]);
    for seed in 0..ROUNDS {
        let uri = noisy_uri(&mut Rng::with_seed(seed)).to_string();
        if uri.starts_with('/') {
            assert_eq!(app.dropped_by(&[&uri], app.shield.invalidate(&uri)).await, [&uri]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_looks_like_a_pattern_names_only_itself() {
    let app = App::counting(&Shield::http());
    for target in ["/a/{id}", "/a/%7Bid%7D"] {
        let invalidation = async { app.shield.invalidate(target).await.unwrap() };
        assert_eq!(app.dropped_by(&["/a/{id}", "/a/7"], invalidation).await, ["/a/{id}"]);
    }
}
