//! A key as tickets and entries keep it, laid out so that a hit seldom waits for it.

use std::{cell::RefCell, hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::key_writer::{LENGTH, fields};
use crate::protocol::KeyOf;

/// How many sets of headers each thread remembers.
const REMEMBERED: usize = 64;
/// The largest set that is remembered: these are outside the budgets.
const LARGEST: usize = 1024;

thread_local! {
    static RECENT: RefCell<[Option<Arc<[u8]>>; REMEMBERED]> =
        const { RefCell::new([const { None }; REMEMBERED]) };
}

/// The key of an HTTP or gRPC request.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OwnedKey {
    /// Many URLs are asked for with the same headers. They share one copy, which stays in the
    /// processor's cache.
    headers: Arc<[u8]>,
    /// The first field, which also has any identity and a gRPC call's message. A short one lies in
    /// its entry, where a hit is reading anyway.
    url: SmallVec<u8, 80>,
}

/// A `SmallVec`'s own clone rounds its room up to a power of two, and only its length is weighed.
impl Clone for OwnedKey {
    fn clone(&self) -> Self {
        Self { headers: Arc::clone(&self.headers), url: self.url[..].into() }
    }
}

impl KeyOf<[u8]> for OwnedKey {
    fn of(key: &[u8]) -> Self {
        let (url, headers) = key.split_at(fields(key).next().map_or(0, |it| LENGTH + it.len()));
        Self { headers: shared(headers), url: url.into() }
    }

    #[inline(always)]
    fn is(&self, key: &[u8]) -> bool {
        key.strip_prefix(&*self.url) == Some(&*self.headers)
    }

    fn family(&self) -> Option<&[u8]> {
        (!self.headers.is_empty()).then_some(&self.url)
    }

    fn differences(&self, other: &Self, mut blame: impl FnMut(&str)) {
        let (a, b) = (self.first_headers(), other.first_headers());
        let changed = b.iter().filter(|header| !a.contains(header));
        let gone = a.iter().filter(|(name, _)| b.iter().all(|(other, _)| other != name));
        changed.chain(gone).filter_map(|(name, _)| str::from_utf8(name).ok()).for_each(&mut blame);
    }
}

impl OwnedKey {
    /// The key as it was written.
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        [&self.url, &*self.headers].concat()
    }

    /// Comparing is quadratic, and a few names are all that a diagnosis needs.
    fn first_headers(&self) -> SmallVec<(&[u8], &[u8]), 12> {
        const COMPARED: usize = 32;
        let mut fields = fields(&self.headers);
        std::iter::from_fn(|| fields.next().zip(fields.next())).take(COMPARED).collect()
    }
}

fn shared(headers: &[u8]) -> Arc<[u8]> {
    let remember = |recent: &RefCell<[Option<Arc<[u8]>>; REMEMBERED]>| {
        let place = FixedState::default().hash_one(headers) as usize % REMEMBERED;
        let place = &mut recent.borrow_mut()[place];
        place.take_if(|known| **known != *headers);
        Arc::clone(place.get_or_insert_with(|| headers.into()))
    };
    let remembered = (headers.len() <= LARGEST).then(|| RECENT.try_with(remember).ok());
    remembered.flatten().unwrap_or_else(|| headers.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(key: &[u8]) -> OwnedKey {
        OwnedKey::of(key)
    }

    fn key(url: &[u8], headers: &[u8]) -> Vec<u8> {
        [&(url.len() as u32).to_le_bytes(), url, headers].concat()
    }

    #[test]
    fn it_is_the_key_that_it_was_made_from_and_no_other() {
        let lengths = [0, 1, 75, 76, 77, LARGEST, LARGEST + 1];
        let with_each = |url| lengths.map(|headers| key(&vec![7; url], &vec![7; headers]));
        let keys = lengths.map(with_each).concat();
        for written in &keys {
            let owned = own(written);
            assert_eq!(owned.to_vec(), *written);
            for other in &keys {
                assert_eq!(owned.is(&other[..]), other == written);
                assert_eq!(owned == own(other), other == written);
            }
        }
    }

    #[test]
    fn a_long_key_and_its_clone_have_no_room_to_spare() {
        let owned = own(&key(&[7; 4097], b""));
        for key in [owned.clone(), owned] {
            assert_eq!(key.url.capacity(), LENGTH + 4097);
        }
    }

    #[test]
    fn urls_share_the_same_headers() {
        let [a, b] = [b"/a", b"/b"].map(|url| own(&key(url, b"accept")));
        assert!(Arc::ptr_eq(&a.headers, &b.headers));
    }

    #[test]
    fn headers_that_displace_each_other_stay_apart() {
        let keys: Vec<_> = (0..10 * REMEMBERED).map(|it| key(b"/", &it.to_le_bytes())).collect();
        let owned: Vec<_> = keys.iter().map(|it| own(it)).collect();
        assert!(owned.iter().map(OwnedKey::to_vec).eq(keys));
    }

    #[test]
    fn large_headers_are_not_kept_alive() {
        let owned = own(&key(b"/", &[7; LARGEST + 1]));
        assert_eq!(Arc::strong_count(&owned.headers), 1);
    }
}
