//! How long an answer lives.

use std::{
    ops::{Range, RangeInclusive},
    time::Duration,
};

use crate::{
    setting::{above_zero, require},
    time::share,
};

const DEFAULT_SHORTEST: f64 = 0.8;

/// A time to live, of which each answer gets a random share.
///
/// | Made from | Each answer lives |
/// | --- | --- |
/// | a `Duration` | 80% to 100% of it, so it stays an upper bound |
/// | a range of `Duration`s | anywhere in the range |
/// | [`Ttl::fixed`] | exactly that long |
///
/// Making one panics if it is zero, or if the range runs backwards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ttl {
    longest: Duration,
    shortest_share: f64,
}

impl Ttl {
    /// No jitter. Answers that were loaded together will expire together.
    #[track_caller]
    pub fn fixed(ttl: Duration) -> Self {
        (ttl..=ttl).into()
    }

    pub(crate) fn longest(self) -> Duration {
        self.longest
    }

    /// A random share of `limit`, which is this TTL or whatever has taken its place.
    pub(crate) fn draw(self, limit: Duration, random: &mut fastrand::Rng) -> Duration {
        if self.shortest_share >= 1.0 {
            return limit;
        }
        share(limit, self.shortest_share + (1.0 - self.shortest_share) * random.f64())
    }
}

impl From<Duration> for Ttl {
    #[track_caller]
    fn from(ttl: Duration) -> Self {
        Self { longest: above_zero("ttl", ttl), shortest_share: DEFAULT_SHORTEST }
    }
}

impl From<RangeInclusive<Duration>> for Ttl {
    #[track_caller]
    fn from(range: RangeInclusive<Duration>) -> Self {
        let (shortest, longest) = range.into_inner();
        require(above_zero("ttl", shortest) <= longest, "ttl", "run from short to long");
        Self { longest, shortest_share: shortest.div_duration_f64(longest) }
    }
}

impl From<Range<Duration>> for Ttl {
    #[track_caller]
    fn from(range: Range<Duration>) -> Self {
        (range.start..=range.end).into()
    }
}
