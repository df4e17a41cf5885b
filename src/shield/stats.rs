//! A snapshot of what a shield has done and what it holds.

use std::{cmp::Reverse, fmt, time::Duration};

use super::{FleetStats, Shield};
use crate::{Bypass, Outcome, protocol::Protocol};

/// From 125 µs to 16 s, doubling.
pub(super) const LATENCY_BOUNDS: [Duration; 18] = {
    let mut bounds = [Duration::ZERO; 18];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = Duration::from_micros(125 << index);
        index += 1;
    }
    bounds
};

/// A snapshot from [`Shield::stats`]. Counts run from when the shield was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests by outcome.
    pub requests: Requests,
    /// How long the origin took, refreshes included.
    pub origin_latency: Latency,
    /// Keys that are being loaded now.
    pub loads_open: usize,
    /// Answers in memory. Expired and invalidated ones count until they are replaced or evicted.
    pub entries: usize,
    /// Bytes charged to the budget of found answers.
    pub found_bytes: u64,
    /// Bytes charged to the budget of absent answers.
    pub absent_bytes: u64,
    /// Bytes charged to the budget of pinned answers.
    pub pinned_bytes: u64,
    /// The headers that most often gave a URL one more variant, worst first.
    pub splitting_headers: Vec<(String, u64)>,
    /// One for each set of known ids.
    pub gates: Vec<GateStats>,
    /// One for each circuit breaker.
    pub breakers: Vec<BreakerState>,
    /// The state of Redis, if the shield has it.
    pub fleet: Option<FleetStats>,
}

/// Requests by [`Outcome`].
#[derive(Clone, PartialEq, Eq)]
pub struct Requests([u64; Outcome::COUNT]);

/// A histogram of durations, in buckets that double from 125 µs to 16 s.
#[derive(Clone, PartialEq, Eq)]
pub struct Latency {
    pub(super) counts: [u64; LATENCY_BOUNDS.len() + 1],
    pub(super) total: Duration,
}

/// The state of a set of known ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GateStats {
    /// Whether it is loaded. If not, its gates let everything through.
    pub live: bool,
    /// About how many ids it holds.
    pub ids: usize,
    /// How many it was sized for. Past that it grows, and a rebuild is due.
    pub capacity: usize,
    /// The size of the filter.
    pub bytes: usize,
    /// Ids that the audit found to exist although it had not been told of them.
    pub forgotten: u64,
    /// Why the latest load failed, or that a reload is needed and nothing will do it.
    pub last_error: Option<String>,
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls go through.
    Closed,
    /// Calls are refused, but for a probe now and then.
    Open,
}

impl<P: Protocol> Shield<P> {
    /// What this node's shield has done and what it holds.
    pub fn stats(&self) -> Stats {
        let (hub, core) = (self.hub(), self.core());
        let usage = core.store.usage();
        Stats {
            requests: Requests(hub.counters.outcomes()),
            origin_latency: hub.counters.latency(),
            loads_open: core.tickets.len(),
            entries: usage.entries,
            found_bytes: usage.found,
            absent_bytes: usage.absent,
            pinned_bytes: usage.pinned,
            splitting_headers: hub.counters.splits(),
            gates: hub.gates.stats(),
            breakers: hub.counters.breakers(),
            fleet: hub.fleet.get().map(|fleet| fleet.stats()),
        }
    }
}

impl Requests {
    /// How many ended this way.
    pub fn count(&self, outcome: Outcome) -> u64 {
        self.0[outcome.index()]
    }

    /// How many there were in all.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each outcome with its count.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u64)> {
        Outcome::all().map(|outcome| (outcome, self.count(outcome)))
    }

    /// The reasons for which requests bypassed the cache, commonest first.
    pub fn bypassed(&self) -> Vec<(Bypass, u64)> {
        let counted = Bypass::ALL.map(|why| (why, self.count(Outcome::Bypassed(why))));
        let mut seen: Vec<_> = counted.into_iter().filter(|&(_, count)| count > 0).collect();
        seen.sort_by_key(|&(_, count)| Reverse(count));
        seen
    }
}

impl fmt::Debug for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|&(_, count)| count > 0)).finish()
    }
}

impl Latency {
    /// How many calls were timed.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their times added up.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// Each bucket's upper bound, with the number of calls that took no longer.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bounds = LATENCY_BOUNDS.into_iter().chain([Duration::MAX]);
        bounds.zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((bound, *so_far))
        })
    }

    /// The bound of the bucket that holds this quantile (0.99 for p99), if any call was timed.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * quantile).max(1.0);
        self.buckets().find(|&(_, count)| count as f64 >= rank).map(|(bound, _)| bound)
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latency")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .finish()
    }
}
