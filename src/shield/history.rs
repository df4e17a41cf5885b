//! A bounded memory of recent changes, for facts that arrive after a load began.

use std::{mem, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Digest, Moment, Seq};
use crate::time::after;

/// Subjects per generation, in each of the ledger's shards.
const GENERATION: usize = 512;

/// The latest changes to a subject.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) voided: Seq,
    pub(super) expired: Seq,
    pub(super) voided_at: Option<Instant>,
    pub(super) expired_at: Option<Instant>,
}

impl Mark {
    /// When the first replica lag that a load began within is over.
    pub(super) fn lag_ends(self, began: Moment, lag: Duration) -> Option<Instant> {
        // An invalidation during the load has replaced the time of any before it.
        if self.voided > began.seq {
            return Some(began.at);
        }
        let ends = [self.voided_at, self.expired_at].into_iter().flatten().map(|at| after(at, lag));
        ends.filter(|&end| began.at < end).min()
    }

    fn merge(self, other: Self) -> Self {
        Self {
            voided: self.voided.max(other.voided),
            expired: self.expired.max(other.expired),
            voided_at: self.voided_at.max(other.voided_at),
            expired_at: self.expired_at.max(other.expired_at),
        }
    }
}

/// What it forgets, it assumes of every subject.
#[derive(Default)]
pub(super) struct History {
    recent: HashMap<Digest, Mark>,
    older: HashMap<Digest, Mark>,
    of_everything: Mark,
}

impl History {
    pub(super) fn record(&mut self, subject: Digest, mark: Mark) {
        let known = self.recent.entry(subject).or_default();
        *known = known.merge(mark);
        if self.recent.len() >= GENERATION {
            let forgotten = mem::replace(&mut self.older, mem::take(&mut self.recent));
            self.of_everything = forgotten.into_values().fold(self.of_everything, Mark::merge);
        }
    }

    pub(super) fn record_for_everything(&mut self, mark: Mark) {
        self.of_everything = self.of_everything.merge(mark);
    }

    pub(super) fn of(&self, subject: Digest) -> Mark {
        [&self.recent, &self.older]
            .into_iter()
            .filter_map(|generation| generation.get(&subject).copied())
            .fold(self.of_everything, Mark::merge)
    }
}
