//! The streamed response to a write, which its epilogue follows.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use parking_lot::Mutex;

use super::{Body, body::Next, buffer::buffer};
use crate::shield::{Epilogue, Settings};

/// Its end waits for the epilogue. If it is dropped sooner, it is read on in the background.
pub(super) struct Followed<B: http_body::Body> {
    unread: Option<Unread<B>>,
    /// It takes bounds that a destructor can't have.
    abandon: fn(Unread<B>),
    /// Never locked: it leaves the body `Sync`.
    confirmation: Mutex<Option<BoxFuture<'static, ()>>>,
    last: Option<Result<HeaderMap, B::Error>>,
}

type Unread<B> = (Pin<Box<Body<B>>>, Epilogue);

impl<B: http_body::Body<Data = Bytes>> Followed<B> {
    pub(super) fn new(body: Body<B>, epilogue: Epilogue) -> Self
    where
        B: http_body::Body<Error: Send> + Send + 'static,
    {
        // Within limits, since it may be a large download or never end.
        let abandon = |(body, epilogue): Unread<B>| {
            epilogue.run_after(|&Settings { max_body, stuck_after, .. }| {
                buffer(body, max_body, move |_| Some(stuck_after))
            });
        };
        let unread = Some((Box::pin(body), epilogue));
        Self { unread, abandon, confirmation: Mutex::default(), last: None }
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next<B::Error> {
        let confirmation = self.confirmation.get_mut();
        // Taken out while it runs, so that a body which panics is not read on.
        if let Some((mut body, epilogue)) = self.unread.take() {
            self.last = match body.as_mut().poll_frame(cx) {
                Poll::Ready(None) => None,
                Poll::Ready(Some(Err(error))) => Some(Err(error)),
                Poll::Ready(Some(Ok(frame))) if !frame.is_data() => {
                    frame.into_trailers().ok().map(Ok)
                }
                data_or_pending => {
                    self.unread = Some((body, epilogue));
                    return data_or_pending;
                }
            };
            drop(body);
            *confirmation = Some(epilogue.run());
        }
        if let Some(waiting) = confirmation {
            ready!(waiting.as_mut().poll(cx));
            *confirmation = None;
        }
        Poll::Ready(self.last.take().map(|last| last.map(Frame::trailers)))
    }
}

impl<B: http_body::Body> Drop for Followed<B> {
    fn drop(&mut self) {
        if let Some(unread) = self.unread.take() {
            (self.abandon)(unread);
        }
    }
}
