//! The one source of randomness, so that a seed makes a run repeatable.

use std::hash::{BuildHasher, RandomState};

/// A seed that outsiders can't guess: the standard library draws these keys from the OS.
pub(crate) fn secret() -> u64 {
    RandomState::new().hash_one(())
}

pub(crate) fn generator(seed: Option<u64>) -> fastrand::Rng {
    fastrand::Rng::with_seed(seed.unwrap_or_else(secret))
}

/// Copies of `sample` with a few bytes changed, added or taken out, to try a parser on.
#[cfg(all(test, any(feature = "binlog", feature = "grpc", feature = "redis")))]
pub(crate) fn mutants(sample: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = generator(Some(2));
    (0..50_000).map(move |_| {
        let mut mutant = sample.to_vec();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..mutant.len());
            match random.u8(..4) {
                0 => mutant[at] = random.u8(..),
                1 => mutant.insert(at, random.u8(..)),
                2 => mutant.insert(at, sample[random.usize(..sample.len())]),
                _ => drop(mutant.remove(at)),
            }
        }
        mutant
    })
}
