//! The responses that the shield words itself.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::{cache_status, headers::put};
use crate::{
    Error, ErrorKind,
    protocol::{Body, Note},
};

pub(super) fn response<B: http_body::Body>(error: &Error, note: Option<Note>) -> Response<Body<B>> {
    const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
    const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

    let status = match error.kind() {
        ErrorKind::Absent => StatusCode::NOT_FOUND,
        ErrorKind::Malformed => StatusCode::BAD_REQUEST,
        ErrorKind::TooManyIds => StatusCode::URI_TOO_LONG,
        ErrorKind::OverLimit => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::BreakerOpen => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Origin | ErrorKind::Lost => StatusCode::BAD_GATEWAY,
        ErrorKind::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
    };
    let mut headers = HeaderMap::new();
    // No cache further out may remember a refusal either.
    put(&mut headers, header::CACHE_CONTROL, NO_STORE);
    if let Some(note) = note {
        cache_status::append(&mut headers, note);
    }
    if let Some(wait) = error.retry_after() {
        let rounded_up = wait.saturating_add(Duration::from_nanos(999_999_999));
        put(&mut headers, header::RETRY_AFTER, cache_status::seconds(rounded_up));
    }
    let mut response = Response::new(Body::empty());
    // A 404 is bare, like a router's own.
    if status != StatusCode::NOT_FOUND {
        put(&mut headers, header::CONTENT_TYPE, TEXT);
        *response.body_mut() =
            Body::whole(Bytes::from_static(error.kind().message().as_bytes()), None);
    }
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
