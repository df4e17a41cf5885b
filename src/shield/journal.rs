//! Recently announced ids, kept for a filter that isn't ready to take them yet.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::Fingerprint;

#[derive(Default)]
pub(crate) struct Journal {
    entries: VecDeque<(Instant, Fingerprint)>,
    /// When the newest entry was made that had to be dropped for room.
    pub(crate) lost_through: Option<Instant>,
}

impl Journal {
    pub(crate) fn record(&mut self, id: Fingerprint, now: Instant, room: usize) {
        if self.entries.len() >= room {
            self.lost_through = self.entries.pop_front().map(|(at, _)| at);
        }
        self.entries.push_back((now, id));
    }

    pub(crate) fn forget_while(&mut self, is_old: impl Fn(Instant) -> bool) {
        while self.entries.front().is_some_and(|&(at, _)| is_old(at)) {
            self.entries.pop_front();
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Fingerprint> {
        self.entries.iter().map(|&(_, id)| id)
    }
}
