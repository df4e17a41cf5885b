//! How long an answer lasts, and what a hit looks like.

use axum::{Router, response::AppendHeaders};
use http::StatusCode;
use tokio::time::sleep;
use tower::ServiceBuilder;
use tower_shield::{CoalesceLayer, Http, JitterTtlLayer, NegativeCacheLayer, Shield, ShieldLayer};

use crate::support::*;

const NOON: &str = "Fri, 01 Jan 2100 12:00:00 GMT";
const TEN_SECONDS_PAST: &str = "Fri, 01 Jan 2100 12:00:10 GMT";

async fn hits_after(seconds: u64, headers: Headers<'static>) -> bool {
    let app = App::with_headers(headers);
    app.get("/").await;
    sleep(secs(seconds)).await;
    app.get("/").await.is_hit()
}

#[tokio::test(start_paused = true)]
async fn the_origin_can_shorten_the_ttl() {
    let ten_seconds: [Headers<'static>; 7] = [
        &[("cache-control", "max-age=10")],
        &[("cache-control", "public"), ("cache-control", "MAX-AGE=\"10\"")],
        &[("cache-control", "max-age=1, s-maxage=10")],
        &[("cache-control", "max-age=50"), ("age", "40")],
        &[("cache-control", "max-age=10"), ("expires", "0")],
        &[("date", NOON), ("expires", TEN_SECONDS_PAST)],
        &[("age", "90")],
    ];
    for headers in ten_seconds {
        assert!(hits_after(7, headers).await, "{headers:?}");
        assert!(!hits_after(10, headers).await, "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_origin_cannot_lengthen_the_ttl() {
    let for_ever = &[("cache-control", "max-age=99999999999999999999999")];
    assert!(hits_after(79, for_ever).await);
    assert!(!hits_after(100, for_ever).await);
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_that_is_over_or_unreadable_makes_no_hit() {
    let spent: [Headers<'static>; 5] = [
        &[("cache-control", "max-age=0")],
        &[("cache-control", "max-age=-1")],
        &[("cache-control", "max-age=10"), ("age", "11")],
        &[("expires", "0")],
        &[("date", TEN_SECONDS_PAST), ("expires", NOON)],
    ];
    for headers in spent {
        assert!(!hits_after(0, headers).await, "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_with_expires_keeps_the_date_of_its_load() {
    let app = App::with_headers(&[("expires", NOON)]);
    let (load, hit) = (app.get("/").await, app.get("/").await);
    assert!(hit.is_hit() && hit.header("date").ends_with(" GMT"), "{hit:?}");
    assert_eq!(load.header("date"), hit.header("date"));
}

#[tokio::test(start_paused = true)]
async fn trailers_are_replayed_after_the_body() {
    use http_body_util::{BodyExt, Full};

    let trailers = http::HeaderMap::from_iter([(http::header::ETAG, "\"v1\"".parse().unwrap())]);
    let sent = trailers.clone();
    let app = App::new(move |_, _| {
        let trailers = std::future::ready(Some(Ok(sent.clone())));
        axum::body::Body::new(Full::new(bytes::Bytes::from("text")).with_trailers(trailers))
    });
    for _ in 0..2 {
        let body = app.open(request("GET", "/", &[])).await.into_body().collect().await.unwrap();
        assert_eq!(body.trailers(), Some(&trailers));
        assert_eq!(body.to_bytes(), "text");
    }
    assert_eq!(app.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_origin_can_forbid_or_shorten_stale() {
    for (directives, expected) in [
        ("max-age=10", 200),
        ("max-age=10, stale-if-error=30", 200),
        ("max-age=10, stale-if-error=5", 500),
        ("max-age=10, must-revalidate", 500),
        ("max-age=10, proxy-revalidate", 500),
        ("s-maxage=10", 500),
    ] {
        let app = App::new(move |_, call| {
            (status(if call == 1 { 200 } else { 500 }), [("cache-control", directives)])
        });
        app.get("/").await;
        sleep(secs(20)).await;
        assert_eq!(app.get("/").await.status, expected, "{directives}");
    }
}

#[tokio::test(start_paused = true)]
async fn time_spent_stale_upstream_comes_off_stale_if_error() {
    let headers = [("cache-control", "max-age=60, stale-if-error=10"), ("age", "65")];
    for (seconds, expected) in [(4, 200), (6, 500)] {
        let app = App::new(move |_, call| (status(if call == 1 { 200 } else { 500 }), headers));
        app.get("/").await;
        sleep(secs(seconds)).await;
        assert_eq!(app.get("/").await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_no_cache_is_ignored() {
    let app = App::with_headers(&[]);
    app.get("/").await;
    assert!(
        app.get_with("/", &[("cache-control", "no-cache"), ("pragma", "no-cache")]).await.is_hit()
    );
}

#[tokio::test(start_paused = true)]
async fn a_hit_has_its_age_and_adds_to_the_origins_cache_status() {
    let app = App::with_headers(&[("age", "5"), ("cache-status", "cdn; hit")]);
    let mut all = app.get_at_once("/", 2).await;
    sleep(secs(30)).await;
    all.push(app.get("/").await);

    assert_eq!(all[2].header("age"), "35");
    for (got, ours) in all.iter().zip(["shield; fwd=miss", "shield; fwd=miss; collapsed", HIT]) {
        assert_eq!(Vec::from_iter(got.headers.get_all("cache-status")), ["cdn; hit", ours]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_has_its_age_whichever_layer_of_a_stack_had_the_copy() {
    type Stack = fn(Router, &Shield<Http>) -> Router;
    let absent: Stack = |app, shield| {
        app.layer(NegativeCacheLayer::new(shield, TTL)).layer(JitterTtlLayer::new(shield, TTL))
    };
    let adjacent: Stack = |app, shield| {
        let stack = ServiceBuilder::new().layer(CoalesceLayer::new(shield));
        app.layer(stack.layer(JitterTtlLayer::new(shield, TTL)))
    };
    let apart: Stack = |app, shield| {
        let app = app.layer(JitterTtlLayer::new(shield, TTL));
        let app = app.layer(NegativeCacheLayer::new(shield, TTL));
        app.layer(CoalesceLayer::new(shield))
    };
    let partitioned: Stack = |app, shield| {
        let app = app.layer(ShieldLayer::new(&shield.partitioned(|_| Some("one")), TTL));
        app.layer(ShieldLayer::new(shield, TTL))
    };
    let found = [adjacent, apart, partitioned].map(|stack| (stack, StatusCode::OK));
    let ages: [(Headers<'static>, _); 2] = [(&[], "30"), (&[("age", "5")], "35")];
    for (stack, status) in found.into_iter().chain([(absent, StatusCode::NOT_FOUND)]) {
        for (headers, age) in ages {
            let (shield, origin) = (Shield::http(), Origin::default());
            let router = origin.router(move |_, _| (status, AppendHeaders(headers.to_vec())));
            let app = App { router: stack(router, &shield), shield, origin };
            app.get("/").await;
            sleep(secs(30)).await;
            for method in ["GET", "HEAD"] {
                let hit = app.call(method, "/", &[]).await;
                assert!(hit.is_hit());
                assert_eq!(Vec::from_iter(hit.headers.get_all("age")), [age]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_or_a_connections_header_goes_to_its_own_caller_only() {
    let own = &[("x-request-id", "1"), ("traceparent", "1"), ("connection", "x-a"), ("x-a", "1")];
    let app = App::with_headers(own);
    let (loader, waiter) = tokio::join!(app.get("/"), app.get("/"));
    let hit = app.get("/").await;
    for (name, value) in own {
        assert_eq!([&loader, &waiter, &hit].map(|got| got.header(name)), [value, "", ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn validators_are_answered_by_the_shield_on_a_miss_and_on_a_hit() {
    let cases: [(Headers<'_>, u16); 9] = [
        (&[("if-none-match", "\"v1\"")], 304),
        (&[("if-none-match", "\"a,b\", W/\"v1\"")], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", "\"v2\"")], 200),
        (&[("if-none-match", "\"v2\""), ("if-modified-since", TEN_SECONDS_PAST)], 200),
        (&[("if-modified-since", TEN_SECONDS_PAST)], 304),
        (&[("if-modified-since", NOON)], 200),
        (&[("if-modified-since", "yesterday")], 200),
        (&[("if-modified-since", TEN_SECONDS_PAST), ("if-modified-since", NOON)], 200),
    ];
    for (headers, expected) in cases {
        let app = App::with_headers(&[("etag", "\"v1\""), ("last-modified", TEN_SECONDS_PAST)]);
        let ask = || app.get_with("/", headers);
        let (loader, waiter, plain) = tokio::join!(ask(), ask(), app.get("/"));
        for got in [loader, waiter, ask().await] {
            assert_eq!(got.status, expected, "{headers:?}");
            assert_eq!(got.body.is_empty(), expected == 304);
            assert_eq!(got.header("etag"), "\"v1\"");
        }
        assert_eq!((plain.body.as_str(), app.origin.calls()), ("1", 1));
        assert!(app.origin.last().headers.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn absence_is_never_answered_with_304() {
    let app = App::new(|_, _| (status(404), AppendHeaders([("etag", "\"v1\"")]), ()));
    for _ in 0..2 {
        assert_eq!(app.get_with("/", &[("if-none-match", "\"v1\"")]).await.status, 404);
    }
}
