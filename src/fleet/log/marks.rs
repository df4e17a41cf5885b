//! What a node remembers of the log, to judge the values that it finds in Redis.
//!
//! A value says how much of the log its loader had applied. A tag or a `clear` can't reach values
//! that are spread over a Cluster, so the reader checks for those itself, at no round trip.

use std::mem;

use foldhash::HashMap;

use super::Position;
use crate::shield::{Change, Digest, Subject};

/// Subjects per generation. A table has two.
const GENERATION: usize = 14_000;

/// What has become of a value since its load began, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::fleet) enum Currency {
    Current,
    Expired,
    /// It is from another epoch, so a change to it may have been lost.
    Doubtful,
    Void,
}

#[derive(Default)]
pub(in crate::fleet) struct Marks {
    /// All up to here is noted.
    pub(in crate::fleet) position: Position,
    /// All up to here is applied too: a load that begins now can't be given a copy that it voided.
    pub(in crate::fleet) applied: Position,
    cleared: u64,
    /// Redis drops a resource's values itself. These only catch a drop that came too early or went
    /// to the wrong server, so forgetting them costs nothing.
    resources: Table,
    tags: Table,
}

/// The numbers of the latest entries that changed a subject.
#[derive(Clone, Copy, Default)]
struct Mark {
    voided: u64,
    expired: u64,
}

#[derive(Default)]
struct Table {
    recent: HashMap<Digest, Mark>,
    older: HashMap<Digest, Mark>,
    forgotten_through: u64,
}

impl Mark {
    fn merge(self, other: Self) -> Self {
        Self { voided: self.voided.max(other.voided), expired: self.expired.max(other.expired) }
    }
}

impl Table {
    fn note(&mut self, subject: Digest, mark: Mark) {
        self.recent.insert(subject, self.of(subject).merge(mark));
        if self.recent.len() >= GENERATION {
            let forgotten = mem::replace(&mut self.older, mem::take(&mut self.recent));
            let numbers = forgotten.into_values().map(|mark| mark.voided.max(mark.expired));
            self.forgotten_through = numbers.fold(self.forgotten_through, u64::max);
        }
    }

    fn of(&self, subject: Digest) -> Mark {
        self.recent.get(&subject).or_else(|| self.older.get(&subject)).copied().unwrap_or_default()
    }
}

impl Marks {
    pub(super) fn note(&mut self, position: Position, changes: &[Change]) {
        self.position = position;
        let voided = Mark { voided: position.number, expired: 0 };
        for change in changes {
            let (subject, mark) = match *change {
                Change::Invalidate(subject) => (subject, voided),
                Change::Expire(subject) => (subject, Mark { voided: 0, expired: position.number }),
                Change::OpenGuard { resource, .. } | Change::CloseGuard { resource, .. } => {
                    (Subject::Resource(resource), voided)
                }
                Change::Clear => {
                    self.note_clear(position.number);
                    continue;
                }
                Change::Announce(_) | Change::ReloadGates => continue,
            };
            match subject {
                Subject::Resource(resource) => self.resources.note(resource, mark),
                Subject::Tag(tag) => self.tags.note(tag, mark),
            }
        }
    }

    pub(super) fn note_clear(&mut self, number: u64) {
        self.cleared = self.cleared.max(number);
    }

    /// Moves on to `position`, without the entries up to it.
    pub(super) fn skip_to(&mut self, position: Position) {
        if position.number < self.position.number {
            // A new server's clock is behind, and the old numbers would void all that is to come.
            *self = Self::default();
        }
        self.position = position;
        self.tags.forgotten_through = position.number;
    }

    pub(in crate::fleet) fn judge(
        &self,
        loaded: Position,
        resource: Digest,
        tags: &[Digest],
    ) -> Currency {
        let of_tags = tags.iter().map(|&tag| self.tags.of(tag));
        let mark = of_tags.fold(self.resources.of(resource), Mark::merge);
        if mark.voided.max(self.cleared) > loaded.number {
            Currency::Void
        } else if loaded.epoch != self.position.epoch {
            if mark.expired > loaded.number { Currency::Void } else { Currency::Doubtful }
        } else if !tags.is_empty() && self.tags.forgotten_through > loaded.number {
            Currency::Void
        } else if mark.expired > loaded.number {
            Currency::Expired
        } else {
            Currency::Current
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tagged_value_older_than_the_memory_of_tags_is_void() {
        let at = |number| Position { epoch: 1, number };
        let (resource, tags) = (Digest(0), [Digest(0)]);
        let mut marks = Marks::default();
        for number in 2..=2 + 3 * GENERATION as u64 {
            let tag = Subject::Tag(Digest(u128::from(number) - 2));
            marks.note(at(number), &[Change::Invalidate(tag)]);
        }
        assert!(marks.tags.recent.len() + marks.tags.older.len() <= 2 * GENERATION);
        assert_eq!(marks.judge(at(1), resource, &tags), Currency::Void);
        assert_eq!(marks.judge(at(1), resource, &[]), Currency::Current);
        assert_eq!(marks.judge(marks.position, resource, &tags), Currency::Current);
    }
}
