//! Keeps threads that replay one hot body from all writing its reference count.

use std::{cell::RefCell, ptr};

use bytes::Bytes;
use thread_local::ThreadLocal;

const HANDLES: usize = 8;
/// One clone in this many gets a handle, so a body's chance of one is its share of the hits.
const SAMPLING: u32 = 512;
/// A handle keeps its body alive outside the budgets. Sending a larger one dwarfs the count.
const LARGEST: usize = 16 * 1024;

/// Bodies behind a second reference count, which is this thread's alone.
#[derive(Default)]
#[repr(align(128))]
struct Handles {
    bodies: [Bytes; HANDLES],
    clones: u32,
}

/// Gives the count that `Bytes` puts beside it a cache line of its own.
#[repr(align(128))]
struct Apart(Bytes);

impl AsRef<[u8]> for Apart {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// It lends a reference. A body that came out of a `thread_local!` closure would be copied twice.
static OWN: ThreadLocal<RefCell<Handles>> = ThreadLocal::new();

#[inline(always)]
pub(super) fn clone(body: &Bytes) -> Bytes {
    let mut own = OWN.get().unwrap_or_else(new_handles).try_borrow_mut();
    own.as_mut().map_or(body, |own| own.stand_in_for(body)).clone()
}

#[cold]
fn new_handles() -> &'static RefCell<Handles> {
    OWN.get_or_default()
}

impl Handles {
    #[inline(always)]
    fn stand_in_for<'a>(&'a mut self, body: &'a Bytes) -> &'a Bytes {
        let handle = &mut self.bodies[(body.as_ptr().addr() >> 4) % HANDLES];
        self.clones = self.clones.wrapping_add(1);
        // The handle keeps its memory from being reused, so the same place means the same bytes.
        let is_held = ptr::eq(&handle[..], &body[..]);
        if self.clones.is_multiple_of(SAMPLING) {
            hold(handle, body);
        }
        std::hint::select_unpredictable(is_held, &*handle, body)
    }
}

#[cold]
fn hold(handle: &mut Bytes, body: &Bytes) {
    if !ptr::eq(&handle[..], &body[..]) && (1..=LARGEST).contains(&body.len()) {
        *handle = Bytes::from_owner(Apart(body.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_body_is_soon_cloned_without_its_own_count() {
        let body = Bytes::from(b"hot".to_vec());
        (0..SAMPLING).for_each(|_| drop(clone(&body)));
        let held = clone(&body);
        new_handles().take();
        drop(body);
        // A plain clone would now be the last; one made from a handle never says so.
        assert!(!held.is_unique());
        assert_eq!(held, "hot");
    }

    #[test]
    fn bodies_that_share_a_handle_or_a_start_stay_apart() {
        let whole = Bytes::from((0..=255).collect::<Vec<u8>>());
        let bodies: Vec<_> =
            (0..255).flat_map(|at| [whole.slice(at..), whole.slice(..at)]).collect();
        for body in bodies.iter().cycle().take(100 * SAMPLING as usize) {
            assert_eq!(clone(body), body);
        }
    }

    #[test]
    fn a_large_body_is_not_kept_alive() {
        let body = Bytes::from(vec![0; LARGEST + 1]);
        (0..2 * SAMPLING).for_each(|_| drop(clone(&body)));
        assert!(body.is_unique());
    }
}
