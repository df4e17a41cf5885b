//! Hands out flags, and voids them when their subject changes.

use std::{
    array,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    Digest, Flag, GuardId, Moment, Seq, Stamp, Subject,
    history::{History, Mark},
};
use crate::{
    sync::{AtomicU64, Mutex},
    time::after,
};

const SHARDS: usize = 64;

pub(crate) struct Ledger {
    clock: Apart,
    /// Goes up after each change to a flag.
    changes: Apart,
    shards: [Arc<Mutex<Shard>>; SHARDS],
    replica_lag: Option<Duration>,
}

/// On a cache line of its own: every load writes the clock, and every hit reads the changes.
#[repr(align(128))]
struct Apart(AtomicU64);

#[derive(Default)]
pub(super) struct Shard {
    /// By half of the digest, since every entry has a row here.
    flags: HashMap<u64, Weak<Flag>>,
    /// The open write guards of each resource, with the ends of their leases.
    guards: HashMap<Digest, HashMap<GuardId, Instant>>,
    history: History,
}

impl Shard {
    pub(super) fn forget_if_unused(&mut self, subject: Digest) {
        if self.flags.get(&subject.short()).is_some_and(|flag| flag.strong_count() == 0) {
            self.flags.remove(&subject.short());
        }
    }

    fn flag(&mut self, subject: Digest, floor: Seq, home: &Arc<Mutex<Self>>) -> Arc<Flag> {
        let row = self.flags.entry(subject.short()).or_default();
        match row.upgrade() {
            Some(flag) if flag.subject() == subject => return flag,
            // Without its row it would hear of no change.
            Some(displaced) => displaced.void(Seq::default()),
            None => {}
        }
        let flag = Flag::live(subject, floor, Arc::clone(home));
        *row = Arc::downgrade(&flag);
        flag
    }

    /// Nothing was stored under a guard, so all that its lapse leaves to do is start the lag.
    fn drop_lapsed_guards(&mut self, now: Instant) {
        self.guards.retain(|&resource, leases| {
            for (_, end) in leases.extract_if(|_, end| *end <= now) {
                self.history.record(resource, Mark::voided(Seq::default(), end));
            }
            !leases.is_empty()
        });
    }
}

impl Ledger {
    pub(crate) fn new(replica_lag: Option<Duration>) -> Self {
        Self {
            clock: Apart(0.into()),
            changes: Apart(0.into()),
            shards: array::from_fn(|_| Arc::default()),
            replica_lag,
        }
    }

    /// The start of a request: after all that has happened so far.
    pub(crate) fn now(&self) -> Moment {
        Moment { seq: Seq(self.clock.0.load(Ordering::SeqCst)), at: Instant::now() }
    }

    /// The start of a load or a change, which has a place of its own in the order.
    pub(crate) fn tick(&self) -> Moment {
        Moment { seq: Seq(self.clock.0.fetch_add(1, Ordering::SeqCst) + 1), at: Instant::now() }
    }

    /// While this stays the same, flags that were seen to stand after reading it still do.
    #[inline]
    pub(crate) fn changes(&self) -> u64 {
        self.changes.0.load(Ordering::SeqCst)
    }

    fn count_change(&self) {
        self.changes.0.fetch_add(1, Ordering::SeqCst);
    }

    fn home(&self, subject: Digest) -> &Arc<Mutex<Shard>> {
        &self.shards[subject.short() as usize % SHARDS]
    }

    /// The flag for a new ticket, which is void from the start under a write guard.
    pub(crate) fn resource_flag(&self, resource: Digest) -> Arc<Flag> {
        let home = self.home(resource);
        let mut shard = home.lock();
        if let Some(leases) = shard.guards.get(&resource) {
            let now = Instant::now();
            if leases.values().any(|&end| now < end) {
                return Flag::born_void(resource, Seq::default());
            }
            shard.drop_lapsed_guards(now);
        }
        shard.flag(resource, Seq::default(), home)
    }

