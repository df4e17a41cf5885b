//! All of a stored response but its body.

use std::{
    ptr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version,
    header::{AGE, CACHE_STATUS, CONTENT_TYPE},
    response::Parts,
};

use super::{
    cache_status, conditional,
    headers::{COMMON_TYPES, PER_HEADER, keep_for_replay, put, sized_for},
    key,
};
use crate::protocol::Note;

pub(crate) struct Envelope {
    /// Ready for a hit, but for the value of `Age`. The shield's `Cache-Status` comes last.
    pub(crate) head: Parts,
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

/// What is going to be added to a response's headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    None,
    /// axum's router adds `Content-Length`.
    ForLength,
}

/// The headers that [`Envelope::new`] adds.
const ADDED: usize = 2;
const FEW_HEADERS: usize = 4;
const USUAL_STATUSES: [StatusCode; 2] = [StatusCode::OK, StatusCode::NOT_FOUND];

/// Most handlers set a content type and no more. Their answers share an envelope, which saves
/// memory and stays in the processor's cache.
static USUAL: LazyLock<Vec<Arc<Envelope>>> = LazyLock::new(|| {
    let types = COMMON_TYPES.map(|it| Some((CONTENT_TYPE, HeaderValue::from_static(it))));
    let with_each_type = |status| {
        types.clone().into_iter().chain([None]).map(move |content_type| {
            let headers = content_type.into_iter().collect();
            Envelope::new((status, Version::default()), &headers, None, Duration::ZERO, None).0
        })
    };
    USUAL_STATUSES.into_iter().flat_map(with_each_type).map(Arc::new).collect()
});

#[inline]
fn bare_head(status: StatusCode, version: Version) -> Parts {
    let mut head = Response::new(()).into_parts().0;
    (head.status, head.version) = (status, version);
    head
}

impl Envelope {
    /// Returns the envelope with its weight in bytes, which is nothing for one of the usual ones.
    pub(super) fn shared(
        line: (StatusCode, Version),
        headers: &HeaderMap,
        trailers: Option<&HeaderMap>,
        age: Duration,
        selector: Option<Box<Selector>>,
    ) -> (Arc<Self>, usize) {
        let is_plain = trailers.is_none() && age.is_zero() && selector.is_none();
        if is_plain && let Some(usual) = USUAL.iter().find(|usual| usual.has(line, headers)) {
            return (Arc::clone(usual), 0);
        }
        let (envelope, weight) = Self::new(line, headers, trailers, age, selector);
        (Arc::new(envelope), weight)
    }

    fn new(
        (status, version): (StatusCode, Version),
        headers: &HeaderMap,
        trailers: Option<&HeaderMap>,
        age: Duration,
        selector: Option<Box<Selector>>,
    ) -> (Self, usize) {
        let mut weight = size_of::<Self>()
            + ADDED * PER_HEADER
            + selector.as_ref().map_or(0, |selector| 2 * selector.values.len());
        let mut head = bare_head(status, version);
        head.headers = sized_for(headers, ADDED);
        put(&mut head.headers, AGE, cache_status::seconds(age));
        weight += keep_for_replay(headers, &mut head.headers);
        put(&mut head.headers, CACHE_STATUS, cache_status::HIT);
        let trailers = trailers.map(|trailers| {
            let mut kept = sized_for(trailers, 0);
            weight += keep_for_replay(trailers, &mut kept);
            kept
        });
        let has_validator = status == StatusCode::OK && conditional::has_validator(&head.headers);
        let place_of_age = head.headers.iter().take_while(|&(name, _)| name != AGE).count();
        (Self { head, place_of_age, trailers, age, selector, has_validator }, weight)
    }

    /// The headers as the origin gave them, less those that are never replayed.
    pub(crate) fn origin_headers(&self) -> HeaderMap {
        let stored = &self.head.headers;
        let our_status = stored.get_all(CACHE_STATUS).into_iter().next_back();
        let mut headers = sized_for(stored, 0);
        for (name, value) in stored {
            // By address: another shield's member may read the same.
            let is_our_status = our_status.is_some_and(|ours| ptr::eq(ours, value));
            let is_our_age = name == AGE && self.age.is_zero();
            if !is_our_status && !is_our_age {
                put(&mut headers, name.clone(), value.clone());
            }
        }
        headers
    }

    pub(super) fn origin_head(&self) -> Parts {
        let mut head = self.bare_head();
        head.headers = self.origin_headers();
        head
    }

    /// The head with what the shield has to say in it.
    #[inline(always)]
    pub(super) fn annotated_head(&self, age: Duration, note: Note, room: Room) -> Parts {
        let age = self.age.as_secs().saturating_add(age.as_secs());
        let age = cache_status::seconds(Duration::from_secs(age));
        let mut head = if room == Room::None || self.head.headers.len() > FEW_HEADERS {
            self.head.clone()
        } else {
            self.rebuild_head()
        };
        if let Some(value) = head.headers.values_mut().nth(self.place_of_age) {
            *value = age;
        }
        if !cache_status::is_plain_hit(note) {
            cache_status::reword(&mut head.headers, note);
        }
        head
    }

    /// A clone has no room to spare, and growing it costs more than building a small map anew.
    fn rebuild_head(&self) -> Parts {
        let mut head = self.bare_head();
        head.headers.reserve(FEW_HEADERS + 1);
        for (name, value) in &self.head.headers {
            put(&mut head.headers, name.clone(), value.clone());
        }
        head
    }

    #[inline]
    fn bare_head(&self) -> Parts {
        bare_head(self.head.status, self.head.version)
    }

    fn has(&self, line: (StatusCode, Version), headers: &HeaderMap) -> bool {
        let is_same = |(ours, theirs): ((_, &HeaderValue), (_, &HeaderValue))| {
            ours == theirs && ours.1.is_sensitive() == theirs.1.is_sensitive()
        };
        (self.head.status, self.head.version) == line
            && self.head.headers.len() == headers.len() + ADDED
            && self.head.headers.iter().filter(|&(name, _)| name != AGE).zip(headers).all(is_same)
    }
}
