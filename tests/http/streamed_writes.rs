//! A handler that streams its response may commit at any time before the stream ends.

use std::{convert::Infallible, future::ready, io, mem, sync::Arc};

use axum::body::{Body, Bytes};
use futures_util::stream;
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::{Layer, ServiceExt, service_fn};
use tower_shield::ShieldLayer;

use crate::support::*;

type Sent = io::Result<Frame<Bytes>>;

fn data(text: &'static str) -> Sent {
    Ok(Frame::data(text.into()))
}

/// Sends a `POST /` through the app's shield, to a handler that answers with `body`.
async fn post(app: &App, body: Body) -> Body {
    let body = Arc::new(Mutex::new(body));
    let handler = service_fn(move |_| {
        ready(Ok::<_, Infallible>(Response::new(mem::take(&mut *body.lock()))))
    });
    let service = ShieldLayer::new(&app.shield, TTL).layer(handler);
    Body::new(service.oneshot(request("POST", "/", &[])).await.unwrap().into_body())
}

async fn begin(app: &App) -> (mpsc::UnboundedSender<Sent>, Body) {
    let (handler, frames) = mpsc::unbounded_channel();
    handler.send(data("working")).unwrap();
    let start = Instant::now();
    let mut body =
        post(app, Body::new(StreamBody::new(UnboundedReceiverStream::new(frames)))).await;
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "working");
    assert!(start.elapsed().as_millis() <= 1, "nothing is held back");
    (handler, body)
}

#[tokio::test(start_paused = true)]
async fn it_invalidates_before_its_head_leaves_and_again_before_its_body_ends() {
    let app = App::new(|_, _| ());
    assert_eq!(app.dropped_by(&["/"], begin(&app)).await, ["/"]);

    let (handler, mut body) = begin(&app).await;
    let go_on = async {
        handler.send(data("more")).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "more");
    };
    assert!(app.dropped_by(&["/"], go_on).await.is_empty());
    drop(handler);
    let end = async { assert!(body.frame().await.is_none()) };
    assert_eq!(app.dropped_by(&["/"], end).await, ["/"]);
    assert!(app.dropped_by(&["/"], async { drop(body) }).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn trailers_and_an_error_end_it_too() {
    let app = App::new(|_, _| ());
    let trailers = HeaderMap::from_iter([(http::header::ETAG, "\"2\"".parse().unwrap())]);
    let (handler, mut body) = begin(&app).await;
    handler.send(Ok(Frame::trailers(trailers.clone()))).unwrap();
    let end = async {
        assert_eq!(body.frame().await.unwrap().unwrap().into_trailers().unwrap(), trailers);
    };
    assert_eq!(app.dropped_by(&["/"], end).await, ["/"]);

    let (handler, mut body) = begin(&app).await;
    handler.send(Err(io::Error::other("broken"))).unwrap();
    let end = async { assert_eq!(body.frame().await.unwrap().unwrap_err().to_string(), "broken") };
    assert_eq!(app.dropped_by(&["/"], end).await, ["/"]);
}

#[tokio::test(start_paused = true)]
async fn when_its_caller_leaves_it_invalidates_and_runs_to_its_end() {
    let app = App::new(|_, _| ());
    let (handler, body) = begin(&app).await;
    assert_eq!(app.dropped_by(&["/"], async { drop(body) }).await, ["/"]);
    sleep(secs(9)).await;
    handler.send(data("still working")).unwrap();
    let end = async {
        drop(handler);
        app.shield.idle().await;
    };
    assert_eq!(app.dropped_by(&["/"], end).await, ["/"]);
}

#[tokio::test(start_paused = true)]
async fn a_large_chunk_that_is_there_already_does_not_cut_that_short() {
    let app = App::new(|_, _| ());
    let (handler, frames) = mpsc::unbounded_channel::<Sent>();
    handler.send(Ok(Frame::data(vec![0; 5 << 20].into()))).unwrap();
    drop(post(&app, Body::new(StreamBody::new(UnboundedReceiverStream::new(frames)))).await);
    sleep(secs(1)).await;
    let end = async {
        handler.send(Ok(Frame::trailers(HeaderMap::new()))).unwrap();
        timeout(secs(1), app.shield.idle()).await.unwrap();
    };
    assert_eq!(app.dropped_by(&["/"], end).await, ["/"]);
}

#[tokio::test(start_paused = true)]
async fn one_that_never_ends_is_read_on_only_for_so_long_and_so_far() {
    let app = App::new(|_, _| ());
    let (handler, body) = begin(&app).await;
    let start = Instant::now();
    drop(body);
    assert_eq!(app.dropped_by(&["/"], app.shield.idle()).await, ["/"]);
    assert_eq!((start.elapsed().as_secs(), handler.is_closed()), (10, true));

    let (handler, body) = begin(&app).await;
    drop(body);
    let flood = async {
        handler.send(Ok(Frame::data(vec![0; 2 << 20].into()))).unwrap();
        timeout(secs(1), app.shield.idle()).await.unwrap();
    };
    assert_eq!(app.dropped_by(&["/"], flood).await, ["/"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_all_there_invalidates_once() {
    let app = App::new(|_, _| ());
    let unknown_length = StreamBody::new(stream::iter([data("do"), data("ne")]));
    for body in [Body::from("done"), Body::new(unknown_length)] {
        app.get("/").await;
        let body = post(&app, body).await;
        assert!(!app.get("/").await.is_hit());
        let end = async { assert_eq!(body.collect().await.unwrap().to_bytes(), "done") };
        assert!(app.dropped_by(&["/"], end).await.is_empty());
    }
}

const _: fn() = || {
    fn is_shareable<T: Send + Sync + Unpin>() {}
    is_shareable::<tower_shield::Body<Full<Bytes>>>();
};
