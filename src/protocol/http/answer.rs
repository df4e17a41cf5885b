//! A captured response, prepared so that replaying it is little more than a clone.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Version,
    header::{self, AGE, CACHE_STATUS},
};

use super::{
    Head, cache_status, conditional,
    envelope::{Room, Selector, SharedEnvelope},
    headers::put,
    hot_body, key,
};
use crate::protocol::{Body, Note};

/// A response as the shield keeps it.
#[derive(Clone)]
pub struct HttpAnswer {
    pub(crate) envelope: SharedEnvelope,
    body: Bytes,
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
        let (envelope, weight) = SharedEnvelope::new(line, headers, trailers, age, selector);
        let weight = weight + body.len();
        (Self { envelope, body }, weight)
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.envelope.status
    }

    /// The first value of one of the response's headers.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&HeaderValue> {
        self.envelope.headers.get(name)
    }

    /// The response's whole body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The headers as the origin gave them, less those that are never replayed.
    pub(crate) fn origin_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::clone(&self.envelope.headers);
        if self.envelope.age.is_zero() {
            headers.remove(AGE);
        }
        if let Ok(header::Entry::Occupied(members)) = headers.try_entry(CACHE_STATUS) {
            let mut members: Vec<_> = members.remove_entry_mult().1.collect();
            members.pop();
            members.into_iter().for_each(|member| put(&mut headers, CACHE_STATUS, member));
        }
        headers
    }

    #[inline]
    pub(super) fn fits(&self, caller: Head<'_>) -> bool {
        self.envelope
            .selector
            .as_ref()
            .is_none_or(|it| key::selection(caller, &it.names) == it.values)
    }

    /// The whole response, whoever asks.
    #[inline(always)]
    pub(crate) fn replay<B: http_body::Body>(
        &self,
        age: Duration,
        note: Option<Note>,
        room: Room,
    ) -> Response<Body<B>> {
        let headers = match note {
            Some(note) => self.annotated_headers(age, note, room),
            None => self.origin_headers(),
        };
        let mut response =
            Response::new(Body::whole(hot_body::clone(&self.body), self.envelope.trailers.clone()));
        *response.status_mut() = self.envelope.status;
        *response.version_mut() = self.envelope.version;
        *response.headers_mut() = headers;
        response
    }

    #[inline(always)]
    fn annotated_headers(&self, age: Duration, note: Note, room: Room) -> HeaderMap {
        let mut headers = self.envelope.copy_headers(room);
        let age = self.envelope.age + age;
        if age.as_secs() != self.envelope.age.as_secs()
            && let Some(value) = headers.get_mut(AGE)
        {
            *value = cache_status::seconds(age);
        }
        if !cache_status::is_plain_hit(note)
            && let Ok(header::Entry::Occupied(mut members)) = headers.try_entry(CACHE_STATUS)
            && let Some(ours) = members.iter_mut().last()
        {
            *ours = cache_status::value(note);
        }
        headers
    }

    /// The response in the form that this caller asked for.
    #[inline]
    pub(super) fn replay_for<B: http_body::Body>(
        &self,
        caller: Head<'_>,
        age: Duration,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let room = if caller.is_routed() { Room::ForLength } else { Room::None };
        let mut response = self.replay(age, note, room);
        if self.envelope.has_validator
            && conditional::is_unmodified(caller.headers(), &self.envelope.headers)
        {
            conditional::make_not_modified(&mut response);
        } else if caller.method() == Method::HEAD {
            *response.body_mut() = Body::empty();
            if self.envelope.status != StatusCode::NO_CONTENT {
                let _ = response
                    .headers_mut()
                    .try_insert(header::CONTENT_LENGTH, self.body.len().into());
            }
        }
        response
    }
}

impl fmt::Debug for HttpAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpAnswer").field("status", &self.envelope.status).finish_non_exhaustive()
    }
}
