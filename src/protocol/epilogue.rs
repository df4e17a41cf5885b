//! What follows a write whose response streams: the origin may commit at any time until it ends.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use parking_lot::Mutex;

use super::{Body, body::Next};

/// Invalidates at once when it is called. The future only waits for a fleet.
pub type Epilogue = Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send>;

/// A body whose end waits for its epilogue. If it is dropped sooner, the epilogue runs after that.
pub(super) struct WithEpilogue<B: http_body::Body> {
    body: Pin<Box<Body<B>>>,
    last: Option<Result<HeaderMap, B::Error>>,
    /// Never locked: it leaves the body `Sync`.
    progress: Mutex<Progress>,
}

struct Progress {
    due: Option<Epilogue>,
    running: Option<BoxFuture<'static, ()>>,
}

impl Progress {
    fn start(&mut self) {
        self.running = self.due.take().map(|epilogue| epilogue());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.start();
    }
}

impl<B: http_body::Body<Data = Bytes>> WithEpilogue<B> {
    pub(super) fn new(body: Body<B>, epilogue: Epilogue) -> Self {
        let progress = Mutex::new(Progress { due: Some(epilogue), running: None });
        Self { body: Box::pin(body), last: None, progress }
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next<B::Error> {
        let progress = self.progress.get_mut();
        if progress.due.is_some() {
            self.last = match ready!(self.body.as_mut().poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                Some(Ok(frame)) => frame.into_trailers().ok().map(Ok),
                Some(Err(error)) => Some(Err(error)),
                None => None,
            };
            progress.start();
        }
        if let Some(confirmation) = &mut progress.running {
            ready!(confirmation.as_mut().poll(cx));
            progress.running = None;
        }
        Poll::Ready(self.last.take().map(|last| last.map(Frame::trailers)))
    }
}
