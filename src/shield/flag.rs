//! The flag that a resource's (or a tag's) tickets and entries share.

use std::sync::{Arc, atomic::Ordering};

use tokio::time::Instant;

use super::{Digest, ledger::Shard};
use crate::{
    store::FirstVariant,
    sync::{AtomicU64, Mutex},
};

/// A place in the order of this shield's loads and changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub(crate) u64);

/// When something began, in order and in time.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub(crate) seq: Seq,
    pub(crate) at: Instant,
}

/// Checked by every hit, so that one write to it reaches all who hold it.
///
/// A voided flag stays void: later loads get a new one.
pub struct Flag {
    /// Answers loaded up to here aren't fresh. With [`VOID`] set, it is when the flag was voided.
    floor: AtomicU64,
    /// Kept for the store, since a miss has the flag at hand.
    pub(crate) first_variant: FirstVariant,
    subject: Digest,
    home: Option<Arc<Mutex<Shard>>>,
}

/// Above every [`Seq`].
const VOID: u64 = 1 << 63;

impl Flag {
    pub(super) fn live(subject: Digest, floor: Seq, home: Arc<Mutex<Shard>>) -> Arc<Self> {
        Self::new(subject, floor.0, Some(home))
    }

    pub(super) fn born_void(subject: Digest, voided_at: Seq) -> Arc<Self> {
        Self::new(subject, VOID | voided_at.0, None)
    }

    fn new(subject: Digest, floor: u64, home: Option<Arc<Mutex<Shard>>>) -> Arc<Self> {
        let first_variant = FirstVariant::default();
        Arc::new(Self { floor: floor.into(), first_variant, subject, home })
    }

    pub(super) fn void(&self, at: Seq) {
        self.floor.store(VOID | at.0, Ordering::SeqCst);
    }

    pub(super) fn expire(&self, at: Seq) {
        self.floor.fetch_max(at.0, Ordering::SeqCst);
    }

    #[inline]
    pub(crate) fn subject(&self) -> Digest {
        self.subject
    }

    /// Whether an answer loaded at `loaded` is neither void nor expired.
    #[inline]
    pub(crate) fn upholds(&self, loaded: Seq) -> bool {
        loaded.0 > self.floor.load(Ordering::SeqCst)
    }

    pub(crate) fn was_live_at(&self, seq: Seq) -> bool {
        self.voided_at().is_none_or(|at| at > seq)
    }

    pub(crate) fn is_void(&self) -> bool {
        self.voided_at().is_some()
    }

    fn voided_at(&self) -> Option<Seq> {
        self.floor.load(Ordering::SeqCst).checked_sub(VOID).map(Seq)
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        // A void flag has left its shard already, and may be dropped under the shard's lock.
        if let (Some(home), false) = (&self.home, self.is_void()) {
            home.lock().forget_if_unused(self.subject);
        }
    }
}
