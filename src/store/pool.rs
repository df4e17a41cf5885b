//! One memory budget. moka decides what stays; it holds only weights, not answers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::quality::FixedState;
use moka::{notification::RemovalCause, policy::EvictionPolicy, sync::Cache};

use super::key::Slot;

/// moka evicts in batches. It is made to catch up once this share of the budget has come in.
const OVERSHOOT: u64 = 32;

pub(super) struct Pool {
    weights: Cache<Slot, u32, FixedState>,
    budget: u64,
    unsettled: AtomicU64,
    crowded: AtomicBool,
}

impl Pool {
    pub(super) fn new(
        budget: u64,
        policy: EvictionPolicy,
        on_evict: impl Fn(Slot, u32) + Send + Sync + 'static,
    ) -> Self {
        let weights = Cache::builder()
            .max_capacity(budget)
            .eviction_policy(policy)
            .weigher(|_, &weight| weight)
            .eviction_listener(move |slot: std::sync::Arc<Slot>, weight, cause| {
                if cause == RemovalCause::Size {
                    on_evict(*slot, weight);
                }
            })
            // Slots are hashes under a secret seed already.
            .build_with_hasher(FixedState::default());
        Self { weights, budget, unsettled: 0.into(), crowded: false.into() }
    }

    pub(super) fn charge(&self, slot: Slot, weight: u32) {
        self.weights.insert(slot, weight);
        let unsettled = self.unsettled.fetch_add(weight.into(), Ordering::Relaxed);
        if unsettled + u64::from(weight) > self.budget / OVERSHOOT {
            self.unsettled.store(0, Ordering::Relaxed);
            self.crowded.store(self.used() > self.budget / 2, Ordering::Relaxed);
        }
    }

    pub(super) fn release(&self, slot: Slot) {
        self.weights.invalidate(&slot);
    }

    /// Tells the policy that a key was asked for. Far from the budget, it has no use for that.
    #[inline]
    pub(super) fn touch(&self, slot: Slot) {
        if self.crowded.load(Ordering::Relaxed) {
            self.weights.get(&slot);
        }
    }

    pub(super) fn used(&self) -> u64 {
        self.weights.run_pending_tasks();
        self.weights.weighted_size()
    }
}
