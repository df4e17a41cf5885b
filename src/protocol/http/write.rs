//! What an unsafe request may have changed (RFC 9111 §4.4).

use http::{HeaderMap, Method, Request, StatusCode, Uri, header::LOCATION};

use super::{Head, Http, OnWrite, key, resource};
use crate::{protocol::Effect, shield::Subject};

impl Http {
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

        // After a failure nobody knows whether it committed, and an id too many does no harm.
        if method != Method::DELETE {
            for uri in [asked.uri()].into_iter().chain(&location) {
                let mut read = asked.clone();
                (*read.method_mut(), *read.uri_mut()) = (Method::GET, uri.clone());
                effect(Effect::Exists(Head::of(&read)));
            }
        }

        let has_parent = matches!(*method, Method::PUT | Method::PATCH | Method::DELETE);
        let covered = [
            Some(self.naming.resource(asked.uri())),
            has_parent.then(|| self.naming.parent(asked.uri())).flatten(),
            location.map(|uri| self.naming.resource(&uri)),
        ];
        for subject in covered.into_iter().flatten().map(Subject::Resource) {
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
        // The gate's closure sees this path, and wouldn't find an id behind dots.
        _ => resource::without_dots(uri),
    }
}
