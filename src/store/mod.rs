//! Stored answers: hot slots that hits read, and moka behind them to choose what stays.

mod answer;
mod bar;
mod budgets;
mod entry;
mod family;
mod kept;
mod key;
mod place;
mod popularity;
mod queue;
mod slots;

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{SharedSeed, fast::SeedableRandomState};
use papaya::Guard;
pub(crate) use papaya::LocalGuard as ReadGuard;
use tokio::time::Instant;

pub(crate) use self::{
    answer::{Answer, Term},
    budgets::Usage,
    entry::Entry,
    family::FirstVariant,
    kept::Kept,
    key::{HashedKey, key_size},
    place::Place,
};
use self::{
    budgets::Budgets,
    family::{Family, Listing, Members},
    key::Slot,
    slots::Slots,
};
use crate::{
    protocol::{KeyOf, Protocol},
    random,
    shield::{Counters, LayerId, Settings},
};

pub(crate) struct Store<P: Protocol> {
    slots: Arc<Slots<P>>,
    hasher: SeedableRandomState,
    budgets: Box<Budgets<P>>,
    max_variants: usize,
}

/// A copy on its way into the store.
pub(crate) struct Filing<'a, P: Protocol> {
    pub(crate) layer: LayerId,
    pub(crate) key: &'a HashedKey<P>,
    pub(crate) answer: &'a Answer<P>,
    pub(crate) term: Term,
    pub(crate) refresh_at: Instant,
    pub(crate) place: Place,
}

impl<P: Protocol> Store<P> {
    pub(crate) fn new(settings: &Settings) -> Self {
        let slots = Arc::new(Slots::new());
        let hasher = match settings.seed {
            Some(seed) => SeedableRandomState::with_seed(seed, SharedSeed::global_fixed()),
            None => SeedableRandomState::with_seed(random::secret(), SharedSeed::global_random()),
        };
        let budgets = Box::new(Budgets::new(settings, &slots));
        Self { slots, hasher, budgets, max_variants: settings.max_variants }
    }

    #[inline]
    pub(crate) fn hash(&self, probe: &P::Probe) -> u64 {
        self.hasher.hash_one(probe)
    }

    pub(crate) fn hashed(&self, probe: &P::Probe) -> HashedKey<P> {
        HashedKey { hash: self.hash(probe), key: P::Key::of(probe) }
    }

    /// Keeps the entries that are read under it alive.
    #[inline(always)]
    pub(crate) fn guard(&self) -> ReadGuard<'_> {
        self.slots.guard()
    }

    /// A layer's entry for a key, fresh or not. This counts as a request for it.
    #[inline(always)]
    pub(crate) fn get<'g>(
        &self,
        layer: LayerId,
        hash: u64,
        is_key: impl FnOnce(&P::Key) -> bool,
        guard: &'g ReadGuard<'_>,
    ) -> Option<&'g Entry<P>> {
        let slot = Slot::new(layer, hash);
        let entry = self.slots.get(slot, guard)?;
        P::prefetch(&entry.payload);
        if !is_key(&entry.key) {
            return None;
        }
        self.budgets.note_hit(slot, entry);
        Some(entry)
    }

    /// Stores a copy, unless it is void or the layer has one that is as new.
    pub(crate) fn put(&self, filing: Filing<'_, P>, counters: &Counters) {
        let Filing { layer, key, answer, term, refresh_at, mut place } = filing;
        if answer.stamp.is_void() {
            return;
        }
        let (slot, guard) = (Slot::new(layer, key.hash), self.slots.guard());
        let family = <P::Key as KeyOf<P::Probe>>::family(&key.key);
        let family = family.map(|url| Family::new(layer, self.hasher.hash_one(url)));
        let old = self.slots.get(slot, &guard);
        if let Some(old) = old {
            let (theirs, ours) = (old.stamp.seq(), answer.stamp.seq());
            if !old.stamp.is_void() && (theirs > ours || theirs == ours && place != Place::Pinned) {
                return;
            }
            if let (Place::Nursery, won @ (Place::Main | Place::Pinned)) = (place, old.place.get())
            {
                place = won;
            }
        }
        let first = family.and_then(|_| answer.stamp.resource.first_variant.claim(slot));
        // A key that is loaded again needs room too, if others came since its invalidation.
        if let Some((family, first)) = family.zip(first)
            && old.is_none_or(|old| !old.stamp.is_current())
        {
            let siblings = self.siblings(slot, family, first, &guard);
            let newest = siblings.last().and_then(|&slot| self.slots.get(slot, &guard));
            if let (None, Some(newest)) = (old, newest) {
                let blame = |header: &str| counters.blame_split(header);
                <P::Key as KeyOf<P::Probe>>::differences(&newest.key, &key.key, blame);
            }
            self.make_room_among(&siblings, &guard);
        }
        let listing =
            if first.is_none_or(|it| it == slot) { Listing::First } else { Listing::InTable };
        let entry =
            Entry::new((key.key.clone(), family, listing), answer, (term, refresh_at), place);
        if old.is_some() {
            // A key that is loaded again has been asked for again.
            entry.count_hit(self.budgets.season());
        }
        self.budgets.insert(slot, entry, &guard);
    }

    pub(crate) fn remove_if(
        &self,
        layer: LayerId,
        key: &HashedKey<P>,
        doomed: impl Fn(&Entry<P>) -> bool,
    ) {
        let (slot, guard) = (Slot::new(layer, key.hash), self.slots.guard());
        if let Some(entry) = self.slots.get(slot, &guard).filter(|entry| doomed(entry)) {
            self.budgets.remove(slot, entry, &guard);
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.budgets.usage()
    }

    /// The slots of a URL's other variants, oldest first.
    fn siblings(&self, slot: Slot, family: Family, first: Slot, guard: &impl Guard) -> Members {
        let mut slots = self.slots.families.members(family);
        // The resource's first variant may be of another URL or layer.
        if self.slots.get(first, guard).is_some_and(|entry| entry.family == Some(family)) {
            slots.insert(0, first);
        }
        slots.retain(|member| *member != slot);
        slots
    }

    /// A flood of header values evicts its own kind: variants in use go last.
    fn make_room_among(&self, siblings: &[Slot], guard: &impl Guard) {
        let entries = || {
            let entries = siblings.iter().filter_map(|&it| Some((it, self.slots.get(it, guard)?)));
            entries.filter(|(_, entry)| !entry.place.is(Place::Pinned))
        };
        for _ in self.max_variants..=siblings.len() {
            let now = Instant::now();
            // Those that were invalidated are the oldest, after the resource's first variant.
            let void = entries().take(2).find(|(_, entry)| entry.stamp.is_void());
            let idle = || entries().find(|(_, entry)| !entry.is_in_use(now));
            let victim = void.or_else(idle).or_else(|| entries().next());
            let Some((slot, entry)) = victim else { return };
            self.budgets.remove(slot, entry, guard);
        }
    }
}
