//! Fixed-size names for resources, tags and ids, the same on every node.
//!
//! A collision can only invalidate too much or admit an id too many, never mix up two answers.

use std::{fmt, hash::Hash, num::NonZeroU16};

use siphasher::sip128::{Hasher128, SipHasher13};

/// The name of a resource or a tag. Packed, since a `u128`'s alignment would pad each entry's flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(8))]
pub struct Digest(pub(crate) u128);

/// Keeps a tag apart from a resource with the same spelling. The numbers are part of the format.
#[derive(Clone, Copy)]
enum Domain {
    Resource = 1,
    Tag = 2,
    Id = 3,
}

impl Domain {
    fn hasher(self) -> SipHasher13 {
        SipHasher13::new_with_keys(self as u64, 0)
    }

    fn digest(self, bytes: &[u8]) -> Digest {
        Digest(self.hasher().hash(bytes).as_u128())
    }
}

impl Digest {
    pub(crate) fn of_resource(name: &[u8]) -> Self {
        Domain::Resource.digest(name)
    }

    pub(crate) fn of_tag(tag: &str) -> Self {
        Domain::Tag.digest(tag.as_bytes())
    }

    /// Good in this process only: `Hash` differs between compilers and platforms.
    pub(crate) fn of_local_resource<K: Hash>(key: &K) -> Self {
        let mut hasher = Domain::Resource.hasher();
        key.hash(&mut hasher);
        Self(hasher.finish128().as_u128())
    }

    #[inline]
    pub(crate) fn short(self) -> u64 {
        self.0 as u64
    }

    /// For where a false match is safe.
    pub(crate) fn brief(self) -> NonZeroU16 {
        NonZeroU16::new(self.0 as u16).unwrap_or(NonZeroU16::MAX)
    }
}

impl fmt::LowerHex for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(bits) = *self;
        fmt::LowerHex::fmt(&bits, f)
    }
}

/// An [`Id`] as the gate sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(crate) u64);

/// An id that a gate can know.
///
/// An integer is the same id in every width, and as plain decimal text. For a type of your own,
/// forward to one of these:
///
/// ```
/// use tower_shield::{Fingerprint, Id};
///
/// struct UserId(u64);
///
/// impl Id for UserId {
///     fn fingerprint(&self) -> Fingerprint {
///         self.0.fingerprint()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the gate can't use `{Self}` as an id",
    note = "use an integer, a string, bytes or a pair of these (for a UUID, `as_u128()`), or implement `tower_shield::Id`"
)]
pub trait Id {
    /// Equal ids must have equal fingerprints.
    fn fingerprint(&self) -> Fingerprint;
}

impl Id for i128 {
    #[inline]
    fn fingerprint(&self) -> Fingerprint {
        u64::try_from(*self).map_or_else(|_| self.to_le_bytes().fingerprint(), Fingerprint)
    }
}

macro_rules! widen_ids {
    ($($integer:ty),*) => {$(
        impl Id for $integer {
            #[inline]
            fn fingerprint(&self) -> Fingerprint {
                (*self as i128).fingerprint()
            }
        }
    )*};
}

widen_ids!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, isize);

impl Id for [u8] {
    fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Domain::Id.digest(self).short())
    }
}

impl Id for str {
    fn fingerprint(&self) -> Fingerprint {
        let padded = self != "0" && self.trim_start_matches('-').starts_with(['0', '+']);
        match self.parse::<i128>() {
            Ok(number) if !padded => number.fingerprint(),
            _ => self.as_bytes().fingerprint(),
        }
    }
}

impl<const N: usize> Id for [u8; N] {
    fn fingerprint(&self) -> Fingerprint {
        self.as_slice().fingerprint()
    }
}

impl Id for Vec<u8> {
    fn fingerprint(&self) -> Fingerprint {
        self.as_slice().fingerprint()
    }
}

impl Id for String {
    fn fingerprint(&self) -> Fingerprint {
        self.as_str().fingerprint()
    }
}

impl<A: Id, B: Id> Id for (A, B) {
    fn fingerprint(&self) -> Fingerprint {
        [self.0.fingerprint(), self.1.fingerprint()]
            .map(|part| part.0.to_le_bytes())
            .as_flattened()
            .fingerprint()
    }
}

impl<T: Id + ?Sized> Id for &T {
    #[inline]
    fn fingerprint(&self) -> Fingerprint {
        (**self).fingerprint()
    }
}

#[cfg(test)]
mod tests {
    use super::Id;

    #[test]
    fn an_integer_is_one_id_in_every_width_and_as_text() {
        assert_eq!(42_u8.fingerprint(), 42_i64.fingerprint());
        assert_eq!((-7_i8).fingerprint(), "-7".fingerprint());
        assert_eq!(u64::MAX.fingerprint(), "18446744073709551615".fingerprint());
        assert_ne!(u64::MAX.fingerprint(), (-1).fingerprint());
    }

    #[test]
    fn padded_text_is_an_id_of_its_own() {
        for padded in ["042", "+42"] {
            assert_ne!(padded.fingerprint(), 42.fingerprint());
        }
    }
}
