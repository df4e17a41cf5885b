//! What a gRPC status means to a cache, and the statuses that the shield words itself.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Version, header::CONTENT_TYPE};
use tonic::{Code, Status};

use super::Response;
use crate::{
    Class, Error, ErrorKind,
    protocol::{
        Body, Note,
        http::{cache_status, headers::put},
    },
};

/// gRPC's `Retry-After`, which its clients' retry policies obey.
const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// The status in trailers, or in the headers of a trailers-only response.
pub(super) fn code(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

pub(super) fn class_of(code: Code) -> Class {
    match code {
        Code::Ok => Class::Found,
        Code::NotFound => Class::Absent,
        Code::Unavailable | Code::Internal | Code::Unknown | Code::DeadlineExceeded => {
            Class::Failure
        }
        Code::ResourceExhausted | Code::Cancelled => Class::Personal,
        _ => Class::Private,
    }
}

/// Whether the origin turned a write down. `OUT_OF_RANGE` and `RESOURCE_EXHAUSTED` don't say so:
/// they are also the answer when a write has committed and its response is too large.
pub(super) fn is_rejection(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidArgument
            | Code::NotFound
            | Code::AlreadyExists
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::Unimplemented
            | Code::Unauthenticated
    )
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    code(headers).filter(|code| matches!(code, Code::ResourceExhausted | Code::Unavailable))?;
    headers.get(PUSHBACK)?.to_str().ok()?.parse().ok().map(Duration::from_millis)
}

/// The headers that every gRPC response has.
pub(super) fn response_headers() -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))])
}

pub(super) fn refusal(error: &Error, note: Option<Note>) -> Response {
    let code = match error.kind() {
        ErrorKind::Absent => Code::NotFound,
        ErrorKind::Malformed | ErrorKind::TooManyIds => Code::InvalidArgument,
        ErrorKind::OverLimit => Code::ResourceExhausted,
        ErrorKind::BreakerOpen | ErrorKind::Origin | ErrorKind::Lost => Code::Unavailable,
        ErrorKind::DeadlineExceeded => Code::DeadlineExceeded,
    };
    let mut headers = response_headers();
    put(&mut headers, Status::GRPC_STATUS, i32::from(code).into());
    // Printable ASCII without `%` needs no percent-encoding.
    put(&mut headers, Status::GRPC_MESSAGE, HeaderValue::from_static(error.kind().message()));
    // No shield further out may remember a refusal either.
    put(&mut headers, http::header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(wait) = error.retry_after() {
        let millis = i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
        put(&mut headers, PUSHBACK, millis.into());
    }
    if let Some(note) = note {
        cache_status::append(&mut headers, note);
    }
    let mut response = Response::new(Body::empty());
    *response.version_mut() = Version::HTTP_2;
    *response.headers_mut() = headers;
    response
}
