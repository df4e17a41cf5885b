//! A coarse filter before the Bloom filter, which turns most missing ids away in one read.

use std::{
    hash::BuildHasher,
    iter,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::quality::FixedState;

use crate::shield::Fingerprint;

const IDS_PER_WORD: usize = 8;
const BITS_PER_ID: u32 = 4;
/// The share of missing ids that pass when it is full.
pub(super) const PASS_RATE: f64 = 0.033;

/// A Bloom filter in which all of an id's bits lie in one word. It takes one writer at a time.
pub(super) struct Sieve {
    words: Box<[AtomicU64]>,
    hasher: FixedState,
}

impl Sieve {
    pub(super) fn new(capacity: usize, seed: u64) -> Self {
        let length = capacity.div_ceil(IDS_PER_WORD).max(1);
        let words = iter::repeat_with(AtomicU64::default).take(length).collect();
        Self { words, hasher: FixedState::with_seed(seed) }
    }

    pub(super) fn insert(&self, id: Fingerprint) {
        let (word, bits) = self.place(id);
        word.store(word.load(Relaxed) | bits, Relaxed);
    }

    #[inline]
    pub(super) fn passes(&self, id: Fingerprint) -> bool {
        let (word, bits) = self.place(id);
        word.load(Relaxed) & bits == bits
    }

    pub(super) fn is_shaped_like(&self, other: &Self) -> bool {
        let shape = |sieve: &Self| (sieve.words.len(), sieve.hasher.hash_one(0));
        shape(self) == shape(other)
    }

    /// An id that both have passes all the while.
    pub(super) fn copy_from(&self, other: &Self) {
        iter::zip(&self.words, &other.words)
            .for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// The high bits of the hash pick the word, and the low ones the bits in it.
    #[inline]
    fn place(&self, id: Fingerprint) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one(id);
        let word = (u128::from(hash) * self.words.len() as u128) >> u64::BITS;
        let bits = (0..BITS_PER_ID).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63));
        (&self.words[word as usize], bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sieve_passes_its_own_ids_and_the_stated_share_of_others() {
        const IDS: u64 = 100_000;
        for (seed, step) in [(1, 1), (2, 1000), (3, 1 << 22), (4, 1 << 40)] {
            let ids = |from| (from..from + IDS).map(|id| Fingerprint(id * step));
            let sieve = Sieve::new(IDS as usize, seed);
            ids(0).for_each(|id| sieve.insert(id));
            assert!(ids(0).all(|id| sieve.passes(id)));
            let share = ids(IDS).filter(|&id| sieve.passes(id)).count() as f64 / IDS as f64;
            assert!((0.9..1.1).contains(&(share / PASS_RATE)), "{share} in steps of {step}");
        }
    }
}
