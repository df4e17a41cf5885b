//! Odd bodies and trailers, in front of an origin that echoes what it was sent.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::sleep;
use tonic::{Status, body::Body};
use tower::{Layer, ServiceExt, service_fn};

use crate::{
    rig::{GET, Link, UPDATE, link, preset},
    wire::*,
};

const OK: &[(&str, &str)] = &[("grpc-status", "0")];
const LOAD_TIME: Duration = Duration::from_millis(10);

fn shielded<F>(
    origin: impl Fn(http::Request<Body>) -> F + Clone + Send + Sync + 'static,
) -> (Link, Arc<AtomicUsize>)
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let origin = service_fn(move |request| {
        counted.fetch_add(1, SeqCst);
        let response = origin(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    (link(preset().layer(origin)), calls)
}

fn reply(bytes: &[u8], trailers: Option<HeaderMap>) -> Response<Body> {
    Response::new(body(stream::iter(
        [data(bytes)].into_iter().chain(trailers.map(Frame::trailers)),
    )))
}

/// Answers with one message, which holds the request's whole body.
async fn echo(request: http::Request<Body>) -> Response<Body> {
    let sent = request.into_body().collect().await.unwrap().to_bytes();
    reply(&frame(&sent), Some(headers(OK)))
}

fn get() -> http::Request<Body> {
    request(GET, &[], whole(&frame(&[8, 7])))
}

/// A body in pieces, with a pause before each.
fn trickle(bytes: &[u8], piece: usize) -> Body {
    let pieces: Vec<_> = bytes.chunks(piece).map(data).collect();
    body(stream::iter(pieces).then(|piece| async {
        sleep(Duration::from_millis(1)).await;
        piece
    }))
}

#[tokio::test(start_paused = true)]
async fn a_malformed_or_oversize_frame_goes_in_as_it_came_and_is_not_cached() {
    let one = frame(&[8, 7]);
    let bodies = [
        ("gzip", Vec::new()),
        ("gzip", one[..3].to_vec()),
        ("gzip", one[..6].to_vec()),
        ("gzip", [&one[..], &[0]].concat()),
        ("gzip", [&one[..], &one].concat()),
        ("gzip", flagged(2, &[8, 7])),
        ("gzip", vec![0, 0xff, 0xff, 0xff, 0xff, 8, 7]),
        ("gzip", frame(&[1; 8 * 1024])),
        ("gzip", frame(&[1; 100_000])),
        ("gzip", flagged(1, b"not gzip")),
        ("gzip", flagged(1, &gzip(&[0; 1_000_000]))),
        ("gzip", flagged(1, &[gzip(&[8, 7]), gzip(&[8, 9])].concat())),
        ("snappy", flagged(1, &[8, 7])),
    ];
    for (case, (encoding, sent)) in bodies.iter().enumerate() {
        let (link, calls) = shielded(echo);
        for body in [whole(sent), whole(sent), trickle(sent, 3), trickle(sent, 4096)] {
            let heard = send(&link, request(GET, &[("grpc-encoding", encoding)], body)).await;
            assert!(heard.body == frame(sent), "case {case}");
        }
        assert_eq!(calls.load(SeqCst), 4, "case {case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_the_same_however_it_is_split() {
    let (link, calls) = shielded(echo);
    let sent = frame(&[8, 7, 16, 1]);
    for piece in 1..=sent.len() {
        assert_eq!(send(&link, request(GET, &[], trickle(&sent, piece))).await.body, frame(&sent));
    }
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_deflated_message_is_cached() {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, &[8, 7]).unwrap();
    let sent = flagged(1, &encoder.finish().unwrap());
    let (link, calls) = shielded(echo);
    for _ in 0..2 {
        send(&link, request(GET, &[("grpc-encoding", "deflate")], whole(&sent))).await;
    }
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_requests_error_reaches_the_origin_after_its_data() {
    let (link, _) = shielded(async |request| {
        let mut body = request.into_body();
        let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!(first, frame(&[8, 7]));
        body.frame().await.unwrap().unwrap_err().into_http()
    });
    let frames = [Ok(data(&frame(&[8, 7]))), Err(Status::aborted("cut"))];
    let heard =
        send(&link, request(GET, &[], Body::new(StreamBody::new(stream::iter(frames))))).await;
    assert_eq!(heard.headers["grpc-message"], "cut");
}

#[tokio::test(start_paused = true)]
async fn a_listed_method_whose_client_streams_does_not_hang() {
    for sent in [vec![], vec![data(&frame(&[8, 7]))]] {
        let (link, _) = shielded(async |_| reply(&frame(b"hello"), Some(headers(OK))));
        let open = body(stream::iter(sent).chain(stream::pending()));
        let heard = send(&link, request(GET, &[], open)).await;
        assert_eq!(heard.body, frame(b"hello"));
        assert_eq!(heard.cache_status(), "shield; fwd=bypass; detail=body");
    }
}

#[tokio::test(start_paused = true)]
async fn trailers_are_intact_for_a_miss_a_waiter_and_a_hit() {
    let trailers = || Some(headers(&[("grpc-status", "0"), ("x-checksum", "abc")]));
    let (link, _) = shielded(move |_| async move {
        sleep(LOAD_TIME).await;
        reply(&frame(b"user"), trailers())
    });
    let (miss, waiter) = tokio::join!(biased; send(&link, get()), send(&link, get()));
    let hit = send(&link, get()).await;
    for (heard, how) in [(miss, "fwd=miss"), (waiter, "fwd=miss; collapsed"), (hit, "hit")] {
        assert_eq!(heard.cache_status(), format!("shield; {how}"));
        assert_eq!((heard.body, heard.trailers), (frame(b"user").into(), trailers()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_kept_only_if_it_is_one_message_that_ends_ok() {
    let one = frame(b"user");
    let responses = [
        (one.clone(), Some(headers(&[("grpc-status", "13")]))),
        (one.clone(), Some(headers(&[("grpc-status", "nonsense")]))),
        (one.clone(), Some(headers(&[("grpc-status", "0"), ("cache-control", "private")]))),
        (one.clone(), Some(headers(&[("grpc-status", "0"), ("cache-control", "max-age=0")]))),
        (one.clone(), Some(headers(&[("grpc-status", "0"), ("vary", "user-agent")]))),
        (one.clone(), Some(HeaderMap::new())),
        (one.clone(), None),
        (one[..6].to_vec(), Some(headers(OK))),
        (Vec::new(), Some(headers(OK))),
        ([&one[..], &one].concat(), Some(headers(OK))),
        (frame(&vec![0; 2 << 20]), Some(headers(OK))),
    ];
    for (case, (bytes, trailers)) in responses.into_iter().enumerate() {
        let canned = (bytes.clone(), trailers.clone());
        let (link, calls) =
            shielded(move |_| std::future::ready(reply(&canned.0, canned.1.clone())));
        for _ in 0..2 {
            let heard = send(&link, get()).await;
            assert!(heard.body == bytes && heard.trailers == trailers, "case {case}");
        }
        assert_eq!(calls.load(SeqCst), 2, "case {case}");
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_can_make_an_answer_private() {
    for private in [("set-cookie", "a=b"), ("cache-control", "no-store"), ("vary", "user-agent")] {
        let (link, calls) = shielded(move |request| async move {
            let mut response = echo(request).await;
            *response.headers_mut() = headers(&[private]);
            response
        });
        send(&link, get()).await;
        send(&link, get()).await;
        assert_eq!(calls.load(SeqCst), 2, "{private:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxys_404_is_not_absence() {
    let (link, calls) =
        shielded(async |_| Response::builder().status(404).body(Body::empty()).unwrap());
    send(&link, get()).await;
    send(&link, get()).await;
    assert_eq!(calls.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn a_proxys_4xx_leaves_the_stale_copy() {
    let turn = Arc::new(AtomicUsize::new(0));
    let (link, _) = shielded(move |request| {
        let status = [200, 400, 404, 503][turn.fetch_add(1, SeqCst)];
        async move {
            match status {
                200 => echo(request).await,
                _ => Response::builder().status(status).body(Body::empty()).unwrap(),
            }
        }
    });
    send(&link, get()).await;
    sleep(crate::rig::TTL).await;
    send(&link, get()).await;
    send(&link, get()).await;
    assert_eq!(send(&link, get()).await.cache_status(), "shield; hit; detail=stale");
}

/// As some servers do: the headers at once, and the rest when the work is done.
fn late_reply(work: impl FnOnce() + Send + 'static) -> Response<Body> {
    let rest = stream::once(async {
        sleep(Duration::from_secs(2)).await;
        work();
        stream::iter([data(&frame(&[])), Frame::trailers(headers(OK))])
    });
    Response::new(body(rest.flatten()))
}

#[tokio::test(start_paused = true)]
async fn a_message_that_comes_long_after_its_headers_is_cached() {
    let (link, _) = shielded(async |_| late_reply(|| ()));
    send(&link, get()).await;
    assert_eq!(send(&link, get()).await.cache_status(), "shield; hit");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_after_its_headers_invalidates_after_that_even_if_its_caller_left() {
    let version = Arc::new(AtomicUsize::new(1));
    let (link, _) = shielded(move |request| {
        let version = Arc::clone(&version);
        std::future::ready(match request.uri().path() {
            UPDATE => late_reply(move || version.store(2, SeqCst)),
            _ => reply(&frame(&[version.load(SeqCst) as u8]), Some(headers(OK))),
        })
    });
    let write = link.clone().oneshot(request(UPDATE, &[], whole(&frame(&[8, 7]))));
    tokio::time::timeout(Duration::from_secs(1), write).await.unwrap_err();
    assert_eq!(send(&link, get()).await.body, frame(&[1]));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(send(&link, get()).await.body, frame(&[2]));
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_response_is_too_large_to_hold_back_invalidates_at_its_end() {
    let version = Arc::new(AtomicUsize::new(1));
    let (link, _) = shielded(move |request| {
        let version = Arc::clone(&version);
        std::future::ready(if request.uri().path() == UPDATE {
            let commit = stream::once(async move {
                version.store(2, SeqCst);
                Frame::trailers(headers(OK))
            });
            Response::new(body(stream::iter([data(&frame(&vec![0; 5 << 20]))]).chain(commit)))
        } else {
            reply(&frame(&[version.load(SeqCst) as u8]), Some(headers(OK)))
        })
    });
    let write = link.clone().oneshot(request(UPDATE, &[], whole(&frame(&[8, 7])))).await.unwrap();
    assert_eq!(send(&link, get()).await.body, frame(&[1]));
    assert_eq!(write.into_body().collect().await.unwrap().trailers(), Some(&headers(OK)));
    assert_eq!(send(&link, get()).await.body, frame(&[2]));
}
