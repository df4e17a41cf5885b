//! The hot slots: every entry, readable without a lock or a shared write.

use std::array;

use foldhash::HashMap;
use papaya::{Guard, LocalGuard};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    Entry,
    key::{BySlot, Family, Slot},
};
use crate::protocol::Protocol;

const FAMILY_SHARDS: usize = 16;

/// The slots of one URL's header variants, oldest first.
type Members = SmallVec<[Slot; 2]>;

pub(super) struct Slots<P: Protocol> {
    entries: papaya::HashMap<Slot, Entry<P>, BySlot>,
    /// A slot is listed once for each entry that is in it or on its way in.
    families: [Mutex<HashMap<Family, Members>>; FAMILY_SHARDS],
}

impl<P: Protocol> Slots<P> {
    pub(super) fn new() -> Self {
        Self { entries: papaya::HashMap::default(), families: array::from_fn(|_| Mutex::default()) }
    }

    #[inline]
    pub(super) fn guard(&self) -> LocalGuard<'_> {
        self.entries.guard()
    }

    #[inline(always)]
    pub(super) fn get<'g>(&self, slot: Slot, guard: &'g impl Guard) -> Option<&'g Entry<P>> {
        self.entries.get(&slot, guard)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the entry that it displaced.
    pub(super) fn insert<'g>(
        &self,
        slot: Slot,
        entry: Entry<P>,
        guard: &'g impl Guard,
    ) -> Option<&'g Entry<P>> {
        if let Some(family) = entry.family {
            self.families(family).entry(family).or_default().push(slot);
        }
        self.entries.insert(slot, entry, guard).inspect(|old| self.leave_family(slot, old))
    }

    pub(super) fn remove_if<'g>(
        &self,
        slot: Slot,
        doomed: impl Fn(&Entry<P>) -> bool,
        guard: &'g impl Guard,
    ) -> Option<&'g Entry<P>> {
        let (_, old) = self.entries.remove_if(&slot, |_, entry| doomed(entry), guard).ok()??;
        self.leave_family(slot, old);
        Some(old)
    }

    pub(super) fn with_family<R>(&self, family: Family, read: impl FnOnce(&[Slot]) -> R) -> R {
        read(self.families(family).get(&family).map_or(&[], |members| members))
    }

    fn families(&self, family: Family) -> MutexGuard<'_, HashMap<Family, Members>> {
        self.families[family.shard(FAMILY_SHARDS)].lock()
    }

    fn leave_family(&self, slot: Slot, entry: &Entry<P>) {
        let Some(family) = entry.family else { return };
        let mut families = self.families(family);
        let Some(members) = families.get_mut(&family) else { return };
        if let Some(place) = members.iter().position(|&member| member == slot) {
            members.remove(place);
        }
        if members.is_empty() {
            families.remove(&family);
        }
    }
}
