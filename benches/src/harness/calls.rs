//! The evidence that a benchmark measured what it claims.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

/// Counts an origin's calls. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Calls(Arc<AtomicU64>);

impl Calls {
    pub fn record(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
