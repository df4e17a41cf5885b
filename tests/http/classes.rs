//! Which answers are stored, shared, or for one caller.

use std::{collections::HashSet, io};

use axum::response::AppendHeaders;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_shield::{Breaker, Limit, Shield, ShieldLayer};

use crate::support::*;

const FOR_ONE_CALLER: [(&str, &str); 8] = [
    ("set-cookie", "session=1"),
    ("cache-control", "private"),
    ("cache-control", "max-age=60, No-Store"),
    ("cache-control", "no-cache"),
    ("cache-control", "private; max-age=60"),
    ("cache-control", "private=\"x-a, x-b\""),
    ("vary", "*"),
    ("vary", "accept, *"),
];

/// The origin's calls for three callers at once and then one more.
async fn loads(code: u16, header: Option<(&'static str, &'static str)>) -> usize {
    let app = App::new(move |_, _| (status(code), AppendHeaders(header), ()));
    let mut all = app.get_at_once("/", 3).await;
    all.push(app.get("/").await);
    assert!(all.iter().all(|got| got.status == code));
    app.origin.calls()
}

#[tokio::test(start_paused = true)]
async fn the_status_decides_whether_an_answer_is_stored_shared_or_private() {
    for code in 200..600 {
        let expected = match code {
            200 | 203 | 204 | 300 | 301 | 308 | 404 | 410 => 1,
            500.. => 2,
            _ => 4,
        };
        assert_eq!(loads(code, None).await, expected, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_marked_for_one_caller_is_never_shared_whatever_its_status() {
    for header in FOR_ONE_CALLER {
        for code in [200, 404, 500] {
            assert_eq!(loads(code, Some(header)).await, 4, "{code} {header:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn anonymous_callers_at_once_each_get_their_own_cookie() {
    let app = App::new(|_, call| [("set-cookie", format!("session={call}"))]);
    let all = app.get_at_once("/", 5).await;
    assert_eq!(all.iter().map(|got| got.header("set-cookie")).collect::<HashSet<_>>().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_no_store_route_go_side_by_side_and_a_later_answer_is_stored() {
    let app = App::new(|_, call| [("cache-control", if call <= 40 { "no-store" } else { "" })]);
    for loads_in_a_row in [2, 1] {
        let start = Instant::now();
        app.get_at_once("/", 20).await;
        assert_eq!(start.elapsed(), loads_in_a_row * LOAD_TIME);
    }
    app.get("/").await;
    assert!(app.get("/").await.is_hit());
}

/// What a failing origin's caller gets, after a good answer has gone stale and this one has come.
async fn after(code: u16, header: Option<(&'static str, &'static str)>) -> Got {
    let app = App::new(move |_, call| match call {
        1 => (status(200), AppendHeaders(None), "good"),
        2 => (status(code), AppendHeaders(header), ""),
        _ => (status(500), AppendHeaders(None), ""),
    });
    app.get("/").await;
    sleep(TTL).await;
    app.get("/").await;
    sleep(secs(20)).await;
    app.get("/").await
}

#[tokio::test(start_paused = true)]
async fn an_absent_or_private_answer_drops_the_old_copy() {
    for (code, header) in [(404, None), (403, None), (200, Some(FOR_ONE_CALLER[0]))] {
        assert_eq!(after(code, header).await.status, 500, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_408_a_429_or_a_private_failure_leaves_the_old_copy() {
    for (code, header) in [(408, None), (429, None), (503, Some(FOR_ONE_CALLER[0]))] {
        let got = after(code, header).await;
        assert_eq!(got.body, "good", "{code}");
        assert_eq!(got.header("cache-status"), "shield; hit; detail=stale");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_trip_the_breaker_and_a_408_or_429_does_not() {
    for (code, expected) in [(408, 408), (429, 429), (500, 503)] {
        let app = App::on(
            &Shield::http(),
            |layer| layer.breaker(Breaker::default().min_calls(5)),
            move |_, _| (status(code), [("cache-control", "no-store")]),
        );
        app.get_at_once("/", 10).await;
        assert_eq!(app.get("/").await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_when_to_retry_and_is_not_remembered() {
    let app = App::on(&Shield::http(), |layer| layer.rate_limit(1, secs(10)), |_, _| ());
    app.get("/a").await;
    let refused = app.get("/b").await;
    assert_eq!(refused.status, 429);
    assert_eq!(refused.header("cache-control"), "no-store");

    sleep(secs(refused.header("retry-after").parse().unwrap())).await;
    assert_eq!(app.get("/b").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn an_error_goes_to_the_caller_whose_load_it_was_and_its_waiters_get_502() {
    let service = ShieldLayer::new(&Shield::http(), TTL).layer(service_fn(async |_| {
        sleep(LOAD_TIME).await;
        Err::<axum::response::Response, _>(io::Error::other("a secret"))
    }));
    let mut all =
        join_all([(); 2].map(|()| service.clone().oneshot(request("GET", "/", &[])))).await;

    let waiter = Got::read(all.pop().unwrap().unwrap()).await;
    assert_eq!(waiter.status, 502);
    assert!(!waiter.body.contains("secret"));
    assert_eq!(all.pop().unwrap().unwrap_err().to_string(), "a secret");
}

#[tokio::test(start_paused = true)]
async fn an_origins_retry_after_is_honoured_for_an_hour_at_most() {
    let limit = Limit::new(100, secs(1)).honour_retry_after();
    let app = App::on(
        &Shield::http(),
        |layer| layer.limit(&limit),
        |_, _| (status(429), [("retry-after", "86400")]),
    );
    app.get("/").await;
    for (pause, calls) in [(3599, 1), (1, 2)] {
        sleep(secs(pause)).await;
        app.get("/").await;
        assert_eq!(app.origin.calls(), calls);
    }
}
