//! What an unsafe request may have changed (RFC 9111 §4.4).

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header::LOCATION};

use super::{Head, Http, OnWrite, capture, key, resource, several_ids::SeveralIds};
use crate::{
    ErrorKind,
    protocol::{Body, Effect, buffer::buffer},
    shield::Subject,
};

/// A body that is made as it is read must not hold up the invalidation for long.
const READ_AHEAD: usize = 64 * 1024;

/// Takes what comes of a body of unknown length by the timer's next tick. A compressed one then
/// ends here, and needs no second invalidation.
pub(super) async fn read_ahead<B: http_body::Body<Data = Bytes>>(
    response: Response<B>,
) -> Response<Body<B>> {
    let (head, body) = response.into_parts();
    if capture::length(&head.headers, &body).is_some()
        || capture::has_transfer_coding(&head.headers)
    {
        return Response::from_parts(head, Body::untouched(body));
    }
    buffer(body, READ_AHEAD, |_| Some(Duration::ZERO)).await.into_response(head)
}

impl Http {
    pub(super) fn objection_to_write(&self, uri: &Uri) -> Option<ErrorKind> {
        let several =
            SeveralIds::of(uri, &self.naming).filter(|_| self.rules.on_write != OnWrite::Ignore);
        several?.are_too_many().then_some(ErrorKind::TooManyIds)
    }

    pub(super) fn write_effects(
        &self,
        asked: &Request<()>,
        response: Option<(StatusCode, &HeaderMap)>,
        effect: &mut dyn FnMut(Effect<'_, Self>),
    ) {
        if response.is_some_and(|(status, _)| status.is_client_error()) {
            return;
        }
        let method = asked.method();
        // A form's handler sends the browser on to what it made.
        let success =
            response.filter(|(status, _)| matches!(status.as_u16(), 200..=299 | 302 | 303));
        let location = success.and_then(|(_, headers)| same_origin_location(asked, headers));

        let named = || [asked.uri()].into_iter().chain(&location);
        let singles: Vec<_> = named()
            .filter_map(|uri| SeveralIds::of(uri, &self.naming))
            .filter(|several| !several.are_too_many())
            .flat_map(|several| several.single_out())
            .collect();
        let targets = || named().chain(&singles);

        // After a failure nobody knows whether it committed, and an id too many does no harm.
        if method != Method::DELETE {
            let mut read = asked.clone();
            *read.method_mut() = Method::GET;
            for spelling in targets().flat_map(|uri| self.naming.spellings(uri)) {
                *read.uri_mut() = spelling;
                effect(Effect::Exists(Head::of(&read)));
            }
        }

        let has_parent = matches!(*method, Method::PUT | Method::PATCH | Method::DELETE);
        let parent = has_parent.then(|| self.naming.parent(asked.uri())).flatten();
        let covered = targets().map(|uri| self.naming.resource(uri)).chain(parent);
        for subject in covered.map(Subject::Resource) {
            match self.rules.on_write {
                OnWrite::Invalidate => effect(Effect::Invalidate(subject)),
                OnWrite::Expire => effect(Effect::Expire(subject)),
                OnWrite::Ignore => {}
            }
        }
    }
}

fn same_origin_location(asked: &Request<()>, response: &HeaderMap) -> Option<Uri> {
    let reference = response.get(LOCATION)?.as_bytes();
    let path = asked.uri().path();
    let uri = match reference {
        [b'/', b'/', ..] => resource::parse(&[b"http:", reference].concat()),
        [b'?', ..] => resource::parse(&[path.as_bytes(), reference].concat()),
        _ => resource::parse(reference).or_else(|| {
            resource::parse(&[path.rsplit_once('/')?.0.as_bytes(), b"/", reference].concat())
        }),
    }?;
    // Only the host is compared: a proxy in front changes the scheme and the port.
    let own = key::host(Head::of(asked)).and_then(|host| http::uri::Authority::try_from(host).ok());
    match (uri.host(), own) {
        (Some(theirs), Some(own)) if !theirs.eq_ignore_ascii_case(own.host()) => None,
        _ => Some(uri),
    }
}
