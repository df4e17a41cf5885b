//! Which budget an entry is charged to.

use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Nursery,
    /// Round the nursery once more: it hasn't earned a place in moka, but is in use.
    Reprieved,
    Main,
    Absent,
    Pinned,
    Gone,
}

/// Whoever moves an entry out of a place takes its weight off that place.
pub(super) struct AtomicPlace(AtomicU8);

impl AtomicPlace {
    const ALL: [Place; 6] =
        [Place::Nursery, Place::Reprieved, Place::Main, Place::Absent, Place::Pinned, Place::Gone];

    #[inline]
    pub(super) fn is(&self, place: Place) -> bool {
        self.0.load(Ordering::SeqCst) == place as u8
    }

    pub(super) fn get(&self) -> Place {
        Self::ALL[usize::from(self.0.load(Ordering::SeqCst)) % Self::ALL.len()]
    }

    pub(super) fn change(&self, from: Place, to: Place) -> bool {
        self.0.compare_exchange(from as u8, to as u8, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub(super) fn vacate(&self) -> Place {
        Self(self.0.swap(Place::Gone as u8, Ordering::SeqCst).into()).get()
    }
}

impl From<Place> for AtomicPlace {
    fn from(place: Place) -> Self {
        Self((place as u8).into())
    }
}
