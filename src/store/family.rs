//! The header variants of each URL, so that their number can be capped.

use std::{
    num::NonZeroU64,
    sync::atomic::{AtomicU64, Ordering},
};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::key::Slot;
use crate::shield::LayerId;

const SHARDS: usize = 16;

/// Names the header variants of one URL in one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Family(NonZeroU64);

impl Family {
    pub(super) fn new(layer: LayerId, hash: u64) -> Self {
        Self(NonZeroU64::new(Slot::new(layer, hash).0).unwrap_or(NonZeroU64::MAX))
    }
}

/// Where an entry's family can find it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    /// On its resource's flag, if it has a family at all.
    First,
    InTable,
}

/// The slot of the first variant that was stored under a resource's flag. Most resources never
/// have a second, and so cost no row in [`Families`].
#[derive(Default)]
pub(crate) struct FirstVariant(AtomicU64);

impl FirstVariant {
    /// Returns the slot that was first, unless this is the first call.
    pub(super) fn claim(&self, slot: Slot) -> Option<Slot> {
        self.0.compare_exchange(0, slot.0, Ordering::Relaxed, Ordering::Relaxed).err().map(Slot)
    }
}

/// The slots of a family, oldest first.
pub(super) type Members = SmallVec<Slot, 2>;

/// A slot is listed once for each entry that is in it or on its way in.
#[derive(Default)]
pub(super) struct Families([Mutex<HashMap<Family, Members>>; SHARDS]);

impl Families {
    pub(super) fn join(&self, family: Family, slot: Slot) {
        self.shard(family).entry(family).or_default().push(slot);
    }

    pub(super) fn leave(&self, family: Family, slot: Slot) {
        let mut shard = self.shard(family);
        let Some(members) = shard.get_mut(&family) else { return };
        if let Some(place) = members.iter().position(|&member| member == slot) {
            members.remove(place);
        }
        if members.is_empty() {
            shard.remove(&family);
        }
    }

    pub(super) fn members(&self, family: Family) -> Members {
        self.shard(family).get(&family).cloned().unwrap_or_default()
    }

    fn shard(&self, family: Family) -> MutexGuard<'_, HashMap<Family, Members>> {
        self.0[family.0.get() as usize % SHARDS].lock()
    }
}
