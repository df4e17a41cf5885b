//! A Bloom filter that grows, and that is read without a lock while ids are added.

use std::{
    array,
    sync::{Arc, OnceLock},
};

use bloomfilter::Bloom;
use foldhash::fast::RandomState;

use super::sieve::{PASS_RATE, Sieve};
use crate::shield::Fingerprint;

/// Fresh ids are folded into the bits, which means copying them, once there are this many...
const FOLD_AT_LEAST: usize = 1024;
/// ...and at least one for this many of the capacity.
const FOLD_RATIO: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Sizing {
    pub(super) capacity: usize,
    pub(super) false_positive_rate: f64,
    pub(super) seed: u64,
}

/// The bits. When one part is full the next has twice the room and half the false positives, so
/// the rate of the whole stays under twice the one asked for.
#[derive(Clone)]
pub(super) struct Bits {
    full: Vec<Arc<Part>>,
    filling: Part,
    sizing: Sizing,
    room: usize,
    ids: usize,
}

impl Bits {
    pub(super) fn new(sizing: Sizing) -> Result<Self, &'static str> {
        Ok(Self {
            full: Vec::new(),
            filling: Part::new(sizing)?,
            sizing,
            room: sizing.capacity,
            ids: 0,
        })
    }

    pub(super) fn set(&mut self, id: Fingerprint) {
        if !self.contains(id) {
            self.add(id);
        }
    }

    fn add(&mut self, id: Fingerprint) {
        if self.room == 0 {
            self.grow();
        }
        self.filling.insert(id);
        self.room = self.room.saturating_sub(1);
        self.ids += 1;
    }

    /// The sieve, if there is one and it has every id.
    pub(super) fn sole_sieve(&mut self) -> Option<&mut Arc<Sieve>> {
        self.filling.sieve.as_mut().filter(|_| self.full.is_empty())
    }

    fn grow(&mut self) {
        let Sizing { capacity, false_positive_rate, seed } = self.sizing;
        let false_positive_rate = (false_positive_rate / 2.0).max(f64::MIN_POSITIVE);
        let sizing = Sizing { capacity: capacity.saturating_mul(2), false_positive_rate, seed };
        // An overfull part only admits too much.
        if let Ok(next) = Part::new(sizing) {
            self.full.push(Arc::new(std::mem::replace(&mut self.filling, next)));
            (self.sizing, self.room) = (sizing, sizing.capacity);
        }
    }

    #[inline]
    fn contains(&self, id: Fingerprint) -> bool {
        self.filling.contains(id) || self.full.iter().any(|part| part.contains(id))
    }
}

/// An id must pass both filters, so the Bloom filter is smaller by what the sieve does for it.
#[derive(Clone)]
struct Part {
    sieve: Option<Arc<Sieve>>,
    bloom: Bloom<Fingerprint>,
}

impl Part {
    fn new(Sizing { capacity, false_positive_rate, seed }: Sizing) -> Result<Self, &'static str> {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_sieved = false_positive_rate < PASS_RATE / 2.0;
        let rate = if is_sieved { false_positive_rate / PASS_RATE } else { false_positive_rate };
        let keys = array::from_fn(|_| random.u8(..));
        let bloom = Bloom::new_for_fp_rate_with_seed(capacity, rate, &keys)?;
        Ok(Self { sieve: is_sieved.then(|| Sieve::new(capacity, random.u64(..)).into()), bloom })
    }

    fn insert(&mut self, id: Fingerprint) {
        if let Some(sieve) = &self.sieve {
            sieve.insert(id);
        }
        self.bloom.set(&id);
    }

    #[inline]
    fn contains(&self, id: Fingerprint) -> bool {
        self.sieve.as_ref().is_none_or(|sieve| sieve.passes(id)) && self.bloom.check(&id)
    }

    fn bytes(&self) -> usize {
        self.sieve.as_deref().map_or(0, Sieve::bytes) + self.bloom.as_slice().len()
    }
}

/// Bloom filters that no longer change, and the ids added since.
pub(super) struct Filter {
    bits: Bits,
    /// Made by the first insert, so that until then a refusal has only the bits to read.
    fresh: OnceLock<papaya::HashSet<Fingerprint, RandomState>>,
    /// What it was sized for when it was loaded.
    pub(super) capacity: usize,
}

impl Filter {
    pub(super) fn new(bits: Bits, capacity: usize) -> Self {
        Self { bits, fresh: OnceLock::new(), capacity }
    }

    #[inline]
    pub(super) fn contains(&self, id: Fingerprint) -> bool {
        self.bits.contains(id) || self.fresh.get().is_some_and(|fresh| fresh.pin().contains(&id))
    }

    /// Only one caller at a time may insert. Returns a filter to replace this one, now and then.
    pub(super) fn insert(&self, id: Fingerprint) -> Option<Self> {
        if self.bits.contains(id) {
            return None;
        }
        let fresh = self.fresh.get_or_init(Default::default).pin();
        fresh.insert(id);
        let is_due = fresh.len() >= FOLD_AT_LEAST.max(self.bits.sizing.capacity / FOLD_RATIO);
        // These are in the sieve already. Folded with later ids, they might go to the next part,
        // and leave this one's sieve with more than it has room for.
        (is_due || fresh.len() == self.bits.room).then(|| {
            let mut bits = self.bits.clone();
            fresh.iter().for_each(|&id| bits.add(id));
            Self::new(bits, self.capacity)
        })
    }

    fn fresh_ids(&self) -> usize {
        self.fresh.get().map_or(0, papaya::HashSet::len)
    }

    pub(super) fn ids(&self) -> usize {
        self.bits.ids + self.fresh_ids()
    }

    pub(super) fn bytes(&self) -> usize {
        let parts = self.bits.full.iter().map(|part| &**part).chain([&self.bits.filling]);
        parts.map(Part::bytes).sum::<usize>() + self.fresh_ids() * 4 * size_of::<Fingerprint>()
    }
}
