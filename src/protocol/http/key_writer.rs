//! Writes a key as a run of fields, each with its length in front, so no value can pose as two.

use std::{cell::Cell, mem};

use http::HeaderValue;
use smallvec::SmallVec;

use crate::Bypass;

pub(super) const LENGTH: usize = size_of::<u32>();
const FIRST_BUFFER: usize = 512;

thread_local! {
    static SCRATCH: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

pub(crate) type HeaderList<'a> = SmallVec<[(&'a str, &'a HeaderValue); 12]>;

/// The room that is left in a buffer. It is passed by value, and so stays in registers. Once
/// something hasn't fitted it is empty, so a key must leave a byte to spare.
pub(crate) struct KeyWriter<'a>(&'a mut [u8]);

pub(crate) type Written<'a> = Result<KeyWriter<'a>, Bypass>;

impl<'a> KeyWriter<'a> {
    /// Builds a key in this thread's scratch buffer, and lends it to `use_key`.
    #[inline(always)]
    pub(crate) fn lend<R>(
        limit: usize,
        write: impl Fn(KeyWriter<'_>) -> Written<'_>,
        use_key: impl FnOnce(Result<&[u8], Bypass>) -> R,
    ) -> R {
        let mut buffer = SCRATCH.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = use_key(Self::fill(&mut buffer, limit, write));
        let _ = SCRATCH.try_with(|scratch| scratch.set(Some(buffer)));
        result
    }

    /// Runs `write` again if the buffer had to grow.
    #[inline(always)]
    fn fill(
        buffer: &mut Box<[u8]>,
        limit: usize,
        write: impl Fn(KeyWriter<'_>) -> Written<'_>,
    ) -> Result<&[u8], Bypass> {
        loop {
            let spare = write(KeyWriter(buffer))?.0.len();
            // With nothing to spare, the key is at least this long.
            let length = buffer.len() - spare;
            if length > limit {
                return Err(Bypass::KeyTooLarge);
            }
            if spare > 0 {
                return Ok(&buffer[..length]);
            }
            *buffer = vec![0; (2 * length).max(FIRST_BUFFER).min(limit.saturating_add(1))].into();
        }
    }

    #[inline(always)]
    fn claim(&mut self, length: usize) -> Option<&'a mut [u8]> {
        let claimed;
        (claimed, self.0) = mem::take(&mut self.0).split_at_mut_checked(length)?;
        Some(claimed)
    }

    /// Returns the copy.
    #[inline(always)]
    pub(super) fn raw(&mut self, bytes: &[u8]) -> Option<&'a mut [u8]> {
        let room = self.claim(bytes.len())?;
        room.copy_from_slice(bytes);
        Some(room)
    }

    #[inline(always)]
    pub(crate) fn field(&mut self, bytes: &[u8]) {
        self.copy_as_field(bytes);
    }

    #[inline(always)]
    pub(super) fn caseless_field(&mut self, bytes: &[u8]) {
        if let Some(copy) = self.copy_as_field(bytes)
            && may_have_capitals(bytes)
        {
            copy.make_ascii_lowercase();
        }
    }

    #[inline(always)]
    fn copy_as_field(&mut self, bytes: &[u8]) -> Option<&'a mut [u8]> {
        self.raw(&prefix(bytes.len()))?;
        self.raw(bytes)
    }

    /// One field, of whatever `write` adds.
    #[inline(always)]
    pub(crate) fn group(&mut self, write: impl FnOnce(&mut Self)) {
        let front = self.claim(LENGTH);
        let before = self.0.len();
        // A copy, so that lending it to a function doesn't force this one out of its registers.
        let mut inner = Self(mem::take(&mut self.0));
        write(&mut inner);
        *self = inner;
        if let Some(front) = front {
            front.copy_from_slice(&prefix(before - self.0.len()));
        }
    }

    /// Sorted by name, since the order of different headers means nothing.
    #[inline(always)]
    pub(crate) fn headers(&mut self, headers: &mut [(&str, &HeaderValue)]) {
        if headers.len() > 1 {
            headers.sort_by_key(|&(name, _)| (name.len(), name));
        }
        for (name, value) in headers {
            self.field(name.as_bytes());
            self.field(value.as_bytes());
        }
    }
}

#[inline(always)]
fn prefix(length: usize) -> [u8; LENGTH] {
    (length as u32).to_le_bytes()
}

/// Looks at eight bytes at a time for the bit that digits, dots and small letters have. Byte by
/// byte, a host's name would take as long as all the rest of the key.
#[inline(always)]
fn may_have_capitals(text: &[u8]) -> bool {
    const SMALL: u64 = u64::from_ne_bytes([b'a' ^ b'A'; 8]);
    let is_suspect = |chunk: &[u8; 8]| u64::from_ne_bytes(*chunk) & SMALL != SMALL;
    text.last_chunk().is_none_or(is_suspect) || text.as_chunks().0.iter().any(is_suspect)
}

pub(super) fn fields(mut key: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = key.split_first_chunk()?;
        let field;
        (field, key) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(field)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(limit: usize, write: impl Fn(&mut KeyWriter<'_>)) -> Result<Vec<u8>, Bypass> {
        KeyWriter::lend(
            limit,
            |mut key| {
                write(&mut key);
                Ok(key)
            },
            |key| key.map(<[u8]>::to_vec),
        )
    }

    #[test]
    fn a_capital_is_lowered_wherever_it_stands() {
        for length in 1..40 {
            for place in 0..length {
                let mut text = vec![b'a'; length];
                text[place] = b'A';
                let key = written(100, |key| key.caseless_field(&text)).unwrap();
                assert_eq!(key[LENGTH..], vec![b'a'; length]);
            }
        }
    }

    #[test]
    fn a_key_is_the_same_whatever_the_buffer_held_before() {
        let nested = |length: u8| {
            written(212, |key| key.group(|key| key.field(&vec![length; length.into()])))
        };
        for length in [3, 100, 0, 204, 7] {
            let prefixes = [length + 4, 0, 0, 0, length, 0, 0, 0];
            assert_eq!(nested(length), Ok([&prefixes, &vec![length; length.into()][..]].concat()));
        }
        assert_eq!(nested(205), Err(Bypass::KeyTooLarge));
    }

    #[test]
    fn the_limit_is_exact_at_every_size_of_the_buffer() {
        let sizes = [0, 1, 2].map(|doublings| FIRST_BUFFER << doublings);
        for limit in sizes.into_iter().flat_map(|size| size - 2..size + 2) {
            for is_warm in [false, true] {
                SCRATCH.set(is_warm.then(|| vec![0; 8 * FIRST_BUFFER].into()));
                let of_length = |length| {
                    written(limit, |key| key.field(&vec![7; length - LENGTH])).map(|it| it.len())
                };
                assert_eq!(of_length(limit), Ok(limit));
                assert_eq!(of_length(limit + 1), Err(Bypass::KeyTooLarge));
            }
        }
    }
}
