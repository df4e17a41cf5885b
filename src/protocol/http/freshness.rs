//! What an origin's headers allow a shared cache to do (RFC 9111).

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, header};

use super::{
    cache_status,
    headers::{has, list, put},
};
use crate::protocol::{Limits, Unkept};

/// What a count of seconds that is too large stands for.
const LARGEST_DELTA: u64 = 1 << 31;

/// The limits on an answer's life, or why it is for one caller only.
pub(crate) fn limits(headers: &HeaderMap) -> Result<Limits, Unkept> {
    if has(headers, &header::SET_COOKIE) {
        return Err(Unkept::SetCookie);
    }
    let (mut shared_max_age, mut max_age, mut stale_for) = (None, None, None);
    // `private; max-age=0` is a common slip, and must not be shared for it.
    let directives = list(headers, header::CACHE_CONTROL).flat_map(|it| it.split(|&b| b == b';'));
    for directive in directives {
        let mut parts = directive.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        let name = parts.next().unwrap_or_default().to_ascii_lowercase();
        // A lifetime that can't be read makes the answer stale.
        let span = parts.next().and_then(seconds).unwrap_or_default();
        match name.as_slice() {
            b"private" | b"no-store" | b"no-cache" => return Err(Unkept::CacheControl),
            b"max-age" => shorten(&mut max_age, span),
            b"stale-if-error" => shorten(&mut stale_for, span),
            b"must-revalidate" | b"proxy-revalidate" => stale_for = Some(Duration::ZERO),
            b"s-maxage" => {
                shorten(&mut shared_max_age, span);
                stale_for = Some(Duration::ZERO);
            }
            _ => {}
        }
    }
    let fresh_for = shared_max_age.or(max_age).or_else(|| until_expiry(headers));
    let age = age(headers);
    let stale_already = fresh_for.map_or(Duration::ZERO, |life| age.saturating_sub(life));
    Ok(Limits { fresh_for, age, stale_for: stale_for.map(|it| it.saturating_sub(stale_already)) })
}

fn age(headers: &HeaderMap) -> Duration {
    list(headers, header::AGE).next().and_then(seconds).unwrap_or_default()
}

pub(crate) fn add_age(headers: &mut HeaderMap, span: Duration) {
    let _ = headers.try_insert(header::AGE, cache_status::seconds(age(headers) + span));
}

/// The origin's `Retry-After`, in either of its forms.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let delay = seconds(headers.get(header::RETRY_AFTER)?.as_bytes());
    delay.or_else(|| date(headers.get(header::RETRY_AFTER))?.duration_since(sent(headers)).ok())
}

/// A cache further out reads `Expires` against `Date`, so a server must not date each hit anew.
pub(super) fn fix_date(headers: &mut HeaderMap) {
    if has(headers, &header::EXPIRES)
        && !has(headers, &header::DATE)
        && let Ok(now) = httpdate::fmt_http_date(SystemTime::now()).try_into()
    {
        put(headers, header::DATE, now);
    }
}

pub(super) fn date(value: Option<&HeaderValue>) -> Option<SystemTime> {
    httpdate::parse_http_date(value?.to_str().ok()?).ok()
}

fn sent(headers: &HeaderMap) -> SystemTime {
    date(headers.get(header::DATE)).unwrap_or_else(SystemTime::now)
}

/// An `Expires` that isn't a date, such as `0`, is in the past.
fn until_expiry(headers: &HeaderMap) -> Option<Duration> {
    let expires = has(headers, &header::EXPIRES).then(|| date(headers.get(header::EXPIRES)))?;
    Some(expires.and_then(|at| at.duration_since(sent(headers)).ok()).unwrap_or_default())
}

fn shorten(limit: &mut Option<Duration>, span: Duration) {
    *limit = Some(limit.map_or(span, |limit| limit.min(span)));
}

fn seconds(text: &[u8]) -> Option<Duration> {
    let digits = str::from_utf8(text).ok()?.trim_matches('"');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| Duration::from_secs(digits.parse().unwrap_or(u64::MAX).min(LARGEST_DELTA)))
}
