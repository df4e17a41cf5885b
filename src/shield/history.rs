//! A bounded memory of recent changes, for facts that arrive after a load began.

use std::{mem, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Digest, Moment, Seq};
use crate::time::after;

/// Subjects per generation, in each of the ledger's shards.
const GENERATION: usize = 512;

/// How many invalidations of one subject within a replica lag are told apart.
const VOIDINGS: usize = 4;

/// The latest changes to a subject.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) voided: Seq,
    pub(super) expired: Seq,
    /// Latest first.
    voided_at: [Option<Instant>; VOIDINGS],
    expired_at: Option<Instant>,
}

impl Mark {
    pub(super) fn voided(seq: Seq, at: Instant) -> Self {
        let mut mark = Self { voided: seq, ..Self::default() };
        mark.voided_at[0] = Some(at);
        mark
    }

    pub(super) fn expired(seq: Seq, at: Instant) -> Self {
        Self { expired: seq, expired_at: Some(at), ..Self::default() }
    }

    /// When the first replica lag that a load began within is over.
    pub(super) fn lag_ends(self, began: Moment, lag: Duration) -> Option<Instant> {
        let open = |at: Option<Instant>| Some(after(at?, lag)).filter(|&end| began.at < end);
        // Either way an earlier lag may have been pushed out of the list.
        if self.voided > began.seq || open(self.voided_at[VOIDINGS - 1]).is_some() {
            return Some(began.at);
        }
        self.voided_at.into_iter().chain([self.expired_at]).filter_map(open).min()
    }

    fn merge(self, other: Self) -> Self {
        let mut both = [self.voided_at, other.voided_at];
        both.as_flattened_mut().sort_unstable_by(|a, b| b.cmp(a));
        Self {
            voided: self.voided.max(other.voided),
            expired: self.expired.max(other.expired),
            voided_at: both[0],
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
