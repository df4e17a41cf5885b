//! One stored copy.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use tokio::time::Instant;

use super::{Kept, key::Slot};
use crate::{protocol::Protocol, shield::LayerId};

/// Hits that are counted exactly. Later ones write nothing to the entry.
const COUNTED_HITS: u8 = 4;

/// The budget that an entry is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    Found,
    Absent,
    Pinned,
}

pub(crate) struct Entry<P: Protocol> {
    pub(super) layer: LayerId,
    pub(crate) key: P::Key,
    pub(crate) kept: Kept<P>,
    /// From here on a hit should start a refresh. Never after the end of the term.
    pub(crate) refresh_at: Instant,
    pub(super) budget: Budget,
    /// Names the URL, if the key is one of its header variants.
    pub(super) family: Option<Slot>,
    /// Whether it has moved from the main part of the found budget to the window.
    pub(super) in_window: AtomicBool,
    pub(super) hits: AtomicU8,
}

impl<P: Protocol> Entry<P> {
    /// Returns whether this is one of the entry's first few hits.
    #[inline]
    pub(super) fn note_hit(&self) -> bool {
        let hits = self.hits.load(Ordering::Relaxed);
        if hits < COUNTED_HITS {
            self.hits.store(hits + 1, Ordering::Relaxed);
        }
        hits < COUNTED_HITS
    }

    pub(super) fn is_in_window(&self) -> bool {
        self.in_window.load(Ordering::Relaxed)
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        self.hits.load(Ordering::Relaxed) > 0 && self.kept.is_fresh(now)
    }
}
