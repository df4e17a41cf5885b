//! A bounded memory of recent changes, for facts that arrive after a load began.

use std::mem;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Digest, Seq};

/// Subjects per generation, in each of the ledger's shards.
const GENERATION: usize = 512;

/// The latest changes to a subject.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) voided: Seq,
    pub(super) expired: Seq,
    pub(super) changed: Option<Instant>,
}

impl Mark {
    fn merge(self, other: Self) -> Self {
        Self {
            voided: self.voided.max(other.voided),
            expired: self.expired.max(other.expired),
            changed: self.changed.max(other.changed),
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
