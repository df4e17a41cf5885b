//! A second way to the live filter's sieve, for refusals.
//!
//! The filter can be replaced, so a reader must hold it, at the cost of two atomic exchanges. This
//! sieve is never replaced, only written over.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use super::sieve::Sieve;
use crate::shield::Fingerprint;

/// It takes one writer at a time.
#[derive(Default)]
pub(super) struct Outpost {
    /// That of the first load whose ids fitted its capacity.
    sieve: OnceLock<Arc<Sieve>>,
    /// Whether the sieve passes every id that the live filter does.
    is_on_duty: AtomicBool,
}

impl Outpost {
    #[inline]
    fn on_duty(&self) -> Option<&Sieve> {
        self.sieve.get().map(Arc::as_ref).filter(|_| self.is_on_duty.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn refuses(&self, id: Fingerprint) -> bool {
        self.on_duty().is_some_and(|sieve| !sieve.passes(id))
    }

    pub(super) fn insert(&self, id: Fingerprint) {
        if let Some(sieve) = self.on_duty() {
            sieve.insert(id);
        }
    }

    /// Shares its sieve with a filter that is about to go live, if that has just one, and one of
    /// the same shape. Otherwise it stands down.
    pub(super) fn stand_for(&self, sole_sieve: Option<&mut Arc<Sieve>>) {
        let Some(theirs) = sole_sieve else { return self.stand_down() };
        let ours = self.sieve.get_or_init(|| Arc::clone(theirs));
        if !ours.is_shaped_like(theirs) {
            return self.stand_down();
        }
        if !Arc::ptr_eq(ours, theirs) {
            ours.copy_from(theirs);
            *theirs = Arc::clone(ours);
        }
        self.is_on_duty.store(true, Ordering::Release);
    }

    pub(super) fn stand_down(&self) {
        self.is_on_duty.store(false, Ordering::Release);
    }
}
