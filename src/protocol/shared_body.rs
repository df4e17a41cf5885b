//! A whole body that many responses share.

use std::{cell::Cell, ops::Deref};

use bytes::Bytes;

use super::Address;

/// It knows where its reference count lies, which a hit would otherwise have to wait for.
#[derive(Clone)]
pub(crate) struct SharedBody {
    bytes: Bytes,
    beside_count: Address,
}

thread_local! {
    static LAST_OWNER: Cell<Address> = const { Cell::new(Address::NOWHERE) };
}

/// Says where it is when it is read. `Bytes` reads it once, after putting it beside the count.
struct Owner<T>(T);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        LAST_OWNER.set(Address::of(self));
        self.0.as_ref()
    }
}

impl SharedBody {
    pub(crate) fn new(data: impl AsRef<[u8]> + Send + 'static) -> Self {
        // An owner has its count from the start, so a clone has nothing to check.
        let bytes = Bytes::from_owner(Owner(data));
        Self { bytes, beside_count: LAST_OWNER.get() }
    }

    /// Starts to fetch what a clone will write.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        self.beside_count.prefetch();
    }
}

impl Deref for SharedBody {
    type Target = Bytes;

    #[inline(always)]
    fn deref(&self) -> &Bytes {
        &self.bytes
    }
}

impl From<SharedBody> for Bytes {
    fn from(body: SharedBody) -> Self {
        body.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hint_is_where_bytes_keeps_the_owner() {
        // An array lies in its owner, so there the data gives the place away.
        let bodies = [[1; 8], [2; 8]].map(SharedBody::new);
        for body in &bodies {
            assert_eq!(body.beside_count, Address::of(&body[0]));
        }
        assert_eq!([&bodies[0][..], &bodies[1][..]], [[1; 8], [2; 8]]);
    }
}
