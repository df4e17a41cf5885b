//! Remembers which keys were dropped unused, so that one that comes back is noticed.

use std::sync::{
    OnceLock,
    atomic::{AtomicU16, Ordering},
};

use super::key::Slot;

/// Keys remembered for each entry that the store holds.
const MEMORY: usize = 4;

/// A table of marks by hash, in which a newer key overwrites an older.
#[derive(Default)]
pub(super) struct Doorkeeper(OnceLock<Box<[AtomicU16]>>);

impl Doorkeeper {
    /// Whether the key was here before. The first call sizes the table, from the full store.
    pub(super) fn recognises(&self, slot: Slot, entries: impl FnOnce() -> usize) -> bool {
        let marks =
            self.0.get_or_init(|| (0..MEMORY * entries().max(1024)).map(|_| 0.into()).collect());
        let place = &marks[slot.shard(marks.len())];
        let known = place.load(Ordering::Relaxed) == slot.mark();
        place.store(slot.mark(), Ordering::Relaxed);
        known
    }
}
