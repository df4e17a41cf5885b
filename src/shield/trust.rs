//! Whether this node can vouch for what it holds. Only a fleet ever puts that in doubt.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{Moment, Seq};
use crate::Standing;

const ALWAYS: u64 = u64::MAX;
/// Doubted copies that are reloaded at a time: all at once would be an avalanche.
const RENEWALS: usize = 4;

pub(crate) struct Trust {
    zero: Instant,
    /// The end of this node's membership, in nanoseconds from `zero`.
    member_until: AtomicU64,
    /// Answers loaded up to here may have missed a change.
    doubted_through: AtomicU64,
    /// When it last came back from a lapse.
    rejoined: AtomicU64,
    strict: AtomicBool,
    renewals: Arc<Semaphore>,
}

impl Trust {
    pub(super) fn new() -> Self {
        Self {
            zero: Instant::now(),
            member_until: ALWAYS.into(),
            doubted_through: 0.into(),
            rejoined: 0.into(),
            strict: false.into(),
            renewals: Arc::new(Semaphore::new(RENEWALS)),
        }
    }

    fn nanos(&self, at: Instant) -> u64 {
        u64::try_from(at.duration_since(self.zero).as_nanos()).unwrap_or(ALWAYS)
    }

    /// The clock is read only in a fleet.
    #[inline]
    pub(crate) fn has_lapsed(&self, now: impl FnOnce() -> Instant) -> bool {
        let until = self.member_until.load(Ordering::SeqCst);
        until != ALWAYS && self.nanos(now()) >= until
    }

    #[inline]
    pub(crate) fn standing(&self, loaded: Seq, now: Instant) -> Standing {
        if self.has_lapsed(|| now) || loaded.0 <= self.doubted_through.load(Ordering::SeqCst) {
            Standing::Unconfirmed
        } else {
            Standing::Confirmed
        }
    }

    /// A load that began after the request did is as good as the request's own.
    pub(crate) fn standing_for(&self, request: Moment, load: Moment, now: Instant) -> Standing {
        if load.seq > request.seq && load.at >= request.at {
            return Standing::Confirmed;
        }
        let standing = self.standing(load.seq, now);
        // A change that returned before the request began may have been applied only since.
        let spans_a_lapse = request.seq.max(load.seq).0 < self.rejoined.load(Ordering::SeqCst);
        if spans_a_lapse { Standing::Unconfirmed } else { standing }
    }

    /// Whether an unconfirmed answer counts as a miss.
    #[inline]
    pub(crate) fn is_strict(&self) -> bool {
        self.strict.load(Ordering::Relaxed)
    }

    /// A turn to reload an unconfirmed copy. While the node has lapsed, that would confirm nothing.
    pub(crate) fn renewal(&self, now: Instant) -> Option<OwnedSemaphorePermit> {
        let renewals = (!self.has_lapsed(|| now)).then(|| Arc::clone(&self.renewals))?;
        renewals.try_acquire_owned().ok()
    }
}

#[cfg(feature = "redis")]
impl Trust {
    pub(crate) fn set_member_until(&self, end: Instant) {
        self.member_until.store(self.nanos(end), Ordering::SeqCst);
    }

    pub(crate) fn rejoin_at(&self, seq: Seq) {
        self.rejoined.store(seq.0, Ordering::SeqCst);
    }

    pub(crate) fn doubt_through(&self, seq: Seq) {
        self.doubted_through.fetch_max(seq.0, Ordering::SeqCst);
    }

    /// An answer with this place in the order is unconfirmed.
    pub(crate) fn doubted_through(&self) -> Seq {
        Seq(self.doubted_through.load(Ordering::SeqCst))
    }

    pub(crate) fn be_strict(&self) {
        self.strict.store(true, Ordering::Relaxed);
    }
}
