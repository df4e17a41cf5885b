//! How often keys have been asked for of late, and whether that earns a place in a full store.

use std::{
    array,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::key::Slot;

/// A counter has four bits.
const MOST: u64 = 15;
/// Keys share counters, so one in a hundred of a scan's seems to have been asked for twice.
const CREDIBLE: u8 = 3;
/// The bar is a mean over about this many entries.
const BAR_MEMORY: f64 = 64.0;

/// A count-min sketch, as in TinyLFU. A key has one counter in each quarter of one word.
///
/// Counts that race may be lost, which costs no more than a miss.
pub(super) struct Popularity {
    /// Made by the first count.
    words: OnceLock<Box<[AtomicU64]>>,
    length: usize,
    bar: Mutex<Bar>,
}

/// What the last entries to be evicted were worth, as fading sums.
#[derive(Default)]
struct Bar {
    requests: f64,
    bytes: f64,
}

impl Popularity {
    pub(super) fn new(bytes: u64) -> Self {
        let length = usize::try_from(bytes).unwrap_or(usize::MAX) / size_of::<AtomicU64>();
        Self { words: OnceLock::new(), length: length.max(1), bar: Mutex::default() }
    }

    /// Adds requests for a key, and returns how many it has had.
    pub(super) fn count(&self, slot: Slot, requests: u8) -> u8 {
        let words = self.words.get_or_init(|| (0..self.length).map(|_| 0.into()).collect());
        let word = &words[slot.shard(words.len())];
        let shifts: [_; 4] = array::from_fn(|at| 16 * at + 4 * (slot.mark() >> (2 * at) & 3));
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

    /// Whether an entry is worth more for its bytes than those that it would evict, not counting
    /// the request that loaded it.
    pub(super) fn clears_the_bar(&self, requests: u8, weight: u32) -> bool {
        if requests < CREDIBLE {
            return false;
        }
        let bar = self.bar.lock();
        (f64::from(requests) - 1.0) * bar.bytes > bar.requests * f64::from(weight)
    }

    /// Moves the bar towards what this entry is worth.
    pub(super) fn set_bar_by(&self, slot: Slot, weight: u32) {
        let requests = self.count(slot, 0);
        let mut bar = self.bar.lock();
        bar.requests += f64::from(requests) - bar.requests / BAR_MEMORY;
        bar.bytes += f64::from(weight) - bar.bytes / BAR_MEMORY;
    }

    /// Lets old favourites give way.
    pub(super) fn halve(&self) {
        const LOW_BITS: u64 = 0x7777_7777_7777_7777;
        for word in self.words.get().into_iter().flatten() {
            word.store(word.load(Ordering::Relaxed) >> 1 & LOW_BITS, Ordering::Relaxed);
        }
        self.bar.lock().requests /= 2.0;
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

    #[test]
    fn the_bar_is_in_requests_for_each_byte_and_fades() {
        let popularity = Popularity::new(1 << 16);
        for slot in slots().take(10) {
            popularity.count(slot, 4);
            popularity.set_bar_by(slot, 1000);
        }
        let least = |weight| (0..=15).find(|&count| popularity.clears_the_bar(count, weight));
        assert_eq!([100, 900, 2100, 10_000].map(least), [Some(3), Some(5), Some(10), None]);
        popularity.halve();
        assert_eq!(least(2100), Some(6));
    }
}
