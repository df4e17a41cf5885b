//! Decides what a response is, and copies it if others may have it.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, Request, Response, StatusCode, Version, header, response::Parts,
};

use super::{
    Http, HttpAnswer, envelope::Selector, freshness, headers::list, key, refusal,
    several_ids::SeveralIds,
};
use crate::{
    Error, ErrorKind,
    protocol::{
        Body, Capture, Captured, Class, Limits, SharedBody, Tags, Unkept, Verdict,
        buffer::{Buffered, PATIENCE, buffer},
    },
};

fn class_of(status: StatusCode) -> Class {
    match status.as_u16() {
        200 | 203 | 204 | 300 | 301 | 308 => Class::Found,
        404 | 410 => Class::Absent,
        408 | 429 => Class::Personal,
        500..=599 => Class::Failure,
        _ => Class::Private,
    }
}

fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<std::time::Duration> {
    matches!(status.as_u16(), 429 | 503).then(|| freshness::retry_after(headers))?
}

pub(super) fn judge<B>(response: &Response<B>) -> Verdict<Http> {
    let retry_after = retry_after(response.status(), response.headers());
    Verdict { retry_after, ..Verdict::unshared(class_of(response.status())) }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
    let essence = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
}

pub(super) fn length(headers: &HeaderMap, body: &impl http_body::Body) -> Option<u64> {
    let declared =
        headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    declared.or(body.size_hint().exact())
}

/// A proxy's client undoes only the chunks. Any other coding lasts only as long as its header.
pub(super) fn has_transfer_coding(headers: &HeaderMap) -> bool {
    list(headers, header::TRANSFER_ENCODING).any(|it| !it.eq_ignore_ascii_case(b"chunked"))
}

/// What the head of a response allows.
struct Terms {
    limits: Limits,
    selector: Option<Box<Selector>>,
}

impl Http {
    pub(super) async fn capture_response<B: http_body::Body<Data = Bytes>>(
        &self,
        asked: &Request<()>,
        response: Response<B>,
        max_body: usize,
    ) -> (Response<Body<B>>, Verdict<Self>) {
        let (mut parts, body) = response.into_parts();
        let amended = self.amend.as_ref().and_then(|amend| amend(asked, &mut parts));
        let class = amended.unwrap_or_else(|| class_of(parts.status));
        freshness::fix_date(&mut parts.headers);
        let length =
            length(&parts.headers, &body).filter(|_| parts.status != StatusCode::NO_CONTENT);
        let retry_after = retry_after(parts.status, &parts.headers);

        let if_it_fits = |terms| match length {
            Some(length) if length > max_body as u64 => Err(Unkept::TooLarge),
            _ => Ok(terms),
        };
        let terms = match self.terms(asked, &parts, class).and_then(if_it_fits) {
            Ok(terms) => terms,
            Err(why) => {
                let verdict = Verdict { retry_after, ..Verdict::unkept(class, why) };
                return (Response::from_parts(parts, Body::untouched(body)), verdict);
            }
        };
        let read = buffer(body, max_body, |_| length.is_none().then_some(PATIENCE)).await;
        let failure = Error::new(ErrorKind::Origin);
        let verdict = match &read {
            Buffered::Unfinished(_, why) => Verdict::unkept(class, *why),
            Buffered::Broken(_) => Verdict::failure(failure),
            // Sent on whole, it would leave a client waiting, or run into the next response.
            Buffered::Whole { data, .. } if length.is_some_and(|it| it != data.len() as u64) => {
                return (refusal::response(&failure, None), Verdict::failure(failure));
            }
            Buffered::Whole { data, trailers } => {
                let body = (data.clone(), trailers.as_ref());
                Verdict::new(class, Captured::Answer(self.copy(&parts, body, terms)))
            }
        };
        (read.into_response(parts), Verdict { retry_after, ..verdict })
    }

    fn terms(&self, asked: &Request<()>, parts: &Parts, class: Class) -> Result<Terms, Unkept> {
        if matches!(class, Class::Private | Class::Personal) {
            return Err(Unkept::Status);
        }
        // An entry belongs to one resource, so a change to any other would leave it standing.
        if SeveralIds::of(asked.uri(), &self.naming).is_some() {
            return Err(Unkept::SeveralIds);
        }
        let limits = freshness::limits(&parts.headers)?;
        if is_event_stream(&parts.headers) || has_transfer_coding(&parts.headers) {
            return Err(Unkept::Stream);
        }
        let mut names = Vec::new();
        for member in list(&parts.headers, header::VARY).filter(|member| !member.is_empty()) {
            let name = HeaderName::from_bytes(member).ok().filter(|name| name != "*");
            let name = name.ok_or(Unkept::Vary)?;
            if self.rules.overlooks(&name) && !names.contains(&name) {
                names.push(name);
            }
        }
        let selector = (!names.is_empty())
            .then(|| Box::new(Selector { values: key::selection(asked.headers(), &names), names }));
        Ok(Terms { limits, selector })
    }

    fn copy(
        &self,
        parts: &Parts,
        body: (SharedBody, Option<&HeaderMap>),
        terms: Terms,
    ) -> Capture<Http> {
        let Terms { limits, selector } = terms;
        // A proxy may answer in its caller's version, and 1.0 would end later callers' connections.
        let line = (parts.status, parts.version.max(Version::HTTP_11));
        let (payload, weight) = HttpAnswer::new(
            line,
            &parts.headers,
            body,
            limits.age,
            selector,
            Some(&self.envelopes),
        );
        let tags = parts.extensions.get::<Tags>().cloned().unwrap_or_default().0;
        Capture { payload, weight, limits, tags }
    }
}
