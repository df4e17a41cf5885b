//! Instants and durations in half their usual room, for the fields of stored entries.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds from a zero of this process. A paused clock may be behind the one that set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PackedInstant(pub(super) i64);

/// Nanoseconds, up to 292 years.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedDuration(pub(super) i64);

impl From<Instant> for PackedInstant {
    fn from(at: Instant) -> Self {
        Self(match at.checked_duration_since(*ZERO) {
            Some(since) => PackedDuration::from(since).0,
            None => -PackedDuration::from(*ZERO - at).0,
        })
    }
}

impl From<PackedInstant> for Instant {
    fn from(PackedInstant(nanos): PackedInstant) -> Self {
        let distance = Duration::from_nanos(nanos.unsigned_abs());
        if nanos < 0 { *ZERO - distance } else { *ZERO + distance }
    }
}

impl From<Duration> for PackedDuration {
    fn from(span: Duration) -> Self {
        Self(i64::try_from(span.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl From<PackedDuration> for Duration {
    fn from(PackedDuration(nanos): PackedDuration) -> Self {
        Self::from_nanos(nanos.unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::FOREVER;

    #[test]
    fn instants_on_either_side_of_zero_come_back_exact_and_in_order() {
        let nanosecond = Duration::from_nanos(1);
        let instants = [*ZERO - nanosecond, *ZERO, *ZERO + nanosecond, *ZERO + 2 * FOREVER];
        let packed = instants.map(PackedInstant::from);
        assert!(packed.is_sorted());
        assert_eq!(packed.map(Instant::from), instants);
    }

    #[test]
    fn a_duration_that_is_too_long_still_outlasts_the_process() {
        let round_trip = |span| Duration::from(PackedDuration::from(span));
        assert_eq!(round_trip(FOREVER), FOREVER);
        assert!(round_trip(Duration::MAX) > FOREVER);
    }
}
