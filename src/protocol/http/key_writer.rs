//! Writes a key as a run of fields, each with its length in front, so no value can pose as two.

use std::cell::Cell;

use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::Bypass;

pub(super) const LENGTH: usize = size_of::<u32>();

thread_local! {
    static SCRATCH: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

pub(crate) type HeaderList<'a> = SmallVec<[(&'a HeaderName, &'a HeaderValue); 12]>;

/// Past the end of its buffer it only counts.
pub(crate) struct KeyWriter<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl KeyWriter<'_> {
    /// Builds a key in this thread's scratch buffer, and lends it to `use_key`.
    #[inline(always)]
    pub(crate) fn lend<R>(
        limit: usize,
        write: impl FnMut(&mut KeyWriter<'_>) -> Result<(), Bypass>,
        use_key: impl FnOnce(Result<&[u8], Bypass>) -> R,
    ) -> R {
        let mut buffer = SCRATCH.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = use_key(Self::fill(&mut buffer, limit, write));
        let _ = SCRATCH.try_with(|scratch| scratch.set(Some(buffer)));
        result
    }

    /// Runs `write` again if the buffer had to grow.
    #[inline(always)]
    pub(super) fn fill(
        buffer: &mut Box<[u8]>,
        limit: usize,
        mut write: impl FnMut(&mut KeyWriter<'_>) -> Result<(), Bypass>,
    ) -> Result<&[u8], Bypass> {
        loop {
            let mut key = KeyWriter { buffer, length: 0 };
            write(&mut key)?;
            let length = key.length;
            if length > limit {
                return Err(Bypass::KeyTooLarge);
            }
            if length <= buffer.len() {
                return Ok(&buffer[..length]);
            }
            *buffer = vec![0; length.saturating_mul(2).min(limit)].into();
        }
    }

    #[inline(always)]
    fn claim(&mut self, length: usize) -> Option<&mut [u8]> {
        let start = self.length;
        self.length += length;
        self.buffer.get_mut(start..)?.get_mut(..length)
    }

    /// Returns the room for the field's content.
    #[inline(always)]
    fn open(&mut self, length: usize) -> Option<&mut [u8]> {
        let (prefix, content) = self.claim(LENGTH + length)?.split_first_chunk_mut()?;
        *prefix = (length as u32).to_le_bytes();
        Some(content)
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        if let Some(room) = self.claim(bytes.len()) {
            room.copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    pub(crate) fn field(&mut self, bytes: &[u8]) {
        if let Some(room) = self.open(bytes.len()) {
            room.copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    pub(super) fn caseless_field(&mut self, bytes: &[u8]) {
        if let Some(room) = self.open(bytes.len()) {
            room.copy_from_slice(bytes);
            if may_have_capitals(bytes) {
                room.make_ascii_lowercase();
            }
        }
    }

    /// One field, of whatever `write` adds.
    #[inline(always)]
    pub(crate) fn group(&mut self, write: impl FnOnce(&mut Self)) -> &mut [u8] {
        let start = self.length;
        self.length += LENGTH;
        write(self);
        let length = self.length - start - LENGTH;
        self.length = start;
        self.open(length).unwrap_or_default()
    }

    /// Sorted by name, since the order of different headers means nothing.
    #[inline(always)]
    pub(crate) fn headers(&mut self, headers: &mut [(&HeaderName, &HeaderValue)]) {
        if headers.len() > 1 {
            headers.sort_by_key(|&(name, _)| (name.as_str().len(), name.as_str()));
        }
        for (name, value) in headers {
            self.field(name.as_str().as_bytes());
            self.field(value.as_bytes());
        }
    }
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
        let write = |key: &mut KeyWriter<'_>| {
            write(key);
            Ok(())
        };
        KeyWriter::lend(limit, write, |key| key.map(<[u8]>::to_vec))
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
            written(212, |key| _ = key.group(|key| key.field(&vec![length; length.into()])))
        };
        for length in [3, 100, 0, 204, 7] {
            let prefixes = [length + 4, 0, 0, 0, length, 0, 0, 0];
            assert_eq!(nested(length), Ok([&prefixes, &vec![length; length.into()][..]].concat()));
        }
        assert_eq!(nested(205), Err(Bypass::KeyTooLarge));
    }
}
