//! Decides what a response is, and copies it if others may have it.

use http::{HeaderMap, HeaderName, StatusCode, header::VARY, response::Parts};
use tonic::body::Body as TonicBody;

use super::{
    Grpc, Request, Response,
    frame::{Framing, framing},
    key::Place,
    status,
};
use crate::{
    Error, ErrorKind,
    protocol::{
        Body, Capture, Captured, Class, HttpAnswer, SharedBody, Tags, Unkept, Verdict,
        buffer::{Buffered, PATIENCE, buffer},
        http::{
            freshness,
            headers::{list, put},
        },
    },
};

/// By the head alone, so a status that comes in trailers counts as `OK`.
pub(super) fn judge<B>(response: &http::Response<B>) -> Verdict<Grpc> {
    let class = match (status::code(response.headers()), response.status().as_u16()) {
        (Some(code), _) => status::class_of(code),
        (None, 200) => Class::Found,
        (None, 401 | 403) => Class::Private,
        (None, 500..) => Class::Failure,
        // A proxy speaks, so a 404 says nothing of the resource.
        (None, _) => Class::Personal,
    };
    Verdict { retry_after: status::retry_after(response.headers()), ..Verdict::unshared(class) }
}

/// A unary response may take its time over its message, but its trailers follow at once.
async fn read_unary(body: TonicBody, max_body: usize) -> Buffered<TonicBody> {
    buffer(body, max_body, |read| (framing(read, max_body) != Framing::Partial).then_some(PATIENCE))
        .await
}

fn broken() -> Verdict<Grpc> {
    Verdict::failure(Error::new(ErrorKind::Origin))
}

impl Grpc {
    pub(super) async fn capture_response(
        &self,
        asked: &Request,
        response: http::Response<TonicBody>,
        max_body: usize,
    ) -> (Response, Verdict<Self>) {
        if response.status() != StatusCode::OK {
            let verdict = match judge(&response).class {
                Class::Failure => broken(),
                class => Verdict::unkept(class, Unkept::Status),
            };
            return (response.map(Body::untouched), verdict);
        }
        let (parts, body) = response.into_parts();
        let read = read_unary(body, max_body).await;
        let verdict = match &read {
            Buffered::Unfinished(_, why) => Verdict::unkept(Class::Found, *why),
            Buffered::Broken(_) => broken(),
            Buffered::Whole { data, trailers } => {
                self.verdict(asked, &parts, data, trailers.as_ref())
            }
        };
        (read.into_response(parts), verdict)
    }

    fn verdict(
        &self,
        asked: &Request,
        parts: &Parts,
        data: &SharedBody,
        trailers: Option<&HeaderMap>,
    ) -> Verdict<Self> {
        // As for a tonic client, a status in the headers is the last word.
        let mut places = [&parts.headers].into_iter().chain(trailers);
        let Some((code, place)) = places.find_map(|it| Some((status::code(it)?, it))) else {
            return broken();
        };
        let class = status::class_of(code);
        let verdict = match self.copy(asked, class, parts, (data, trailers)) {
            Ok(capture) => Verdict::new(class, Captured::Answer(capture)),
            Err(why) => Verdict::unkept(class, why),
        };
        Verdict { retry_after: status::retry_after(place), ..verdict }
    }

    fn copy(
        &self,
        asked: &Request,
        class: Class,
        parts: &Parts,
        (data, trailers): (&SharedBody, Option<&HeaderMap>),
    ) -> Result<Capture<Self>, Unkept> {
        match class {
            Class::Private | Class::Personal => return Err(Unkept::Status),
            Class::Found if framing(data, usize::MAX) != Framing::One => {
                return Err(Unkept::Stream);
            }
            Class::Absent if !data.is_empty() => return Err(Unkept::Stream),
            Class::Found | Class::Absent | Class::Failure => {}
        }
        // Its resource is unknown if its message would not decompress within the limit.
        let method = self.method_of(asked).filter(|_| asked.encoded().is_some());
        let method = method.ok_or(Unkept::TooLarge)?;
        // To a client, headers and trailers are one set of metadata.
        let mut metadata = parts.headers.clone();
        for (name, value) in trailers.into_iter().flatten() {
            put(&mut metadata, name.clone(), value.clone());
        }
        if self.varies_outside_the_key(&metadata) {
            return Err(Unkept::Vary);
        }
        let limits = freshness::limits(&metadata)?;

        let (line, body) = ((parts.status, parts.version), (data.clone(), trailers));
        let (payload, weight) =
            HttpAnswer::new(line, &parts.headers, body, limits.age, None, Some(&self.envelopes));
        let mut tags = parts.extensions.get::<Tags>().cloned().unwrap_or_default().0;
        tags.push(method.tag);
        Ok(Capture { payload, weight, limits, tags })
    }

    fn varies_outside_the_key(&self, headers: &HeaderMap) -> bool {
        let is_keyed = |name: HeaderName| name != "*" && self.place_of(&name) != Place::Nowhere;
        let mut names = list(headers, VARY).filter(|name| !name.is_empty());
        names.any(|name| !HeaderName::from_bytes(name).is_ok_and(is_keyed))
    }
}
