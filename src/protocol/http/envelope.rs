//! All of a stored response but its body and the header values that are its own.

use std::{ptr, sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version,
    header::{AGE, CACHE_STATUS, CONTENT_LENGTH, TRANSFER_ENCODING},
    response::Parts,
};

use super::{
    cache_status, common, conditional,
    envelopes::{Envelopes, Pattern},
    headers::{Replayable, put, sized_for},
    key,
    own_values::{BLANK, OwnValues},
};
use crate::protocol::Note;

pub(crate) struct Envelope {
    /// Ready for a hit, but for `Age` and the blanks. The shield's `Cache-Status` comes last.
    pub(crate) head: Parts,
    /// The same headers and a [`STOPGAP`]. A clone has no room to spare, and taking one header out
    /// of it costs less than growing it. Only a shared envelope with no length or trailers has this.
    roomy: Option<Box<HeaderMap>>,
    /// Among the headers' values. `Age` is put in first, so counting to it beats looking it up.
    place_of_age: usize,
    pub(crate) trailers: Option<HeaderMap>,
    /// How old the origin said it was, in whole seconds.
    pub(crate) age: Duration,
    pub(crate) selector: Option<Box<Selector>>,
    pub(super) has_validator: bool,
}

/// Headers outside the key that `Vary` names, and what they were for the request that loaded it.
pub(crate) struct Selector {
    pub(crate) names: Vec<HeaderName>,
    pub(crate) values: Vec<u8>,
}

impl Selector {
    pub(super) fn selects(&self, caller: &HeaderMap) -> bool {
        key::has_selection(caller, &self.names, &self.values)
    }
}

/// A hint of what is going to be added to a response's headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    None,
    /// `Content-Length`, by axum's router or for a `HEAD`.
    ForLength,
}

/// The headers that [`Envelope::new`] adds.
const ADDED: usize = 2;
/// It is hop by hop, so no stored response has it.
const STOPGAP: HeaderName = TRANSFER_ENCODING;
/// A map's entry, its index, and the allocations behind a name or a value.
const PER_HEADER: usize = 200;

#[inline]
fn bare_head(status: StatusCode, version: Version) -> Parts {
    let mut head = Response::new(()).into_parts().0;
    (head.status, head.version) = (status, version);
    head
}

#[inline(always)]
fn without_stopgap(roomy: &HeaderMap) -> HeaderMap {
    let mut headers = roomy.clone();
    headers.remove(STOPGAP);
    headers
}

fn place_of_age(headers: &HeaderMap) -> usize {
    headers.iter().take_while(|&(name, _)| name != AGE).count()
}

fn names_in(fields: &Replayable<'_>) -> usize {
    fields.chunk_by(|a, b| a.0 == b.0).count()
}

/// Adds fields to `kept`, with what `stand_in` gives for each value that isn't common.
fn keep(fields: &Replayable<'_>, kept: &mut HeaderMap, stand_in: fn(&HeaderValue) -> HeaderValue) {
    for &(name, value) in fields {
        let value = common::value(value).map_or_else(|| stand_in(value), Clone::clone);
        put(kept, common::name(name).unwrap_or(name).clone(), value);
    }
}

/// As it comes, a value is a slice of a connection's read buffer.
fn detach(value: &HeaderValue) -> HeaderValue {
    let mut copy = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
    copy.set_sensitive(value.is_sensitive());
    copy
}

impl Envelope {
    /// Returns the envelope with its weight in bytes, which is nothing for one that is shared.
    pub(super) fn shared(
        line: (StatusCode, Version),
        headers: &Replayable<'_>,
        trailers: Option<&Replayable<'_>>,
        age: Duration,
        selector: Option<Box<Selector>>,
        envelopes: Option<&Envelopes>,
    ) -> (Arc<Self>, usize) {
        let new = |selector| Self::new(line, headers, trailers, age, selector);
        if age.is_zero()
            && selector.is_none()
            && let Some(envelopes) = envelopes
            && let Some(pattern) = Pattern::of(line, headers, trailers)
            && let Some(shared) = envelopes.get_or_make(pattern, || new(None).with_room())
        {
            return (shared, 0);
        }
        let envelope = new(selector);
        let weight = envelope.weight();
        (Arc::new(envelope), weight)
    }

