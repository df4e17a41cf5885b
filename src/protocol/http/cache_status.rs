//! `Cache-Status` (RFC 9211) and `Age`, from text that lives for the whole process: such header
//! values are made and cloned without an allocation.

use std::{sync::LazyLock, time::Duration};

use http::{
    HeaderMap, HeaderValue,
    header::{CACHE_STATUS, Entry},
};

use super::headers::put;
use crate::{
    Bypass, Outcome, Standing,
    protocol::{Note, Unkept},
};

pub(crate) const HIT: HeaderValue = HeaderValue::from_static("shield; hit");

/// Adds this cache's member after those of caches nearer the origin.
#[inline]
pub(crate) fn append(headers: &mut HeaderMap, note: Note) {
    put(headers, CACHE_STATUS, value(note));
}

/// Replaces this cache's member, which is the last.
#[cold]
pub(super) fn reword(headers: &mut HeaderMap, note: Note) {
    if let Ok(Entry::Occupied(mut members)) = headers.try_entry(CACHE_STATUS)
        && let Some(ours) = members.iter_mut().last()
    {
        *ours = value(note);
    }
}

/// Whether [`HIT`] says all that there is to say.
#[inline]
pub(crate) fn is_plain_hit(note: Note) -> bool {
    matches!(note.served.outcome, Outcome::Hit | Outcome::Absent)
        && note.served.standing == Standing::Confirmed
}

#[inline]
pub(crate) fn value(note: Note) -> HeaderValue {
    static CONFIRMED: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| table(""));
    static UNCONFIRMED: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| table("; unconfirmed"));

    if let Some(why) = note.unkept
        && note.served.outcome == Outcome::Loaded
        && let Some(value) = unkept(why)
    {
        return value;
    }
    let table = match note.served.standing {
        Standing::Confirmed => &*CONFIRMED,
        Standing::Unconfirmed => &*UNCONFIRMED,
    };
    table[note.served.outcome.index()].clone()
}

#[cold]
fn unkept(why: Unkept) -> Option<HeaderValue> {
    format!("{}; detail={}", member(Outcome::Loaded), why.label()).try_into().ok()
}

fn table(suffix: &str) -> Vec<HeaderValue> {
    let mut table = vec![HIT; Outcome::COUNT];
    for outcome in Outcome::all() {
        table[outcome.index()] = HeaderValue::from_static((member(outcome) + suffix).leak());
    }
    table
}

fn member(outcome: Outcome) -> String {
    match outcome {
        Outcome::Hit | Outcome::Absent => "shield; hit".into(),
        Outcome::Stale => "shield; hit; detail=stale".into(),
        Outcome::Loaded => "shield; fwd=miss".into(),
        Outcome::Coalesced => "shield; fwd=miss; collapsed".into(),
        Outcome::Write | Outcome::Bypassed(Bypass::Method) => "shield; fwd=method".into(),
        Outcome::Bypassed(why) => format!("shield; fwd=bypass; detail={}", why.label()),
        Outcome::Fallback | Outcome::Gated | Outcome::Refused => {
            format!("shield; detail={}", outcome.label())
        }
    }
}

/// Whole seconds, as `Age` and `Retry-After` want them.
#[inline]
pub(crate) fn seconds(span: Duration) -> HeaderValue {
    static TEXT: LazyLock<String> =
        LazyLock::new(|| (0..=3600).map(|number| format!("{number} ")).collect());
    static NUMBERS: LazyLock<Vec<HeaderValue>> =
        LazyLock::new(|| TEXT.split_whitespace().map(HeaderValue::from_static).collect());

    let seconds = span.as_secs();
    match usize::try_from(seconds).ok().and_then(|seconds| NUMBERS.get(seconds)) {
        Some(number) => number.clone(),
        None => seconds.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_are_written_in_and_past_the_table() {
        for count in [0, 9, 10, 999, 1000, 3600, 3601, u64::MAX] {
            assert_eq!(seconds(Duration::from_secs(count)), count.to_string());
        }
    }
}
