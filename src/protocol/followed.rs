//! The streamed response to a write, which its epilogue follows.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use tokio::{task::coop::consume_budget, time::timeout};

use super::{Body, body::Next};
use crate::shield::Epilogue;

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

/// Discards what is there and up to `more` bytes, since it may be a large download.
async fn read_on<B>(mut body: Pin<Box<Body<B>>>, more: usize, patience: Duration)
where
    B: http_body::Body<Data = Bytes>,
{
    let mut room = body.size_hint().lower().saturating_add(more as u64);
    let end = async move {
        while let Some(Ok(frame)) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await
            && let Some(data) = frame.data_ref()
        {
            room = room.checked_sub(data.len() as u64)?;
            consume_budget().await;
        }
        Some(())
    };
    if timeout(patience, end).await != Ok(Some(())) {
        tracing::warn!("an abandoned write's stream was cut off, so a later commit goes unheard");
    }
}

impl<B: http_body::Body<Data = Bytes>> Followed<B> {
    pub(super) fn new(body: Body<B>, epilogue: Epilogue) -> Self
    where
        B: http_body::Body<Error: Send> + Send + 'static,
    {
        let abandon = |(body, epilogue): Unread<B>| {
            epilogue.run_after(|it| read_on(body, it.max_body, it.stuck_after));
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
