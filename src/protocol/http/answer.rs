//! A captured response, prepared so that replaying it is little more than a clone.

use std::{borrow::Cow, fmt, sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version,
    header::{self, AGE, CACHE_STATUS},
};

use super::{
    Head, cache_status, conditional,
    headers::{self, put},
    key,
};
use crate::protocol::{Age, Body, Note};

/// A response as the shield keeps it.
#[derive(Clone)]
pub struct HttpAnswer {
    pub(crate) status: StatusCode,
    pub(crate) version: Version,
    /// Ready for a hit in its first second: `Age` and `Cache-Status` come last.
    headers: Cow<'static, HeaderMap>,
    pub(crate) body: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
    /// How old the origin said it was.
    pub(crate) age: Duration,
    pub(crate) selector: Option<Box<Selector>>,
    has_validator: bool,
}

/// Headers outside the key that `Vary` names, and what they were for the request that loaded it.
#[derive(Clone)]
pub(crate) struct Selector {
    pub(crate) names: Vec<HeaderName>,
    pub(crate) values: Vec<u8>,
}

/// Most handlers set a content type and no more. Their answers share one map, which saves memory
/// and stays in the processor's cache.
static USUAL_HEADERS: LazyLock<Vec<HeaderMap>> = LazyLock::new(|| {
    let typed =
        headers::COMMON_TYPES.map(|it| Some((header::CONTENT_TYPE, HeaderValue::from_static(it))));
    let mut maps: Vec<HeaderMap> =
        typed.into_iter().chain([None]).map(|it| it.into_iter().collect()).collect();
    maps.iter_mut().for_each(|headers| prepare(headers, Duration::ZERO));
    maps
});

fn prepare(headers: &mut HeaderMap, age: Duration) {
    put(headers, AGE, cache_status::seconds(age));
    put(headers, CACHE_STATUS, cache_status::HIT);
}

impl HttpAnswer {
    /// Returns the answer with its weight in bytes. `body` must own its memory.
    pub(crate) fn new(
        (status, version): (StatusCode, Version),
        headers: &HeaderMap,
        (body, trailers): (Bytes, Option<&HeaderMap>),
        age: Duration,
        selector: Option<Box<Selector>>,
    ) -> (Self, usize) {
        let (mut headers, header_weight) = headers::for_replay(headers, 2);
        prepare(&mut headers, age);
        let (headers, header_weight) = match USUAL_HEADERS.iter().find(|&usual| *usual == headers) {
            Some(usual) => (Cow::Borrowed(usual), 0),
            None => (Cow::Owned(headers), header_weight),
        };
        let (trailers, trailer_weight) = trailers.map(|it| headers::for_replay(it, 0)).unzip();
        let weight = header_weight
            + body.len()
            + trailer_weight.unwrap_or(0)
            + selector.as_ref().map_or(0, |selector| 2 * selector.values.len());
        let has_validator = status == StatusCode::OK && conditional::has_validator(&headers);
        (Self { status, version, headers, body, trailers, age, selector, has_validator }, weight)
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The first value of one of the response's headers.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&HeaderValue> {
        self.headers.get(name)
    }

    /// The response's whole body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The headers as the origin gave them, less those that are never replayed.
    pub(crate) fn origin_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::clone(&self.headers);
        if self.age.is_zero() {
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
        self.selector.as_ref().is_none_or(|it| key::selection(caller, &it.names) == it.values)
    }

    /// The whole response, whoever asks.
    #[inline]
    pub(crate) fn replay<B: http_body::Body>(
        &self,
        age: Age,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let headers = match note {
            Some(note) => self.annotated_headers(age, note),
            None => self.origin_headers(),
        };
        let mut response = Response::new(Body::whole(self.body.clone(), self.trailers.clone()));
        *response.status_mut() = self.status;
        *response.version_mut() = self.version;
        *response.headers_mut() = headers;
        response
    }

    #[inline]
    fn annotated_headers(&self, age: Age, note: Note) -> HeaderMap {
        let mut headers = HeaderMap::clone(&self.headers);
        let age = self.age + age.get();
        if age.as_secs() != self.age.as_secs()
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
        age: Age,
        note: Option<Note>,
    ) -> Response<Body<B>> {
        let mut response = self.replay(age, note);
        if self.has_validator && conditional::is_unmodified(caller.headers(), &self.headers) {
            conditional::make_not_modified(&mut response);
        } else if caller.method() == Method::HEAD {
            *response.body_mut() = Body::empty();
            if self.status != StatusCode::NO_CONTENT {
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
        f.debug_struct("HttpAnswer").field("status", &self.status).finish_non_exhaustive()
    }
}
