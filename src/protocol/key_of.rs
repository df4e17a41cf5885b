//! What tickets and entries need of a key.

use std::hash::Hash;

/// A key that is kept, for requests whose own keys are a borrowed `Probe`.
pub trait KeyOf<Probe: ?Sized>: Clone + Eq + Hash + Send + Sync {
    fn of(probe: &Probe) -> Self;

    fn is(&self, probe: &Probe) -> bool;

    /// The part that its header variants share, if it is one.
    fn family(&self) -> Option<&[u8]> {
        None
    }

    /// Names the headers in which two keys of one family differ.
    fn differences(&self, _other: &Self, _blame: impl FnMut(&str)) {}
}

impl<K: Clone + Eq + Hash + Send + Sync> KeyOf<K> for K {
    fn of(probe: &K) -> K {
        probe.clone()
    }

    #[inline(always)]
    fn is(&self, probe: &K) -> bool {
        self == probe
    }
}
