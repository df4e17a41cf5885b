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
pub(super) const MOST: u64 = 15;

/// A count-min sketch, as in TinyLFU. Counts that race may be lost, which costs no more than a miss.
pub(super) struct Popularity {
    /// Made by the first count.
    blocks: OnceLock<Box<[Block]>>,
    length: usize,
}

/// One cache line. A key has one of the 32 counters in each of its four rows.
#[derive(Default)]
#[repr(align(64))]
struct Block([[AtomicU64; 2]; 4]);

impl Popularity {
    pub(super) fn new(bytes: usize) -> Self {
        Self { blocks: OnceLock::new(), length: (bytes / size_of::<Block>()).max(1) }
    }

    /// Adds requests for a key, and returns how many it has had.
    pub(super) fn count(&self, slot: Slot, requests: u8) -> u8 {
        let blocks =
            self.blocks.get_or_init(|| (0..self.length).map(|_| Block::default()).collect());
        let Block(rows) = &blocks[slot.shard(blocks.len())];
        let counters: [_; 4] = array::from_fn(|row| {
            let column = (slot.0 >> (59 - 5 * row)) as usize % 32;
            let (word, shift) = (&rows[row][column / 16], column % 16 * 4);
            (word, word.load(Ordering::Relaxed), shift)
        });
        let least =
            counters.iter().map(|(_, bits, shift)| bits >> shift & MOST).fold(MOST, u64::min);
        let count = MOST.min(least + u64::from(requests));
        for (word, bits, shift) in counters {
            // A counter that is higher already owes that to other keys.
            if bits >> shift & MOST < count {
                word.store(bits & !(MOST << shift) | count << shift, Ordering::Relaxed);
            }
        }
        count as u8
    }

    /// Lets old favourites give way.
    pub(super) fn halve(&self) {
        const LOW_BITS: u64 = 0x7777_7777_7777_7777;
        let blocks = self.blocks.get().into_iter().flatten();
        for word in blocks.flat_map(|Block(rows)| rows.as_flattened()) {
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
    fn keys_that_share_a_block_never_lower_each_other() {
        let popularity = Popularity::new(0);
        let keys = || slots().zip((1..=15).cycle()).take(100);
        keys().for_each(|(slot, requests)| _ = popularity.count(slot, requests));
        assert!(keys().all(|(slot, requests)| popularity.count(slot, 0) >= requests));
    }
}