    /// Tags arrive with the answer, so the history says what became of them during the load.
    pub(crate) fn stamp(&self, resource: Arc<Flag>, began: Moment, tags: &[Digest]) -> Stamp {
        let tag_flag = |&tag: &Digest| {
            let home = self.home(tag);
            let mut shard = home.lock();
            let mark = shard.history.of(tag);
            if mark.voided > began.seq {
                return Flag::born_void(tag, Seq(began.seq.0 + 1));
            }
            shard.flag(tag, mark.expired, home)
        };
        let lag_ends = self.replica_lag.and_then(|lag| {
            let subjects = tags.iter().copied().chain([resource.subject()]);
            let marks = subjects.map(|subject| self.home(subject).lock().history.of(subject));
            marks.filter_map(|mark| mark.lag_ends(began, lag)).min()
        });
        Stamp::new(began, resource, tags.iter().map(tag_flag).collect(), lag_ends)
    }

    pub(crate) fn invalidate(&self, subject: Subject) {
        self.void(&mut self.home(subject.digest()).lock(), subject);
    }

    pub(crate) fn expire(&self, subject: Subject) {
        let mut shard = self.home(subject.digest()).lock();
        let Moment { seq, at } = self.tick();
        self.record(&mut shard, subject, Mark::expired(seq, at));
        let flag = shard.flags.get(&subject.digest().short()).and_then(Weak::upgrade);
        // Dropping a live flag takes its shard's lock.
        drop(shard);
        if let Some(flag) = flag {
            flag.expire(seq);
        }
        self.count_change();
    }

    pub(crate) fn clear(&self) {
        for home in &self.shards {
            let mut shard = home.lock();
            let Moment { seq, at } = self.tick();
            let mark = Mark::voided(seq, at);
            shard.history.record_for_everything(mark);
            for flag in shard.flags.drain().filter_map(|(_, flag)| flag.upgrade()) {
                flag.void(seq);
            }
        }
        self.count_change();
    }

    pub(crate) fn open_guard(&self, resource: Digest, guard: GuardId, lease: Duration) {
        let now = Instant::now();
        let mut shard = self.home(resource).lock();
        shard.drop_lapsed_guards(now);
        shard.guards.entry(resource).or_default().insert(guard, after(now, lease));
        self.void(&mut shard, Subject::Resource(resource));
    }

    pub(crate) fn close_guard(&self, resource: Digest, guard: GuardId) {
        let mut shard = self.home(resource).lock();
        if let Some(leases) = shard.guards.get_mut(&resource) {
            leases.remove(&guard);
            if leases.is_empty() {
                shard.guards.remove(&resource);
            }
        }
        self.void(&mut shard, Subject::Resource(resource));
    }

    fn void(&self, shard: &mut Shard, subject: Subject) {
        let Moment { seq, at } = self.tick();
        self.record(shard, subject, Mark::voided(seq, at));
        let row = shard.flags.remove(&subject.digest().short());
        if let Some(flag) = row.and_then(|flag| flag.upgrade()) {
            flag.void(seq);
        }
        self.count_change();
    }

    /// A resource's flag is taken before its load, so only the replica lag needs its history.
    fn record(&self, shard: &mut Shard, subject: Subject, mark: Mark) {
        if matches!(subject, Subject::Tag(_)) || self.replica_lag.is_some() {
            shard.history.record(subject.digest(), mark);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_leaves_the_table_with_its_last_holder() {
        let ledger = Ledger::new(None);
        let resource = Digest::of_resource(b"/a");
        let flags = [ledger.resource_flag(resource), ledger.resource_flag(resource)];
        assert_eq!(ledger.home(resource).lock().flags.len(), 1);
        drop(flags);
        assert!(ledger.home(resource).lock().flags.is_empty());
    }

    #[test]
    fn a_flag_that_loses_its_row_to_another_subject_is_void() {
        let ledger = Ledger::new(None);
        let [first, second] = [7, 7 | 1 << 64].map(|digest| ledger.resource_flag(Digest(digest)));
        assert!(first.is_void() && !second.is_void());
        drop(first);
        ledger.invalidate(Subject::Resource(second.subject()));
        assert!(second.is_void());
    }

    #[test]
    fn a_load_older_than_the_history_of_tags_is_void() {
        let ledger = Ledger::new(None);
        let flag = ledger.resource_flag(Digest::of_resource(b"/a"));
        let began = ledger.tick();
        let tags = [Digest::of_tag("mine")];
        ledger.invalidate(Subject::Tag(tags[0]));
        for other in 0..200_000 {
            ledger.invalidate(Subject::Tag(Digest::of_tag(&other.to_string())));
        }
        assert!(ledger.stamp(Arc::clone(&flag), began, &tags).is_void());
        assert!(ledger.stamp(flag, ledger.tick(), &tags).is_current());
    }
}
