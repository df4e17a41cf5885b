//! The header values that are one answer's own, such as its `ETag`. Its envelope has a blank for
//! each, and so can be shared with other answers.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::Address;

pub(super) const BLANK: HeaderValue = HeaderValue::from_static("");

/// Three allocations: the list, the text, and the text's reference count.
const BOOKKEEPING: usize = 96;

/// In the order of the envelope's blanks. Whatever that is, a `HeaderMap`'s iterators all follow it,
/// and so do a clone's.
#[derive(Clone, Default)]
pub(super) struct OwnValues(Option<Arc<[HeaderValue]>>);

impl OwnValues {
    /// Copies the values, since as they come they are slices of a connection's read buffer. The
    /// copies share a reference count, so a hit waits for only one.
    pub(super) fn new(with_blanks: &HeaderMap, given: &HeaderMap) -> Self {
        if !with_blanks.values().any(HeaderValue::is_empty) {
            return Self::default();
        }
        let side_by_side = |name| with_blanks.get_all(name).into_iter().zip(given.get_all(name));
        let pairs = with_blanks.keys().flat_map(side_by_side);
        let own: Vec<_> = pairs.filter(|(kept, _)| kept.is_empty()).map(|(_, it)| it).collect();
        let text = own.iter().map(|value| value.as_bytes()).collect::<Vec<_>>().concat();
        let mut text = Bytes::from(text);
        let copy = |value: &HeaderValue| {
            let copy = HeaderValue::from_maybe_shared(text.split_to(value.len()));
            let mut copy = copy.unwrap_or_else(|_| value.clone());
            copy.set_sensitive(value.is_sensitive());
            copy
        };
        Self(Some(own.into_iter().map(copy).collect()))
    }

    pub(super) fn weight(&self) -> usize {
        let Some(values) = self.0.as_deref() else { return 0 };
        BOOKKEEPING + size_of_val(values) + values.iter().map(HeaderValue::len).sum::<usize>()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self) {
        if let Some(values) = self.0.as_deref() {
            Address::of(values).prefetch();
        }
    }

    /// Fills the blanks in a clone of the envelope's headers.
    #[inline(always)]
    pub(super) fn fill_in(&self, headers: &mut HeaderMap) {
        fn fill(headers: &mut HeaderMap, values: &[HeaderValue]) {
            for (blank, value) in headers.values_mut().filter(|it| it.is_empty()).zip(values) {
                *blank = value.clone();
            }
        }
        if let Some(values) = &self.0 {
            fill(headers, values);
        }
    }

    /// The envelope's headers as they read with their blanks filled.
    pub(super) fn among<'a>(
        &'a self,
        with_blanks: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let mut own = self.0.as_deref().unwrap_or_default().iter();
        with_blanks.iter().map(move |(name, value)| {
            (name, if value.is_empty() { own.next().unwrap_or(value) } else { value })
        })
    }
}
