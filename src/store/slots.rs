//! The hot slots: every entry, readable without a lock or a shared write.

use papaya::{Guard, LocalGuard};

use super::{
    Entry,
    family::Families,
    key::{BySlot, Slot},
};
use crate::protocol::Protocol;

pub(super) struct Slots<P: Protocol> {
    entries: papaya::HashMap<Slot, Entry<P>, BySlot>,
    pub(super) families: Families,
}

impl<P: Protocol> Slots<P> {
    pub(super) fn new() -> Self {
        Self { entries: papaya::HashMap::default(), families: Families::default() }
    }

    #[inline(always)]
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
        if let Some(family) = entry.listed_family() {
            self.families.join(family, slot);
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

    fn leave_family(&self, slot: Slot, entry: &Entry<P>) {
        if let Some(family) = entry.listed_family() {
            self.families.leave(family, slot);
        }
    }
}