    fn new(
        (status, version): (StatusCode, Version),
        headers: &Replayable<'_>,
        trailers: Option<&Replayable<'_>>,
        age: Duration,
        selector: Option<Box<Selector>>,
    ) -> Self {
        let mut head = bare_head(status, version);
        head.headers = sized_for(names_in(headers) + ADDED);
        put(&mut head.headers, AGE, cache_status::seconds(age));
        keep(headers, &mut head.headers, |_| BLANK);
        put(&mut head.headers, CACHE_STATUS, cache_status::HIT);
        let trailers = trailers.map(|trailers| {
            let mut kept = sized_for(names_in(trailers));
            keep(trailers, &mut kept, detach);
            kept
        });
        let has_validator = status == StatusCode::OK && conditional::has_validator(&head.headers);
        let place_of_age = place_of_age(&head.headers);
        Self { head, roomy: None, place_of_age, trailers, age, selector, has_validator }
    }

    /// Its second map isn't weighed, so this is for an envelope that is shared.
    fn with_room(mut self) -> Self {
        if self.trailers.is_none() && !self.head.headers.contains_key(CONTENT_LENGTH) {
            put(&mut self.head.headers, STOPGAP, BLANK);
            let roomy = self.roomy.insert(Box::new(self.head.headers.clone()));
            // Made as a hit makes it, so that the two have their values in one order.
            self.head.headers = without_stopgap(roomy);
            self.place_of_age = place_of_age(&self.head.headers);
        }
        self
    }

    fn weight(&self) -> usize {
        let fields = self.head.headers.iter().chain(self.trailers.iter().flatten());
        size_of::<Self>()
            + fields
                .map(|(name, value)| PER_HEADER + name.as_str().len() + value.len())
                .sum::<usize>()
            + self.selector.as_ref().map_or(0, |selector| 2 * selector.values.len())
    }

    /// The head without what the shield has to say in it.
    pub(super) fn origin_head(&self, own: &OwnValues) -> Parts {
        let (stored, mut head) = (&self.head.headers, self.bare_head());
        let our_status = stored.get_all(CACHE_STATUS).into_iter().next_back();
        head.headers = sized_for(stored.keys_len());
        for (name, value) in own.among(stored) {
            // By address: another shield's member may read the same.
            let is_our_status = our_status.is_some_and(|ours| ptr::eq(ours, value));
            let is_our_age = name == AGE && self.age.is_zero();
            if !is_our_status && !is_our_age {
                put(&mut head.headers, name.clone(), value.clone());
            }
        }
        head
    }

    /// The head with what the shield has to say in it.
    #[inline(always)]
    pub(super) fn annotated_head(
        &self,
        own: &OwnValues,
        age: Duration,
        note: Note,
        room: Room,
    ) -> Parts {
        let age = self.age.as_secs().saturating_add(age.as_secs());
        let age = cache_status::seconds(Duration::from_secs(age));
        let mut head = match (room, &self.roomy) {
            (Room::ForLength, Some(roomy)) => {
                let mut head = self.bare_head();
                head.headers = without_stopgap(roomy);
                head
            }
            _ => self.head.clone(),
        };
        if let Some(value) = head.headers.values_mut().nth(self.place_of_age) {
            *value = age;
        }
        own.fill_in(&mut head.headers);
        if !cache_status::is_plain_hit(note) {
            cache_status::reword(&mut head.headers, note);
        }
        head
    }

    #[inline]
    fn bare_head(&self) -> Parts {
        bare_head(self.head.status, self.head.version)
    }
}
