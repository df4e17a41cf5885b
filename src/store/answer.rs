//! A captured answer, and a layer's copy of one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Class,
    protocol::{Capture, Limits, Protocol},
    shield::Stamp,
    time::after,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// What one load brought. Entries, waiters and adjacent layers all share it.
pub(crate) struct Answer<P: Protocol> {
    pub(crate) stamp: Stamp,
    pub(crate) payload: P::Answer,
    pub(crate) class: Class,
    pub(crate) limits: Limits,
    /// Heap bytes of the payload.
    pub(crate) weight: usize,
    pub(crate) load_time: Duration,
    pace: Mutex<Pace>,
}

/// Keeps the reloads of one key from crowding a failing origin.
struct Pace {
    next_refresh: Instant,
    rest_until: Instant,
}

impl<P: Protocol> Answer<P> {
    pub(crate) fn new(
        capture: Capture<P>,
        class: Class,
        stamp: Stamp,
        took: Duration,
    ) -> Arc<Self> {
        let born = stamp.began.at;
        Arc::new(Self {
            stamp,
            payload: capture.payload,
            class,
            limits: capture.limits,
            weight: capture.weight,
            load_time: took,
            pace: Mutex::new(Pace { next_refresh: born, rest_until: born }),
        })
    }

    /// The start of its load, from which every deadline is counted.
    #[inline]
    pub(crate) fn born(&self) -> Instant {
        self.stamp.began.at
    }

    /// When a life of this length ends, or the replica lag if that is sooner.
    pub(crate) fn deadline(&self, life: Duration) -> Instant {
        let end = after(self.born(), life);
        self.stamp.lag_ends.map_or(end, |lag_ends| lag_ends.min(end))
    }
}

/// How long a copy is good for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    pub(crate) until: Instant,
    /// The TTL of the layer that set it, before jitter; zero if no layer has one.
    pub(crate) ttl: Duration,
}

/// A layer's copy of an answer.
pub(crate) struct Kept<P: Protocol> {
    pub(crate) answer: Arc<Answer<P>>,
    pub(crate) term: Term,
}

impl<P: Protocol> Kept<P> {
    pub(crate) fn is_fresh(&self, now: Instant) -> bool {
        now < self.term.until && self.answer.stamp.is_current()
    }

    /// Until when it may stand in for a fresh answer, if it still may.
    pub(crate) fn stale_until(&self, window: Duration, now: Instant) -> Option<Instant> {
        let Answer { stamp, limits, .. } = &*self.answer;
        let window = limits.stale_for.map_or(window, |allowed| allowed.min(window));
        let end = after(self.term.until, window);
        let end = stamp.lag_ends.map_or(end, |lag_ends| lag_ends.min(end));
        let sound = if window.is_zero() { stamp.is_current() } else { !stamp.is_void() };
        (sound && now < end).then_some(end)
    }

    fn backoff(&self) -> Duration {
        (self.term.ttl / 10).min(LONGEST_BACKOFF)
    }

    /// True for one caller only, until that refresh has ended or is stuck.
    pub(crate) fn claim_refresh(&self, now: Instant, stuck: Duration) -> bool {
        let mut pace = self.answer.pace.lock();
        let due = now >= pace.next_refresh;
        if due {
            pace.next_refresh = after(now, stuck);
        }
        due
    }

    /// Matters only if the refresh didn't replace this copy.
    pub(crate) fn end_refresh(&self, now: Instant) {
        self.answer.pace.lock().next_refresh = now + self.backoff();
    }

    /// Notes that a load failed, so that this copy serves for a while.
    pub(crate) fn rest(&self, now: Instant) {
        self.answer.pace.lock().rest_until = now + self.backoff();
    }

    pub(crate) fn is_resting(&self, now: Instant) -> bool {
        now < self.answer.pace.lock().rest_until
    }
}

impl<P: Protocol> Clone for Kept<P> {
    fn clone(&self) -> Self {
        Self { answer: Arc::clone(&self.answer), term: self.term }
    }
}
