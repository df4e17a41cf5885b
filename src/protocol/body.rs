//! The body of a shielded HTTP or gRPC response.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;

use super::followed::Followed;
use crate::shield::Epilogue;

pin_project! {
    /// The body of a shielded response: the inner service's own, or a stored one.
    pub struct Body<B: http_body::Body> {
        #[pin]
        source: Source<B>,
    }
}

// A response is moved many times on its way out. Nested so, this needs no tag beside its `Bytes`.
pin_project! {
    #[project = SourceProjection]
    enum Source<B: http_body::Body> {
        Whole { data: Bytes },
        Flowing { #[pin] flow: Flow<B> },
    }
}

pin_project! {
    #[project = FlowProjection]
    enum Flow<B: http_body::Body> {
        Untouched { #[pin] body: B },
        Spliced { splice: Box<Splice<B>> },
    }
}

/// Bytes that have been read, and what follows them.
struct Splice<B: http_body::Body> {
    first: Bytes,
    rest: Rest<B>,
}

enum Rest<B: http_body::Body> {
    Unread(Pin<Box<B>>),
    Followed(Followed<B>),
    Last(Option<Result<HeaderMap, B::Error>>),
}

pub(super) type Next<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

impl<B: http_body::Body> Body<B> {
    #[inline]
    pub(crate) fn untouched(body: B) -> Self {
        Self { source: Source::Flowing { flow: Flow::Untouched { body } } }
    }

    #[inline(always)]
    pub(crate) fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        match trailers {
            Some(trailers) => Self::spliced(data, Rest::Last(Some(Ok(trailers)))),
            None => Self { source: Source::Whole { data } },
        }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self::whole(Bytes::new(), None)
    }

    pub(crate) fn resumed(read: Bytes, body: Pin<Box<B>>) -> Self {
        Self::spliced(read, Rest::Unread(body))
    }

    pub(crate) fn broken(read: Bytes, error: B::Error) -> Self {
        Self::spliced(read, Rest::Last(Some(Err(error))))
    }

    fn spliced(first: Bytes, rest: Rest<B>) -> Self {
        let splice = Box::new(Splice { first, rest });
        Self { source: Source::Flowing { flow: Flow::Spliced { splice } } }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Send> + Send + 'static> Body<B> {
    /// Runs an epilogue after the origin's last frame, unless that has been read already.
    pub(crate) fn follow_with(&mut self, epilogue: impl FnOnce() -> Epilogue) {
        let is_read = match &self.source {
            Source::Whole { .. } => true,
            Source::Flowing { flow: Flow::Untouched { body } } => body.is_end_stream(),
            Source::Flowing { flow: Flow::Spliced { splice } } => {
                matches!(splice.rest, Rest::Last(_))
            }
        };
        if !is_read {
            let rest = Rest::Followed(Followed::new(mem::take(self), epilogue()));
            *self = Self::spliced(Bytes::new(), rest);
        }
    }
}

impl<B: http_body::Body<Data = Bytes>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next<B::Error> {
        match self.project().source.project() {
            SourceProjection::Whole { data } if data.is_empty() => Poll::Ready(None),
            SourceProjection::Whole { data } => take(data),
            SourceProjection::Flowing { flow } => match flow.project() {
                FlowProjection::Untouched { body } => body.poll_frame(cx),
                FlowProjection::Spliced { splice } => splice.poll_frame(cx),
            },
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Whole { data } => data.is_empty(),
            Source::Flowing { flow: Flow::Untouched { body } } => body.is_end_stream(),
            Source::Flowing { flow: Flow::Spliced { splice } } => splice.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole { data } => SizeHint::with_exact(data.len() as u64),
            Source::Flowing { flow: Flow::Untouched { body } } => body.size_hint(),
            Source::Flowing { flow: Flow::Spliced { splice } } => splice.size_hint(),
        }
    }
}

#[inline]
fn take<E>(data: &mut Bytes) -> Next<E> {
    Poll::Ready(Some(Ok(Frame::data(mem::take(data)))))
}

impl<B: http_body::Body<Data = Bytes>> Splice<B> {
    #[inline(never)]
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next<B::Error> {
        match &mut self.rest {
            _ if !self.first.is_empty() => take(&mut self.first),
            Rest::Unread(body) => body.as_mut().poll_frame(cx),
            Rest::Followed(body) => body.poll_frame(cx),
            Rest::Last(frame) => Poll::Ready(frame.take().map(|last| last.map(Frame::trailers))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty()
            && match &self.rest {
                Rest::Unread(body) => body.is_end_stream(),
                Rest::Followed(_) => false,
                Rest::Last(frame) => frame.is_none(),
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Unread(body) => body.size_hint(),
            Rest::Last(None) => SizeHint::with_exact(0),
            // Told an exact length, a server would stop before the trailers, error or epilogue.
            Rest::Last(Some(_)) | Rest::Followed(_) => SizeHint::new(),
        };
        let first = self.first.len() as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(first));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(first));
        }
        hint
    }
}

impl<B: http_body::Body> Default for Body<B> {
    fn default() -> Self {
        Self::empty()
    }
}

impl<B: http_body::Body> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
