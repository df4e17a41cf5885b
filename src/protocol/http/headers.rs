//! What each header means to a shared cache.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::Bypass;

/// The part that a request header plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Part of the key, as is every header that isn't named here.
    Keyed,
    Host,
    /// Names one exchange. It is harmless, and not replayed if the origin echoes it.
    ExchangeId,
    /// Concerns one connection. It is harmless, and not replayed.
    HopByHop,
    /// Left out of the key, unless the answer's `Vary` names it.
    Harmless,
    /// Speaks to caches. It is left out of the key, and a shared load goes without it.
    ForTheCache,
    Credential(Bypass),
    Bypassing(Bypass),
}

/// The list is closed and of exact names. `docs/http.md` publishes it.
///
/// Names of one length are tried in this order, so the common ones come first.
#[inline(always)]
pub(crate) fn role(name: &str) -> Role {
    match name {
        "host" => Role::Host,

        "user-agent"
        | "referer"
        | "x-forwarded-for"
        | "x-real-ip"
        | "sec-fetch-dest"
        | "sec-fetch-mode"
        | "sec-fetch-site"
        | "sec-fetch-user"
        | "sec-ch-ua"
        | "sec-ch-ua-mobile"
        | "sec-ch-ua-platform"
        | "priority"
        | "upgrade-insecure-requests"
        | "dnt"
        | "sec-gpc"
        | "content-length"
        | "via"
        | "cf-connecting-ip"
        | "true-client-ip" => Role::Harmless,

        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" => {
            Role::HopByHop
        }

        "authorization" => Role::Credential(Bypass::Authorization),
        "proxy-authorization" => Role::Credential(Bypass::ProxyAuthorization),
        "cookie" => Role::Credential(Bypass::Cookie),
        "x-api-key" => Role::Credential(Bypass::ApiKey),

        "cache-control" | "if-none-match" | "if-modified-since" | "pragma" => Role::ForTheCache,

        "x-request-id"
        | "request-id"
        | "x-correlation-id"
        | "x-trace-id"
        | "traceparent"
        | "tracestate"
        | "traceresponse"
        | "b3"
        | "x-b3-traceid"
        | "x-b3-spanid"
        | "x-b3-parentspanid"
        | "x-b3-sampled"
        | "x-b3-flags"
        | "uber-trace-id"
        | "sentry-trace"
        | "x-amzn-trace-id"
        | "x-cloud-trace-context"
        | "x-datadog-trace-id"
        | "x-datadog-parent-id"
        | "x-datadog-sampling-priority"
        | "grpc-trace-bin"
        | "cf-ray" => Role::ExchangeId,

        "range" => Role::Bypassing(Bypass::Range),
        "upgrade" => Role::Bypassing(Bypass::Upgrade),
        "if-match" | "if-range" | "if-unmodified-since" => Role::Bypassing(Bypass::Precondition),

        _ => Role::Keyed,
    }
}

/// The members of a comma-separated header, over all its lines.
pub(crate) fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// A map's entry, its index, and the allocations behind a value.
pub(super) const PER_HEADER: usize = 200;

/// An empty map with room for these headers and `more`.
pub(super) fn sized_for(headers: &HeaderMap, more: usize) -> HeaderMap {
    HeaderMap::try_with_capacity(headers.keys_len() + more).unwrap_or_default()
}

/// Adds to `kept` the response headers that may be replayed, and returns their weight in bytes.
///
/// The values are copied, since as they come they are slices of a connection's read buffer.
pub(super) fn keep_for_replay(headers: &HeaderMap, kept: &mut HeaderMap) -> usize {
    let per_connection: Vec<_> = list(headers, header::CONNECTION).collect();
    let mut weight = 0;
    for (name, value) in headers {
        let text = name.as_str();
        if matches!(role(text), Role::ExchangeId | Role::HopByHop)
            || matches!(text, "age" | "proxy-authenticate" | "proxy-authentication-info")
            || per_connection.iter().any(|listed| listed.eq_ignore_ascii_case(text.as_bytes()))
        {
            continue;
        }
        weight += PER_HEADER + text.len() + value.len();
        put(kept, name.clone(), detach(value));
    }
    weight
}

/// Appends a header, unless the map is at the largest size that it can have.
#[inline]
pub(crate) fn put(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    let _ = headers.try_append(name, value);
}

pub(super) const COMMON_TYPES: [&str; 5] = [
    "application/json",
    "text/plain; charset=utf-8",
    "text/html; charset=utf-8",
    "application/octet-stream",
    "application/grpc",
];

fn detach(value: &HeaderValue) -> HeaderValue {
    /// A static value is cloned without a write to a shared count.
    const COMMON: [&str; 5] = ["accept-encoding", "gzip", "nosniff", "*", "0"];
    let mut copy = match COMMON_TYPES.into_iter().chain(COMMON).find(|common| value == common) {
        Some(common) => HeaderValue::from_static(common),
        None => HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()),
    };
    copy.set_sensitive(value.is_sensitive());
    copy
}
