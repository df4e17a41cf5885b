//! Stored answers: hot slots that hits read, and moka behind them to keep the budgets.

mod answer;
mod budgets;
mod entry;
mod key;
mod pool;
mod slots;

use std::{
    borrow::Borrow,
    hash::BuildHasher,
    ptr,
    sync::{Arc, atomic::Ordering},
};

use foldhash::{SharedSeed, fast::SeedableRandomState};
use papaya::Guard;
use tokio::time::Instant;

pub(crate) use self::{
    answer::{Answer, Kept, Term},
    budgets::Usage,
    entry::{Budget, Entry},
    key::{HashedKey, key_size},
};
use self::{budgets::Budgets, key::Slot, slots::Slots};
use crate::{
    protocol::Protocol,
    random,
    shield::{Counters, LayerId, Settings},
};

/// What moka, the slots and the flag spend on an entry, beyond the entry and its answer.
const BOOKKEEPING: usize = 520;
/// After an entry's first hits, one in this many is reported to moka.
const HIT_SAMPLE: u64 = 16;

pub(crate) struct Store<P: Protocol> {
    slots: Arc<Slots<P>>,
    hasher: SeedableRandomState,
    budgets: Budgets,
    max_variants: usize,
}

/// An entry that a lookup found.
pub(crate) struct Found<'a, P: Protocol> {
    pub(crate) entry: &'a Entry<P>,
    slot: Slot,
    budgets: &'a Budgets,
}

impl<P: Protocol> Found<'_, P> {
    /// Keeps moka's policy informed, from a sample: its reads write shared state.
    #[inline]
    pub(crate) fn note_hit(&self, turn: u64) {
        if self.entry.note_hit() || self.slot.is_sampled(turn, HIT_SAMPLE) {
            self.budgets.touch(self.slot, self.entry);
        }
    }
}

impl<P: Protocol> Store<P> {
    pub(crate) fn new(settings: &Settings) -> Self {
        let slots = Arc::new(Slots::new());
        let hasher = match settings.seed {
            Some(seed) => SeedableRandomState::with_seed(seed, SharedSeed::global_fixed()),
            None => SeedableRandomState::with_seed(random::secret(), SharedSeed::global_random()),
        };
        let budgets = Budgets::new(settings, &slots);
        Self { slots, hasher, budgets, max_variants: settings.max_variants }
    }

    #[inline]
    pub(crate) fn hash(&self, probe: &P::Probe) -> u64 {
        self.hasher.hash_one(probe)
    }

    pub(crate) fn hashed(&self, key: P::Key) -> HashedKey<P> {
        HashedKey { hash: self.hash(key.borrow()), key }
    }

    /// Shows `read` a layer's entry for a key, fresh or not.
    #[inline]
    pub(crate) fn read<R>(
        &self,
        layer: LayerId,
        probe: &P::Probe,
        hash: u64,
        read: impl FnOnce(Found<'_, P>) -> Option<R>,
    ) -> Option<R> {
        let (slot, guard) = (Slot::new(layer, hash), self.slots.guard());
        let entry = self.slots.get(slot, &guard)?;
        if entry.layer != layer || entry.key.borrow() != probe {
            return None;
        }
        read(Found { entry, slot, budgets: &self.budgets })
    }

    /// Stores a copy, unless it is void or the layer has one that is as new.
    pub(crate) fn put(&self, filing: Filing<'_, P>, counters: &Counters) {
        let Filing { layer, key, kept, refresh_at, budget } = filing;
        let stamp = &kept.answer.stamp;
        if stamp.is_void() {
            return;
        }
        let (slot, guard) = (Slot::new(layer, key.hash), self.slots.guard());
        let old = self.slots.get(slot, &guard);
        let outranks = |old: &Entry<P>| {
            let (old_stamp, pins) = (&old.kept.answer.stamp, budget == Budget::Pinned);
            !old_stamp.is_void()
                && (old_stamp.seq() > stamp.seq() || old_stamp.seq() == stamp.seq() && !pins)
        };
        if old.is_some_and(outranks) {
            return;
        }

        let probe = key.key.borrow();
        let family = P::family(probe).map(|url| Slot::new(layer, self.hasher.hash_one(url)));
        if let (Some(family), None) = (family, old) {
            self.make_room_in_family(family, probe, counters, &guard);
        }
        let weight = BOOKKEEPING
            + size_of::<Entry<P>>()
            + size_of::<Answer<P>>()
            + key_size(probe)
            + kept.answer.weight;
        let entry = Entry {
            layer,
            key: key.key.clone(),
            kept,
            refresh_at,
            budget,
            family,
            in_window: false.into(),
            hits: old.map_or(0, |old| old.hits.load(Ordering::Relaxed).min(1)).into(),
        };
        // The slot is filled before it is charged, so no eviction can come too early to empty it.
        let pool = self.budgets.for_new(budget);
        let displaced = self.slots.insert(slot, entry, &guard).map(|old| self.budgets.holding(old));
        drop(guard);
        if let Some(other) = displaced.filter(|&other| !ptr::eq(other, pool)) {
            other.release(slot);
        }
        pool.touch(slot);
        pool.charge(slot, u32::try_from(weight).unwrap_or(u32::MAX));
    }

    pub(crate) fn remove(
        &self,
        layer: LayerId,
        key: &HashedKey<P>,
        doomed: impl Fn(&Kept<P>) -> bool,
    ) {
        self.remove_if(
            Slot::new(layer, key.hash),
            |entry| doomed(&entry.kept),
            &self.slots.guard(),
        );
    }

    pub(crate) fn usage(&self) -> Usage {
        self.budgets.usage(&self.slots)
    }

    fn remove_if(&self, slot: Slot, doomed: impl Fn(&Entry<P>) -> bool, guard: &impl Guard) {
        // Released first: the other way round, this could release a successor's charge.
        if let Some(entry) = self.slots.get(slot, guard).filter(|entry| doomed(entry)) {
            self.budgets.holding(entry).release(slot);
        } else {
            return;
        }
        self.slots.remove_if(slot, |_| true, guard);
    }

    /// A flood of header values evicts its own kind: variants in use go last.
    fn make_room_in_family(
        &self,
        family: Slot,
        newcomer: &P::Probe,
        counters: &Counters,
        guard: &impl Guard,
    ) {
        let (newest, victim) = self.slots.with_family(family, |members| {
            let victim = (members.len() >= self.max_variants).then(|| {
                let now = Instant::now();
                let is_idle = |&&slot: &&Slot| {
                    !self.slots.get(slot, guard).is_some_and(|it| it.is_in_use(now))
                };
                members.iter().find(is_idle).or(members.first()).copied()
            });
            (members.last().copied(), victim.flatten())
        });
        if let Some(sibling) = newest.and_then(|slot| self.slots.get(slot, guard)) {
            P::differences(sibling.key.borrow(), newcomer, |header| counters.blame_split(header));
        }
        if let Some(victim) = victim {
            self.remove_if(victim, |_| true, guard);
        }
    }
}

/// A copy on its way into the store.
pub(crate) struct Filing<'a, P: Protocol> {
    pub(crate) layer: LayerId,
    pub(crate) key: &'a HashedKey<P>,
    pub(crate) kept: Kept<P>,
    pub(crate) refresh_at: Instant,
    pub(crate) budget: Budget,
}
