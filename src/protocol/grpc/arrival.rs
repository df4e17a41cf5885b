//! Reads a request's one message, or gives its body back as it came.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::{Body as _, Frame};
use tokio::time::timeout;
use tonic::{Status, body::Body as TonicBody};

use super::{
    Grpc, Request,
    frame::{Framing, framing},
};
use crate::protocol::{
    Body, Intent,
    buffer::{Buffered, PATIENCE, buffer},
};

/// The largest message that is read to learn what a write changes: tonic's own default limit.
pub(super) const LARGEST_WRITE: usize = 4 * 1024 * 1024;

type Next = Option<Result<Frame<Bytes>, Status>>;

/// A request whose message has arrived, or that is known not to have just one.
#[allow(missing_debug_implementations)]
pub struct Held {
    pub(super) request: Request,
    /// All of the body, unless the request has it as its frame.
    body: TonicBody,
}

/// Its tag lies apart, so that a request is moved in one piece.
#[repr(u64)]
#[expect(clippy::large_enum_variant, reason = "nearly every request is whole")]
pub(super) enum Arrival {
    Whole(Held),
    Pending(BoxFuture<'static, Held>),
}

impl Grpc {
    #[inline]
    pub(super) fn receive(&self, request: http::Request<TonicBody>, max_key: usize) -> Arrival {
        let (parts, mut body) = request.into_parts();
        let method = self.find(parts.uri.path());
        let intent = method.map_or(Intent::Other, |place| self.methods[place].intent());
        let limit = if intent == Intent::Write { LARGEST_WRITE } else { max_key };
        let request = Request { parts, method, frame: None, limit };
        if intent == Intent::Other || !is_protobuf(request.headers()) {
            return Arrival::Whole(Held { request, body });
        }
        match poll_next(&mut body, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(first) => request.begin(first, body, intent),
            Poll::Pending => Arrival::Pending(Box::pin(request.await_first(body, intent))),
        }
    }
}

impl Request {
    async fn await_first(self, mut body: TonicBody, intent: Intent) -> Held {
        let first = poll_fn(|cx| poll_next(&mut body, cx));
        // A stream's client may be waiting to hear first. A late write must still be understood.
        let first = match intent {
            Intent::Write => Ok(first.await),
            _ => timeout(PATIENCE, first).await,
        };
        let Ok(first) = first else { return Held { request: self, body } };
        match self.begin(first, body, intent) {
            Arrival::Whole(held) => held,
            Arrival::Pending(rest) => rest.await,
        }
    }

    #[inline]
    fn begin(self, first: Next, mut body: TonicBody, intent: Intent) -> Arrival {
        let mut read = match data_of(first) {
            Ok(data) => data,
            Err(end) => return Arrival::Whole(self.unread(ended(Bytes::new(), end))),
        };
        match framing(&read, self.limit) {
            Framing::Other => return Arrival::Whole(self.unread(resumed(read, body))),
            Framing::Partial => {}
            Framing::One => {
                match poll_next(&mut body, &mut Context::from_waker(Waker::noop())).map(data_of) {
                    Poll::Ready(Err(None)) => return Arrival::Whole(self.with_frame(read)),
                    Poll::Ready(Err(end)) => return Arrival::Whole(self.unread(ended(read, end))),
                    Poll::Ready(Ok(more)) => read = [read, more].concat().into(),
                    Poll::Pending => {}
                }
            }
        }
        Arrival::Pending(Box::pin(self.await_rest(resumed(read, body), intent)))
    }

    async fn await_rest(self, body: Body<TonicBody>, intent: Intent) -> Held {
        let limit = self.limit;
        // Twice the limit leaves room for the prefix; `framing` holds the message to the limit.
        let room = limit.saturating_mul(2);
        let may_be_stream = |read: &[u8]| match framing(read, limit) {
            Framing::Partial => false,
            Framing::One => intent != Intent::Write,
            Framing::Other => true,
        };
        match buffer(body, room, |read| may_be_stream(read).then_some(PATIENCE)).await {
            Buffered::Whole { data, trailers: None } if framing(&data, limit) == Framing::One => {
                self.with_frame(data.into())
            }
            other => self.unread(other.into_body()),
        }
    }

    #[inline]
    fn with_frame(self, frame: Bytes) -> Held {
        Held { request: Self { frame: Some(frame), ..self }, body: TonicBody::empty() }
    }

    fn unread<B>(self, body: Body<B>) -> Held
    where
        B: http_body::Body<Data = Bytes, Error = Status> + Send + 'static,
    {
        Held { request: self, body: TonicBody::new(body) }
    }
}

impl Held {
    pub(super) fn release(self) -> http::Request<TonicBody> {
        let whole = |frame| TonicBody::new(Body::<TonicBody>::whole(frame, None));
        http::Request::from_parts(self.request.parts, self.request.frame.map_or(self.body, whole))
    }
}

/// gRPC-Web and other codecs frame or encode their messages in other ways.
#[inline]
fn is_protobuf(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    content_type.is_some_and(|it| it == "application/grpc" || it == "application/grpc+proto")
}

/// Skips empty data, which is how HTTP/2 often ends a stream.
#[inline]
fn poll_next(body: &mut TonicBody, cx: &mut Context<'_>) -> Poll<Next> {
    while !body.is_end_stream() {
        match ready!(Pin::new(&mut *body).poll_frame(cx)) {
            Some(Ok(frame)) if frame.data_ref().is_some_and(Bytes::is_empty) => {}
            next => return Poll::Ready(next),
        }
    }
    Poll::Ready(None)
}

/// How a body ended: plainly, with trailers, or with an error.
type End = Option<Box<Result<HeaderMap, Status>>>;

#[inline]
fn data_of(next: Next) -> Result<Bytes, End> {
    match next.ok_or(None)?.map(Frame::into_data) {
        Ok(Ok(data)) => Ok(data),
        Ok(Err(frame)) => Err(frame.into_trailers().ok().map(|it| Box::new(Ok(it)))),
        Err(error) => Err(Some(Box::new(Err(error)))),
    }
}

fn ended(read: Bytes, end: End) -> Body<TonicBody> {
    match end.map(|end| *end).transpose() {
        Ok(trailers) => Body::whole(read, trailers),
        Err(error) => Body::broken(read, error),
    }
}

fn resumed(read: Bytes, rest: TonicBody) -> Body<TonicBody> {
    Body::resumed(read, Box::pin(rest))
}
