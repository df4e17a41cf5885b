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

pin_project! {
    /// The body of a shielded response: the inner service's own, or a stored one.
    pub struct Body<B: http_body::Body> {
        // Sent before the rest.
        first: Bytes,
        #[pin]
        rest: Rest<B>,
    }
}

pin_project! {
    #[project = RestProjection]
    enum Rest<B: http_body::Body> {
        Untouched { #[pin] body: B },
        Resumed { body: Pin<Box<B>> },
        Last { frame: Option<Box<Result<HeaderMap, B::Error>>> },
    }
}

impl<B: http_body::Body> Body<B> {
    #[inline]
    pub(crate) fn untouched(body: B) -> Self {
        Self { first: Bytes::new(), rest: Rest::Untouched { body } }
    }

    #[inline]
    pub(crate) fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self { first: data, rest: Rest::Last { frame: trailers.map(|it| Box::new(Ok(it))) } }
    }

    #[inline]
    pub(crate) fn empty() -> Self {
        Self::whole(Bytes::new(), None)
    }

    pub(crate) fn resumed(read: Bytes, body: Pin<Box<B>>) -> Self {
        Self { first: read, rest: Rest::Resumed { body } }
    }

    pub(crate) fn broken(read: Bytes, error: B::Error) -> Self {
        Self { first: read, rest: Rest::Last { frame: Some(Box::new(Err(error))) } }
    }
}

impl<B: http_body::Body<Data = Bytes>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        if !this.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(this.first)))));
        }
        match this.rest.project() {
            RestProjection::Untouched { body } => body.poll_frame(cx),
            RestProjection::Resumed { body } => body.as_mut().poll_frame(cx),
            RestProjection::Last { frame } => {
                Poll::Ready(frame.take().map(|last| last.map(Frame::trailers)))
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.first.is_empty()
            && match &self.rest {
                Rest::Untouched { body } => body.is_end_stream(),
                Rest::Resumed { body } => body.is_end_stream(),
                Rest::Last { frame } => frame.is_none(),
            }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Untouched { body } => return body.size_hint(),
            Rest::Resumed { body } => body.size_hint(),
            Rest::Last { frame: None } => SizeHint::with_exact(0),
            // Told an exact length, a server would stop before the trailers or the error.
            Rest::Last { frame: Some(_) } => SizeHint::new(),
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
