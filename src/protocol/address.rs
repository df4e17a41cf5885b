//! Tells the processor what a hit is about to read, so that it need not wait for memory then.

use std::ptr;

/// Only ever a hint, so a wrong one does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(usize);

impl Address {
    pub(crate) const NOWHERE: Self = Self(0);

    #[inline(always)]
    pub(crate) fn of<T: ?Sized>(value: &T) -> Self {
        Self(ptr::from_ref(value).addr())
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        // The index may be out of bounds, so any slice will do.
        let start: &[u8] = &[];
        prefetch_index::prefetch_index(start, self.0.wrapping_sub(start.as_ptr().addr()));
    }
}
