//! A body is stored only when it is whole.

use std::{io, time::Duration};

use axum::{
    body::{Body, Bytes},
    response::{AppendHeaders, IntoResponse},
};
use futures_util::{StreamExt, stream};
use http::{Response, Version};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower_shield::{Http, Shield};

use crate::support::*;

fn chunk(text: &'static str) -> io::Result<Bytes> {
    Ok(text.into())
}

/// Of unknown length, with a pause before each chunk.
fn trickle(chunks: usize, pause: Duration) -> Body {
    Body::from_stream(stream::repeat(()).take(chunks).then(move |()| async move {
        sleep(pause).await;
        chunk("ab")
    }))
}

#[tokio::test(start_paused = true)]
async fn a_get_after_a_head_has_the_whole_body() {
    let app = App::new(|request, _| if request.method == "HEAD" { "" } else { "whole" });
    for _cold_then_stale in 0..2 {
        assert_eq!(app.call("HEAD", "/", &[]).await.body, "");
        assert_eq!(app.get("/").await.body, "whole");

        let head = app.call("HEAD", "/", &[]).await;
        assert!(head.is_hit());
        assert_eq!([head.header("content-length"), head.body], ["5", ""]);
        sleep(TTL).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_during_or_after_a_range_request_has_every_byte() {
    let app = App::new(|request, _| match request.headers.get("range") {
        Some(_) => (status(206), "wh"),
        None => (status(200), "whole"),
    });
    let part = |uri| app.get_with(uri, &[("range", "bytes=0-1")]);
    assert_eq!(part("/after").await.body, "wh");
    let (_, during, after) = tokio::join!(part("/during"), app.get("/during"), app.get("/after"));
    for got in [during, after] {
        assert_eq!((got.status.as_u16(), got.body.as_str()), (200, "whole"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stays_open_reaches_each_caller_promptly() {
    for (content_type, wait) in [("Text/Event-Stream; charset=utf-8", 0), ("text/plain", 100)] {
        let app = App::new(move |_, _| {
            let body = Body::from_stream(stream::iter([chunk("first")]).chain(stream::pending()));
            ([("content-type", content_type)], body)
        });
        let start = Instant::now();
        let listen = async || {
            let mut body = app.open(request("GET", "/", &[])).await.into_body();
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
            start.elapsed()
        };
        let one_load = LOAD_TIME + Duration::from_millis(wait);
        assert_eq!(tokio::join!(listen(), listen()), (one_load, 2 * one_load));
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_stream_that_never_pauses_is_not_buffered_for_ever() {
    let app = App::new(|_, _| Body::from_stream(stream::repeat_with(|| chunk("0123456789abcdef"))));
    let response = app.open(request("GET", "/", &[])).await;
    assert_eq!(response.headers()["cache-status"], "shield; fwd=miss; detail=too-large");
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_is_stored_only_if_its_length_is_known() {
    for (pause, length, is_stored) in [(10, None, true), (60, None, false), (60, Some("6"), true)] {
        let app = App::new(move |_, _| {
            let length = AppendHeaders(length.map(|it| ("content-length", it)));
            (length, trickle(3, Duration::from_millis(pause)))
        });
        assert_eq!(app.get("/").await.body, "ababab");
        let again = app.get("/").await;
        assert_eq!((again.is_hit(), again.body.as_str()), (is_stored, "ababab"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_over_the_limit_passes_unchanged() {
    for (chunks, is_stored) in [(4, true), (5, false), (50, false)] {
        let shield = Shield::builder(Http::new()).max_body(8).build();
        let app = App::on(
            &shield,
            |layer| layer,
            move |request, _| match request.uri.path() {
                "/sized" => "ab".repeat(chunks).into_response(),
                _ => trickle(chunks, Duration::ZERO).into_response(),
            },
        );
        for uri in ["/sized", "/chunked"] {
            assert!(app.get_at_once(uri, 2).await.iter().all(|it| it.body == "ab".repeat(chunks)));
            assert_eq!(app.get(uri).await.is_hit(), is_stored);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_or_falls_short_is_neither_stored_nor_shared() {
    for breaks in [true, false] {
        let app = App::new(move |_, call| {
            let error = breaks.then(|| Err(io::Error::other("cut")));
            let half = Body::from_stream(stream::iter([chunk("wh")].into_iter().chain(error)));
            ([("content-length", "5")], if call == 1 { half } else { "whole".into() })
        });
        let (own, waiter) = tokio::join!(app.open(request("GET", "/", &[])), app.get("/"));
        assert_eq!(own.status(), if breaks { 200 } else { 502 });
        assert_eq!(own.into_body().collect().await.is_err(), breaks);
        assert_eq!(waiter.status, 502);
        assert_eq!(app.get("/").await.body, "whole");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_longer_than_declared_is_a_502_and_a_204_needs_none() {
    let declaring_one = |code, body| {
        App::new(move |_, _| {
            (
                status(code),
                [("content-length", "1")],
                Body::from_stream(stream::iter([chunk(body)])),
            )
        })
    };
    assert_eq!(declaring_one(200, "whole").get("/").await.status, 502);
    let app = declaring_one(204, "");
    assert_eq!(app.get("/").await.status, 204);
    assert!(app.get("/").await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn a_transfer_coding_besides_chunks_stays_with_its_body() {
    let app = App::new(|_, _| {
        ([("transfer-encoding", "gzip, Chunked")], Body::from_stream(stream::iter([chunk("zip")])))
    });
    for method in ["GET", "GET", "POST"] {
        let got = app.call(method, "/", &[]).await;
        assert_eq!([got.header("transfer-encoding"), got.body], ["gzip, Chunked", "zip"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_is_never_in_an_old_callers_version_of_http() {
    let app =
        App::new(|_, _| Response::builder().version(Version::HTTP_10).body(Body::empty()).unwrap());
    for expected in [Version::HTTP_10, Version::HTTP_11] {
        assert_eq!(app.open(request("GET", "/", &[])).await.version(), expected);
    }
}
