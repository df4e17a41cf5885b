//! Reads a body whole, or gives it back unharmed.

use std::{future::poll_fn, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response, header::TRANSFER_ENCODING, response::Parts};
use tokio::time::{Instant, timeout_at};

use super::{Body, SharedBody, Unkept, http::headers::has};
use crate::time::after;

/// How long a body may go on arriving before it is taken for a stream.
pub(crate) const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) enum Buffered<B: http_body::Body> {
    /// In memory of its own: a chunk as it arrives may pin a connection's whole read buffer.
    Whole { data: SharedBody, trailers: Option<HeaderMap> },
    /// Too large or too slow. The body still yields everything.
    Unfinished(Body<B>, Unkept),
    /// It failed midway. The body yields what came, then the error.
    Broken(Body<B>),
}

impl<B: http_body::Body> Buffered<B> {
    pub(crate) fn into_body(self) -> Body<B> {
        match self {
            Self::Whole { data, trailers } => Body::whole(data.into(), trailers),
            Self::Unfinished(body, _) | Self::Broken(body) => body,
        }
    }

    pub(crate) fn into_response(self, mut head: Parts) -> Response<Body<B>> {
        // A proxied body that is whole gets a `Content-Length`, and hyper won't send both.
        if matches!(self, Self::Whole { .. }) && has(&head.headers, &TRANSFER_ENCODING) {
            head.headers.remove(TRANSFER_ENCODING);
        }
        Response::from_parts(head, self.into_body())
    }
}

/// `patience` sees the bytes read so far. Once it has given a time, the rest has that long to come.
pub(crate) async fn buffer<B: http_body::Body<Data = Bytes>>(
    body: B,
    limit: usize,
    patience: impl Fn(&[u8]) -> Option<Duration>,
) -> Buffered<B> {
    let promised = body.size_hint().lower();
    if promised > limit as u64 {
        return Buffered::Unfinished(Body::untouched(body), Unkept::TooLarge);
    }
    let mut body = Box::pin(body);
    let mut read = Vec::new();
    let mut deadline = None;
    let trailers = loop {
        if body.is_end_stream() {
            break None;
        }
        deadline = deadline.or_else(|| patience(&read).map(|wait| after(Instant::now(), wait)));
        let next = poll_fn(|cx| body.as_mut().poll_frame(cx));
        let next = match deadline {
            Some(deadline) => timeout_at(deadline, next).await.ok(),
            None => Some(next.await),
        };
        let frame = match next {
            Some(Some(Ok(frame))) => frame,
            Some(Some(Err(error))) => return Buffered::Broken(Body::broken(read.into(), error)),
            Some(None) => break None,
            None => return Buffered::Unfinished(Body::resumed(read.into(), body), Unkept::Stream),
        };
        match frame.into_data() {
            Ok(data) if read.len() + data.len() > limit => {
                let read = if read.is_empty() { data } else { [&read[..], &data].concat().into() };
                return Buffered::Unfinished(Body::resumed(read, body), Unkept::TooLarge);
            }
            // A buffer that nobody else holds is taken over, and later cut to size.
            Ok(data) if read.is_empty() => {
                read = data.into();
                read.reserve_exact((promised as usize).saturating_sub(read.len()));
            }
            Ok(data) => read.extend_from_slice(&data),
            Err(frame) => break frame.into_trailers().ok(),
        }
    };
    Buffered::Whole { data: SharedBody::new(read.into_boxed_slice()), trailers }
}
