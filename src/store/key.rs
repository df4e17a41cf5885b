//! A key with its hash, and the key's size.

use std::hash::{BuildHasherDefault, Hash, Hasher};

use crate::{protocol::Protocol, shield::LayerId};

/// A key that is hashed once, with the store's secret seed.
pub(crate) struct HashedKey<P: Protocol> {
    pub(crate) key: P::Key,
    pub(crate) hash: u64,
}

impl<P: Protocol> Clone for HashedKey<P> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), hash: self.hash }
    }
}

impl<P: Protocol> PartialEq for HashedKey<P> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.key == other.key
    }
}

/// Where one layer keeps one key. Keys that collide displace each other; they never mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(pub(super) u64);

impl Slot {
    #[inline]
    pub(super) fn new(layer: LayerId, hash: u64) -> Self {
        Self(hash.wrapping_add(layer.0))
    }

    /// Bits that have little to do with [`Self::shard`].
    pub(super) fn mark(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub(super) fn shard(self, shards: usize) -> usize {
        self.0 as usize % shards
    }
}

/// Slots are hashes under a secret seed already.
pub(super) type BySlot = BuildHasherDefault<Unchanged>;

#[derive(Default)]
pub(super) struct Unchanged(u64);

impl Hasher for Unchanged {
    #[inline]
    fn write_u64(&mut self, slot: u64) {
        self.0 = slot;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// The bytes that a key feeds to a hasher, which for strings and vectors is their length.
pub(crate) fn key_size<K: Hash + ?Sized>(key: &K) -> usize {
    struct Tally(usize);

    impl Hasher for Tally {
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.len();
        }

        fn finish(&self) -> u64 {
            self.0 as u64
        }
    }

    let mut tally = Tally(0);
    key.hash(&mut tally);
    tally.0
}
