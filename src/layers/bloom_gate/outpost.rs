//! The live filter's sieve, where a refusal can read it without first taking hold of the filter.
//!
//! Taking hold and letting go are atomic exchanges, during which nothing else can hide the wait
//! for the sieve's word.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use super::sieve::Sieve;
use crate::shield::Fingerprint;

/// It takes one writer at a time.
#[derive(Default)]
pub(super) struct Outpost {
    /// The first load's. Later loads are copied into it, since a reader may be in it at any time.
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
        ours.copy_from(theirs);
        *theirs = Arc::clone(ours);
        self.is_on_duty.store(true, Ordering::Release);
    }

    pub(super) fn stand_down(&self) {
        self.is_on_duty.store(false, Ordering::Release);
    }
}
