//! Writes a key as a run of fields, each with its length in front, so no value can pose as two.

use std::{borrow::Borrow, cell::Cell, mem};

use http::HeaderValue;
use smallvec::SmallVec;

use crate::Bypass;

pub(super) const LENGTH: usize = size_of::<u32>();
const FIRST_BUFFER: usize = 512;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

pub(crate) type HeaderList<'a> = SmallVec<(&'a str, &'a HeaderValue), 12>;

#[derive(Default)]
struct Scratch {
    buffer: Box<[u8]>,
    length: usize,
}

/// A key in this thread's scratch buffer, which it gives back when it is dropped. It is one word,
/// since a larger value would be moved in other pieces than it was written in.
pub(crate) struct ScratchKey(Option<Box<Scratch>>);

impl ScratchKey {
    /// Runs `write` again if the buffer had to grow.
    #[inline(always)]
    pub(crate) fn write(
        limit: usize,
        mut write: impl FnMut(&mut KeyWriter<'_>) -> Written,
    ) -> Written<Self> {
        let mut key = Self(SCRATCH.try_with(Cell::take).ok().flatten());
        let scratch = key.0.get_or_insert_default();
        loop {
            let room = scratch.buffer.len().min(limit);
            let mut writer = KeyWriter(&mut scratch.buffer[..room]);
            match write(&mut writer) {
                Ok(()) => {
                    scratch.length = room - writer.0.len();
                    return Ok(key);
                }
                Err(Bypass::KeyTooLarge) if room < limit => scratch.buffer = grown(room, limit),
                Err(why) => return Err(why),
            }
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |scratch| &scratch.buffer[..scratch.length])
    }
}

#[cold]
fn grown(room: usize, limit: usize) -> Box<[u8]> {
    vec![0; room.saturating_mul(2).max(FIRST_BUFFER).min(limit)].into()
}

impl Borrow<[u8]> for ScratchKey {
    #[inline(always)]
    fn borrow(&self) -> &[u8] {
        self.bytes()
    }
}

impl Drop for ScratchKey {
    #[inline(always)]
    fn drop(&mut self) {
        let _ = SCRATCH.try_with(|scratch| scratch.set(self.0.take()));
    }
}

/// The room that is left for a key.
pub(crate) struct KeyWriter<'a>(&'a mut [u8]);

pub(crate) type Written<T = ()> = Result<T, Bypass>;

// All is inlined, so that a writer stays in registers.
impl<'a> KeyWriter<'a> {
    #[inline(always)]
    fn claim(&mut self, length: usize) -> Written<&'a mut [u8]> {
        let claimed;
        (claimed, self.0) =
            mem::take(&mut self.0).split_at_mut_checked(length).ok_or(Bypass::KeyTooLarge)?;
        Ok(claimed)
    }

    /// Returns the copy.
    #[inline(always)]
    pub(super) fn raw(&mut self, bytes: &[u8]) -> Written<&'a mut [u8]> {
        let room = self.claim(bytes.len())?;
        room.copy_from_slice(bytes);
        Ok(room)
    }

    #[inline(always)]
    pub(crate) fn field(&mut self, bytes: &[u8]) -> Written {
        self.copy_as_field(bytes).map(drop)
    }

    #[inline(always)]
    pub(super) fn caseless_field(&mut self, bytes: &[u8]) -> Written {
        let copy = self.copy_as_field(bytes)?;
        if may_have_capitals(bytes) {
            copy.make_ascii_lowercase();
        }
        Ok(())
    }

    #[inline(always)]
    fn copy_as_field(&mut self, bytes: &[u8]) -> Written<&'a mut [u8]> {
        let (front, copy) = self.claim(LENGTH + bytes.len())?.split_at_mut(LENGTH);
        front.copy_from_slice(&prefix(bytes.len()));
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// One field, of whatever `write` adds.
    #[inline(always)]
    pub(crate) fn group(&mut self, write: impl FnOnce(&mut Self) -> Written) -> Written {
        let front = self.claim(LENGTH)?;
        let before = self.0.len();
        // A copy, so that lending it to a function doesn't force this one out of its registers.
        let mut inner = Self(mem::take(&mut self.0));
        write(&mut inner)?;
        *self = inner;
        front.copy_from_slice(&prefix(before - self.0.len()));
        Ok(())
    }

    /// Sorted by name, since the order of different headers means nothing.
    #[inline(always)]
    pub(crate) fn headers(&mut self, headers: &mut [(&str, &HeaderValue)]) -> Written {
        if headers.len() > 1 {
            headers.sort_by_key(|&(name, _)| (name.len(), name));
        }
        for (name, value) in headers {
            self.field(name.as_bytes())?;
            self.field(value.as_bytes())?;
        }
        Ok(())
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

    fn written(limit: usize, write: impl Fn(&mut KeyWriter<'_>) -> Written) -> Written<Vec<u8>> {
        ScratchKey::write(limit, write).map(|key| key.bytes().to_vec())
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
                let warm = || Scratch { buffer: vec![0; 8 * FIRST_BUFFER].into(), length: 0 };
                SCRATCH.set(is_warm.then(warm).map(Box::new));
                let of_length = |length| {
                    written(limit, |key| key.field(&vec![7; length - LENGTH])).map(|it| it.len())
                };
                assert_eq!(of_length(limit), Ok(limit));
                assert_eq!(of_length(limit + 1), Err(Bypass::KeyTooLarge));
            }
        }
    }
}
