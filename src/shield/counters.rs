//! The counts behind [`Stats`](super::Stats).

use std::{
    array,
    sync::{
        Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tracing::level_filters::LevelFilter;

use super::{BreakerState, Latency, stats::LATENCY_BOUNDS};
use crate::Outcome;

const BLAMED_HEADERS: usize = 32;
const LONGEST_BLAMED_NAME: usize = 64;

/// Each thread counts on a stripe of its own, so that hits share no cache line.
#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    outcomes: [AtomicU64; Outcome::COUNT],
    latencies: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    latency_micros: AtomicU64,
}

pub(crate) trait BreakerGauge: Send + Sync {
    fn state(&self) -> BreakerState;
}

#[derive(Default)]
pub(crate) struct Counters {
    stripes: ThreadLocal<Stripe>,
    splits: Mutex<Vec<(String, u64)>>,
    breakers: Mutex<Vec<Weak<dyn BreakerGauge>>>,
    #[cfg(feature = "metrics")]
    pub(super) origin_seconds: std::sync::OnceLock<metrics::Histogram>,
}

/// Only one thread writes a stripe, so this needs no locked instruction.
#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed);
}

#[cold]
fn trace(outcome: Outcome) {
    tracing::trace!(?outcome, "served");
}

impl Counters {
    #[inline(always)]
    pub(crate) fn count(&self, outcome: Outcome) {
        if LevelFilter::current() == LevelFilter::TRACE {
            trace(outcome);
        }
        let stripe = self.stripes.get().unwrap_or_else(|| self.new_stripe());
        add(&stripe.outcomes[outcome.index()], 1);
    }

    #[cold]
    fn new_stripe(&self) -> &Stripe {
        self.stripes.get_or_default()
    }

    pub(crate) fn time_origin(&self, took: Duration) {
        tracing::debug!(?took, "the origin answered");
        #[cfg(feature = "metrics")]
        if let Some(histogram) = self.origin_seconds.get() {
            histogram.record(took);
        }
        let stripe = self.stripes.get_or_default();
        add(&stripe.latencies[LATENCY_BOUNDS.partition_point(|&bound| bound < took)], 1);
        add(&stripe.latency_micros, took.as_micros() as u64);
    }

    /// Counts a header that made a URL need one more entry. When the table is full the rarest
    /// name gives up its place and its count ("space saving"), so the common ones stay.
    pub(crate) fn blame_split(&self, header: &str) {
        let header = header.get(..LONGEST_BLAMED_NAME).unwrap_or(header);
        let mut splits = self.splits.lock();
        if let Some((_, count)) = splits.iter_mut().find(|(name, _)| name == header) {
            *count += 1;
        } else if splits.len() < BLAMED_HEADERS {
            splits.push((header.to_owned(), 1));
        } else if let Some(rarest) = splits.iter_mut().min_by_key(|(_, count)| *count) {
            *rarest = (header.to_owned(), rarest.1 + 1);
        }
    }

    pub(crate) fn watch_breaker(&self, breaker: Weak<dyn BreakerGauge>) {
        let mut breakers = self.breakers.lock();
        breakers.retain(|breaker| breaker.strong_count() > 0);
        breakers.push(breaker);
    }

    fn total(&self, counter: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        self.stripes.iter().map(|stripe| counter(stripe).load(Ordering::Relaxed)).sum()
    }

    pub(super) fn outcomes(&self) -> [u64; Outcome::COUNT] {
        array::from_fn(|index| self.total(|stripe| &stripe.outcomes[index]))
    }

    pub(super) fn latency(&self) -> Latency {
        Latency {
            counts: array::from_fn(|index| self.total(|stripe| &stripe.latencies[index])),
            total: Duration::from_micros(self.total(|stripe| &stripe.latency_micros)),
        }
    }

    pub(super) fn splits(&self) -> Vec<(String, u64)> {
        let mut splits = self.splits.lock().clone();
        splits.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        splits
    }

    pub(super) fn breakers(&self) -> Vec<BreakerState> {
        self.breakers.lock().iter().filter_map(Weak::upgrade).map(|it| it.state()).collect()
    }
}
