//! A captured response, prepared so that replaying it is little more than a clone.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version, header};

use super::{
    Head, conditional,
    envelope::{Envelope, Room, Selector},
    hot_body,
};
use crate::protocol::{Body, Note};

/// A response as the shield keeps it.
#[derive(Clone)]
// Between fields that a hit reads early, the body is in the processor's cache when it is wanted.
#[repr(C)]
pub struct HttpAnswer {
    body: Bytes,
    pub(crate) envelope: Arc<Envelope>,
}

impl HttpAnswer {
    /// Returns the answer with its weight in bytes. `body` must own its memory.
    pub(crate) fn new(
        line: (StatusCode, Version),
        headers: &HeaderMap,
        (body, trailers): (Bytes, Option<&HeaderMap>),
        age: Duration,
        selector: Option<Box<Selector>>,
    ) -> (Self, usize) {
        let (envelope, weight) = Envelope::shared(line, headers, trailers, age, selector);
        let weight = weight + body.len();
        (Self { envelope, body }, weight)
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.envelope.head.status
    }

    /// The first value of one of the response's headers.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&HeaderValue> {
        self.envelope.head.headers.get(name)
    }

    /// The response's whole body.
    pub fn body(&self) -> &[u8] {
        &self.body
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
        let body = hot_body::clone(&self.body);
        let head = match note {
            Some(note) => envelope.annotated_head(age, note, room),
            None => envelope.origin_head(),
        };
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
            && conditional::is_unmodified(caller.headers(), &self.envelope.head.headers);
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
