//! Entries in the order in which they came, with their weight.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::key::Slot;
use crate::shield::Seq;

/// Items of entries that have left are cleared away once they outnumber the others by this.
const LITTER: isize = 64;

/// Names an entry: its slot, and the load that it came from.
pub(super) type Item = (Slot, Seq);

/// An entry that leaves takes its weight off at once, but its item stays until it is popped.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Queue(Mutex<State>);

/// Signed, since an entry can leave just before the thread that stored it has added it.
#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    entries: isize,
    bytes: i64,
}

/// Why an item was popped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Popped {
    ForRoom,
    /// If its entry is still there, [requeue](Queue::requeue) it.
    ToTidy,
}

impl Queue {
    pub(super) fn add(&self, item: Item, weight: u32) {
        let mut state = self.0.lock();
        state.items.push_back(item);
        state.entries += 1;
        state.bytes += i64::from(weight);
    }

    pub(super) fn subtract(&self, weight: u32) {
        let mut state = self.0.lock();
        state.entries -= 1;
        state.bytes -= i64::from(weight);
    }

    pub(super) fn requeue(&self, item: Item) {
        self.0.lock().items.push_back(item);
    }

    /// The oldest item, if the queue is over `allowance` or littered.
    pub(super) fn pop(&self, allowance: u64) -> Option<(Item, Popped)> {
        let mut state = self.0.lock();
        let why = if state.bytes.max(0).unsigned_abs() > allowance {
            Popped::ForRoom
        } else if state.items.len().cast_signed() > 2 * state.entries + LITTER {
            Popped::ToTidy
        } else {
            return None;
        };
        Some((state.items.pop_front()?, why))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.lock().bytes.max(0).unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shield::LayerId;

    #[test]
    fn the_items_of_entries_that_have_left_do_not_pile_up() {
        let queue = Queue::default();
        for load in 0..1000 {
            queue.add((Slot::new(LayerId(0), 0), Seq(load)), 1);
            queue.subtract(1);
        }
        while queue.pop(u64::MAX).is_some() {}
        assert_eq!(queue.0.lock().items.len().cast_signed(), LITTER);
    }
}
