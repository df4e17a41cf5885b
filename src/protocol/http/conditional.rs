//! Conditional requests, answered by the shield since loads go without validators (RFC 9110 §13).

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};

use super::{freshness::date, headers::has};
use crate::protocol::Body;

pub(super) fn has_validator(response: &HeaderMap) -> bool {
    has(response, &header::ETAG) || has(response, &header::LAST_MODIFIED)
}

/// `response` finds one of the response's headers.
pub(super) fn is_unmodified<'a>(
    request: &HeaderMap,
    response: impl Fn(HeaderName) -> Option<&'a HeaderValue>,
) -> bool {
    let mut lines = request.get_all(header::IF_NONE_MATCH).into_iter().peekable();
    if lines.peek().is_some() {
        let current = response(header::ETAG).and_then(|it| opaque_tags(it.as_bytes()).next());
        return lines.any(|line| {
            line == "*" || opaque_tags(line.as_bytes()).any(|held| Some(held) == current)
        });
    }
    date(request.get(header::IF_MODIFIED_SINCE))
        .filter(|_| request.get_all(header::IF_MODIFIED_SINCE).iter().count() == 1)
        .is_some_and(|since| date(response(header::LAST_MODIFIED)).is_some_and(|at| at <= since))
}

/// What stands between the quotes, which is all that a weak comparison looks at.
fn opaque_tags(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b'"').skip(1).step_by(2)
}

pub(super) fn make_not_modified<B: http_body::Body>(response: &mut Response<Body<B>>) {
    *response.status_mut() = StatusCode::NOT_MODIFIED;
    *response.body_mut() = Body::empty();
    for name in [
        header::CONTENT_TYPE,
        header::CONTENT_LENGTH,
        header::CONTENT_ENCODING,
        header::CONTENT_LANGUAGE,
        header::TRANSFER_ENCODING,
    ] {
        response.headers_mut().remove(name);
    }
}
