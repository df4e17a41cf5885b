//! The names and values that many responses have. They are static, so threads can share a map of
//! them: a clone writes no reference count.

use http::{HeaderName, HeaderValue, header::*};

static NAMES: [HeaderName; 29] = [
    CONTENT_TYPE,
    CONTENT_LENGTH,
    DATE,
    CACHE_CONTROL,
    ETAG,
    LAST_MODIFIED,
    EXPIRES,
    VARY,
    SERVER,
    VIA,
    LINK,
    LOCATION,
    ACCEPT_RANGES,
    CONTENT_ENCODING,
    CONTENT_LANGUAGE,
    CONTENT_LOCATION,
    CONTENT_DISPOSITION,
    CONTENT_SECURITY_POLICY,
    REFERRER_POLICY,
    STRICT_TRANSPORT_SECURITY,
    X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
    ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_ALLOW_CREDENTIALS,
    ACCESS_CONTROL_EXPOSE_HEADERS,
    HeaderName::from_static("grpc-status"),
    HeaderName::from_static("grpc-message"),
    HeaderName::from_static("grpc-encoding"),
    HeaderName::from_static("grpc-accept-encoding"),
];

static VALUES: [HeaderValue; 10] = [
    HeaderValue::from_static("application/json"),
    HeaderValue::from_static("text/plain; charset=utf-8"),
    HeaderValue::from_static("text/html; charset=utf-8"),
    HeaderValue::from_static("application/octet-stream"),
    HeaderValue::from_static("application/grpc"),
    HeaderValue::from_static("accept-encoding"),
    HeaderValue::from_static("gzip"),
    HeaderValue::from_static("nosniff"),
    HeaderValue::from_static("*"),
    HeaderValue::from_static("0"),
];

pub(super) fn name(name: &HeaderName) -> Option<&'static HeaderName> {
    NAMES.iter().find(|&common| common == name)
}

/// Equality overlooks the mark of a sensitive value, which has to be kept.
pub(super) fn value(value: &HeaderValue) -> Option<&'static HeaderValue> {
    VALUES.iter().find(|&common| common == value).filter(|_| !value.is_sensitive())
}
