//! A layer's copy of an answer, as the stages see it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Answer, Term};
use crate::{protocol::Protocol, time::after};

const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(crate) struct Kept<P: Protocol> {
    pub(crate) answer: Arc<Answer<P>>,
    pub(crate) term: Term,
    pub(crate) refresh_at: Instant,
    pub(super) pace: Arc<Pace>,
}

/// Keeps the reloads of one entry from crowding a failing origin.
pub(super) struct Pace {
    next_refresh: Mutex<Instant>,
    rest_until: Mutex<Instant>,
}

impl Pace {
    pub(super) fn new(born: Instant) -> Self {
        Self { next_refresh: born.into(), rest_until: born.into() }
    }
}

impl<P: Protocol> Kept<P> {
    pub(crate) fn is_fresh(&self, now: Instant) -> bool {
        now < self.term.until && self.answer.stamp.is_current()
    }

    /// Until when it may stand in for a fresh answer, if it still may.
    pub(crate) fn stale_until(&self, window: Duration, now: Instant) -> Option<Instant> {
        let Answer { stamp, limits, .. } = &*self.answer;
        let window = limits.stale_for.map_or(window, |allowed| allowed.min(window));
        let end = stamp.cut_short(after(self.term.until, window));
        let sound = if window.is_zero() { stamp.is_current() } else { !stamp.is_void() };
        (sound && now < end).then_some(end)
    }

    fn backoff(&self) -> Duration {
        (self.term.ttl / 10).min(LONGEST_BACKOFF)
    }

    /// True for one caller only, until that refresh has ended or is stuck.
    pub(crate) fn claim_refresh(&self, now: Instant, stuck: Duration) -> bool {
        let mut next = self.pace.next_refresh.lock();
        let due = now >= *next;
        if due {
            *next = after(now, stuck);
        }
        due
    }

    /// Matters only if the refresh didn't replace this copy.
    pub(crate) fn end_refresh(&self, now: Instant) {
        *self.pace.next_refresh.lock() = now + self.backoff();
    }

    /// Notes that a load failed, so that this copy serves for a while.
    pub(crate) fn rest(&self, now: Instant) {
        *self.pace.rest_until.lock() = now + self.backoff();
    }

    pub(crate) fn is_resting(&self, now: Instant) -> bool {
        now < *self.pace.rest_until.lock()
    }
}

impl<P: Protocol> Clone for Kept<P> {
    fn clone(&self) -> Self {
        Self { answer: Arc::clone(&self.answer), pace: Arc::clone(&self.pace), ..*self }
    }
}
