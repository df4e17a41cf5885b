//! What each header means to a shared cache.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use smallvec::SmallVec;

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
/// A name that `http` has a constant for is told by one byte, without reading it.
#[inline(always)]
pub(crate) fn role(name: &HeaderName) -> Role {
    use header::*;

    match *name {
        HOST => Role::Host,
        ACCEPT | ACCEPT_ENCODING | ACCEPT_LANGUAGE => Role::Keyed,
        USER_AGENT | REFERER | UPGRADE_INSECURE_REQUESTS | DNT | CONTENT_LENGTH | VIA => {
            Role::Harmless
        }
        CONNECTION | TE | TRANSFER_ENCODING => Role::HopByHop,
        AUTHORIZATION => Role::Credential(Bypass::Authorization),
        PROXY_AUTHORIZATION => Role::Credential(Bypass::ProxyAuthorization),
        COOKIE => Role::Credential(Bypass::Cookie),
        CACHE_CONTROL | IF_NONE_MATCH | IF_MODIFIED_SINCE | PRAGMA => Role::ForTheCache,
        RANGE => Role::Bypassing(Bypass::Range),
        UPGRADE => Role::Bypassing(Bypass::Upgrade),
        IF_MATCH | IF_RANGE | IF_UNMODIFIED_SINCE => Role::Bypassing(Bypass::Precondition),
        _ => role_by_spelling(name.as_str()),
    }
}

/// Names of one length are tried in this order, so the common ones come first.
#[inline(always)]
fn role_by_spelling(name: &str) -> Role {
    match name {
        "x-forwarded-for" | "x-real-ip" | "sec-fetch-dest" | "sec-fetch-mode"
        | "sec-fetch-site" | "sec-fetch-user" | "sec-ch-ua" | "sec-ch-ua-mobile"
        | "sec-ch-ua-platform" | "priority" | "sec-gpc" | "cf-connecting-ip" | "true-client-ip" => {
            Role::Harmless
        }

        "keep-alive" | "proxy-connection" => Role::HopByHop,

        "x-api-key" => Role::Credential(Bypass::ApiKey),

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

        _ => Role::Keyed,
    }
}

/// A response lacks most of what a cache looks for, and its few names are quicker to go through
/// than one is to hash.
#[inline(always)]
pub(crate) fn has(response: &HeaderMap, name: &HeaderName) -> bool {
    response.keys().any(|it| it == name)
}

/// The members of a response's comma-separated header, over all its lines.
#[inline(always)]
pub(crate) fn list(response: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = has(response, &name).then(|| response.get_all(name)).into_iter().flatten();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// An empty map with room for this many names.
pub(super) fn sized_for(names: usize) -> HeaderMap {
    HeaderMap::try_with_capacity(names).unwrap_or_default()
}

pub(super) type Replayable<'a> = SmallVec<(&'a HeaderName, &'a HeaderValue), 8>;

/// The response headers that may be replayed.
pub(super) fn replayable(headers: &HeaderMap) -> Replayable<'_> {
    let per_connection: Vec<_> = list(headers, header::CONNECTION).collect();
    let is_left_out = |name: &HeaderName| {
        matches!(role(name), Role::ExchangeId | Role::HopByHop)
            || matches!(name.as_str(), "age" | "proxy-authenticate" | "proxy-authentication-info")
            || per_connection.iter().any(|listed| listed.eq_ignore_ascii_case(name.as_ref()))
    };
    headers.iter().filter(|(name, _)| !is_left_out(name)).collect()
}

/// Appends a header, unless the map is at the largest size that it can have.
#[inline]
pub(crate) fn put(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    let _ = headers.try_append(name, value);
}
