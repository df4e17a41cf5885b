//! How often keys have been asked for of late.

use std::{
    array,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use super::key::Slot;

/// A counter has four bits.
const MOST: u64 = 15;

/// A count-min sketch, as in TinyLFU. A key has one counter in each quarter of one word.
///
/// Counts that race may be lost, which costs no more than a miss.
pub(super) struct Popularity {
    /// Made by the first count.
    words: OnceLock<Box<[AtomicU64]>>,
    length: usize,
}

impl Popularity {
    pub(super) fn new(bytes: usize) -> Self {
        Self { words: OnceLock::new(), length: (bytes / size_of::<AtomicU64>()).max(1) }
    }

    /// Adds requests for a key, and returns how many it has had.
    pub(super) fn count(&self, slot: Slot, requests: u8) -> u8 {
        let words = self.words.get_or_init(|| (0..self.length).map(|_| 0.into()).collect());
        let word = &words[slot.shard(words.len())];
        let shifts: [_; 4] =
            array::from_fn(|at| 16 * at + 4 * usize::from(slot.mark() >> (2 * at) & 3));
        let before = word.load(Ordering::Relaxed);
        let counter = |shift: usize| before >> shift & MOST;
        let least = shifts.into_iter().map(counter).fold(MOST, u64::min);
        let count = MOST.min(least + u64::from(requests));
        // A counter that is higher already owes that to other keys.
        let rise: u64 = shifts.map(|at| count.saturating_sub(counter(at)) << at).iter().sum();
        if rise > 0 {
            word.store(before + rise, Ordering::Relaxed);
        }
        count as u8
    }

    /// Lets old favourites give way.
    pub(super) fn halve(&self) {
        const LOW_BITS: u64 = 0x7777_7777_7777_7777;
        for word in self.words.get().into_iter().flatten() {
            word.store(word.load(Ordering::Relaxed) >> 1 & LOW_BITS, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shield::LayerId;

    fn slots() -> impl Iterator<Item = Slot> {
        let mut random = fastrand::Rng::with_seed(1);
        std::iter::repeat_with(move || Slot::new(LayerId(0), random.u64(..)))
    }

    #[test]
    fn counts_add_up_to_fifteen_and_halve() {
        let popularity = Popularity::new(1 << 16);
        let keys = || slots().zip(0..=20);
        for (slot, requests) in keys() {
            popularity.count(slot, requests / 2);
            assert_eq!(popularity.count(slot, requests - requests / 2), requests.min(15));
        }
        popularity.halve();
        for (slot, requests) in keys() {
            assert_eq!(popularity.count(slot, 0), requests.min(15) / 2);
        }
    }

    #[test]
    fn keys_that_share_a_word_never_lower_each_other() {
        let popularity = Popularity::new(0);
        let keys = || slots().zip((1..=15).cycle()).take(100);
        keys().for_each(|(slot, requests)| _ = popularity.count(slot, requests));
        assert!(keys().all(|(slot, requests)| popularity.count(slot, 0) >= requests));
    }
}
