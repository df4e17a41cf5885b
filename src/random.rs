//! The one source of randomness, so that a seed makes a run repeatable.

use std::hash::{BuildHasher, RandomState};

/// A seed that outsiders can't guess: the standard library draws these keys from the OS.
pub(crate) fn secret() -> u64 {
    RandomState::new().hash_one(())
}

pub(crate) fn generator(seed: Option<u64>) -> fastrand::Rng {
    fastrand::Rng::with_seed(seed.unwrap_or_else(secret))
}
