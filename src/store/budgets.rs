//! The store's budgets, which empty a slot when they evict it.

use std::sync::{Arc, atomic::Ordering};

use moka::policy::EvictionPolicy;

use super::{Budget, Entry, key::Slot, pool::Pool, slots::Slots};
use crate::{protocol::Protocol, shield::Settings};

/// The window's share of the found budget.
const WINDOW_SHARE: u64 = 32;

pub(super) struct Budgets {
    /// TinyLFU, which a scan can't flush.
    main: Pool,
    /// LRU, for what `main` turns away. Without it a newly hot key, or a large answer, would be
    /// loaded again and again until the old counts had faded.
    window: Arc<Pool>,
    absent: Pool,
    pinned: Pool,
}

/// What the store holds, in entries and in bytes for each budget.
pub(crate) struct Usage {
    pub(crate) entries: usize,
    pub(crate) found: u64,
    pub(crate) absent: u64,
    pub(crate) pinned: u64,
}

impl Budgets {
    pub(super) fn new<P: Protocol>(settings: &Settings, slots: &Arc<Slots<P>>) -> Self {
        let lru = |budget, charged_here: fn(&Entry<P>) -> bool| {
            let slots = Arc::clone(slots);
            Pool::new(budget, EvictionPolicy::lru(), move |slot, _| {
                slots.remove_if(slot, charged_here, &slots.guard());
            })
        };
        let window_budget = settings.found_budget / WINDOW_SHARE;
        let window = Arc::new(lru(window_budget, Entry::is_in_window));
        let demote = {
            let (slots, window) = (Arc::clone(slots), Arc::clone(&window));
            move |slot, weight| {
                let guard = slots.guard();
                if let Some(entry) = slots.get(slot, &guard).filter(|it| it.budget == Budget::Found)
                {
                    entry.in_window.store(true, Ordering::Relaxed);
                    window.charge(slot, weight);
                }
            }
        };
        Self {
            main: Pool::new(
                settings.found_budget - window_budget,
                EvictionPolicy::tiny_lfu(),
                demote,
            ),
            window,
            absent: lru(settings.absent_budget, |entry| entry.budget == Budget::Absent),
            pinned: lru(settings.pinned_budget, |entry| entry.budget == Budget::Pinned),
        }
    }

    #[inline]
    pub(super) fn for_new(&self, budget: Budget) -> &Pool {
        match budget {
            Budget::Found => &self.main,
            Budget::Absent => &self.absent,
            Budget::Pinned => &self.pinned,
        }
    }

    #[inline]
    pub(super) fn holding<P: Protocol>(&self, entry: &Entry<P>) -> &Pool {
        if entry.is_in_window() { &self.window } else { self.for_new(entry.budget) }
    }

    #[inline]
    pub(super) fn touch<P: Protocol>(&self, slot: Slot, entry: &Entry<P>) {
        self.for_new(entry.budget).touch(slot);
        if entry.is_in_window() {
            self.window.touch(slot);
        }
    }

    pub(super) fn usage<P: Protocol>(&self, slots: &Slots<P>) -> Usage {
        let found = self.main.used() + self.window.used();
        let (absent, pinned) = (self.absent.used(), self.pinned.used());
        Usage { entries: slots.len(), found, absent, pinned }
    }
}
