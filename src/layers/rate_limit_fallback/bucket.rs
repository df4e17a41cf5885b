//! A token bucket in exact integers, so that a whole period always brings a whole rate.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) calls: u32,
    pub(super) period: Duration,
    pub(super) burst: u32,
}

impl Rate {
    /// Half the rate and half the burst.
    pub(super) fn halved(self) -> Self {
        Self { period: self.period.saturating_mul(2), burst: self.burst.div_ceil(2), ..self }
    }

    /// Each nanosecond earns `calls` credits, and a token costs this many.
    fn price(self) -> u128 {
        self.period.as_nanos()
    }
}

/// Counts what is missing from a full bucket, which queued calls can take past empty.
pub(super) struct Bucket {
    debt: u128,
    as_of: Instant,
}

impl Bucket {
    pub(super) fn full(now: Instant) -> Self {
        Self { debt: 0, as_of: now }
    }

    pub(super) fn empty(rate: Rate, now: Instant) -> Self {
        Self { debt: rate.price().saturating_mul(rate.burst.into()), as_of: now }
    }

    /// How long until the next token.
    pub(super) fn wait(&mut self, rate: Rate, now: Instant) -> Duration {
        let earned = now.duration_since(self.as_of).as_nanos().saturating_mul(rate.calls.into());
        self.debt = self.debt.saturating_sub(earned);
        self.as_of = self.as_of.max(now);
        let allowed = rate.price().saturating_mul(u128::from(rate.burst - 1));
        let nanos = self.debt.saturating_sub(allowed).div_ceil(rate.calls.into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn take(&mut self, rate: Rate) {
        self.debt = self.debt.saturating_add(rate.price());
    }

    /// Carries over the tokens that are spent, up to the new burst: a change mints none.
    pub(super) fn convert(&mut self, from: Rate, to: Rate, now: Instant) {
        self.wait(from, now);
        let spent = self.debt.div_ceil(from.price()).min(to.burst.into());
        self.debt = spent.saturating_mul(to.price());
    }
}
