//! A captured response, prepared so that replaying it is little more than a clone.

use std::{fmt, ptr, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version, header};

use super::{
    Head, conditional,
    envelope::{Envelope, Room, Selector},
    envelopes::Envelopes,
    headers::replayable,
    hot_body,
    own_values::OwnValues,
};
use crate::protocol::{Body, Note, SharedBody};

/// A response as the shield keeps it.
#[derive(Clone)]
pub struct HttpAnswer {
    body: SharedBody,
    pub(crate) envelope: Arc<Envelope>,
    own: OwnValues,
}

impl HttpAnswer {
    /// Returns the answer with its weight in bytes. `body` must own its memory. An answer that is
    /// never stored needs no `envelopes`.
    pub(crate) fn new(
        line: (StatusCode, Version),
        headers: &HeaderMap,
        (body, trailers): (SharedBody, Option<&HeaderMap>),
        age: Duration,
        selector: Option<Box<Selector>>,
        envelopes: Option<&Envelopes>,
    ) -> (Self, usize) {
        let (kept, trailers) = (replayable(headers), trailers.map(replayable));
        let (envelope, weight) =
            Envelope::shared(line, &kept, trailers.as_ref(), age, selector, envelopes);
        let own = OwnValues::new(&envelope.head.headers, headers);
        let weight = weight + own.weight() + body.len();
        (Self { body, envelope, own }, weight)
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.envelope.head.status
    }

    /// The first value of one of the response's headers.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&HeaderValue> {
        let headers = &self.envelope.head.headers;
        let stored = headers.get(name)?;
        if !stored.is_empty() {
            return Some(stored);
        }
        let place = headers.values().position(|value| ptr::eq(value, stored))?;
        Some(self.own.among(headers).nth(place)?.1)
    }

    /// The response's whole body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The head as the origin gave it, less the headers that are never replayed.
    #[cfg(feature = "redis")]
    pub(crate) fn origin_head(&self) -> http::response::Parts {
        self.envelope.origin_head(&self.own)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        self.body.prefetch();
        self.own.prefetch();
    }

    #[inline(always)]
    pub(super) fn fits(&self, caller: &HeaderMap) -> bool {
        match &self.envelope.selector {
            Some(selector) => selector.selects(caller),
            None => true,
        }
    }

    /// The whole response, whoever asks.
    #[inline(always)]
    pub(crate) fn replay<B: http_body::Body>(
        &self,
        age: Duration,
        note: Option<Note>,
        room: Room,
    ) -> Response<Body<B>> {
        let envelope = &*self.envelope;
        let head = match note {
            Some(note) => envelope.annotated_head(&self.own, age, note, room),
            None => envelope.origin_head(&self.own),
        };
        // Last, so that its count has had time to arrive.
        let body = hot_body::clone(&self.body);
        Response::from_parts(head, Body::whole(body, envelope.trailers.clone()))
    }

    /// The response in the form that this caller asked for.
    #[inline(always)]
    pub(super) fn replay_for<B: http_body::Body>(
        &self,
        caller: Head<'_>,
        age: Duration,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let is_unmodified = self.envelope.has_validator
            && conditional::is_unmodified(caller.headers(), |name| self.header(name));
        if is_unmodified {
            return self.replay_not_modified(age, note);
        }
        if matches!(*caller.method(), Method::HEAD) {
            return self.replay_head(age, note);
        }
        self.replay(age, note, if caller.is_routed() { Room::ForLength } else { Room::None })
    }

    #[inline(never)]
    fn replay_not_modified<B: http_body::Body>(
        &self,
        age: Duration,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let mut response = self.replay(age, note, Room::None);
        conditional::make_not_modified(&mut response);
        response
    }

    #[inline(never)]
    fn replay_head<B: http_body::Body>(
        &self,
        age: Duration,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let mut response = self.replay::<B>(age, note, Room::ForLength).map(|_| Body::empty());
        if self.status() != StatusCode::NO_CONTENT {
            let length = self.body.len().into();
            let _ = response.headers_mut().try_insert(header::CONTENT_LENGTH, length);
        }
        response
    }
}

impl fmt::Debug for HttpAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpAnswer").field("status", &self.status()).finish_non_exhaustive()
    }
}
