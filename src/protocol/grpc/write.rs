//! What a call to a writing method may have changed.

use std::sync::Arc;

use bytes::Bytes;
use http::Uri;
use tonic::body::Body as TonicBody;

use super::{
    Grpc, Request, Response,
    arrival::LARGEST_WRITE,
    frame::{self, Framing, framing},
    methods::Mapping,
    status,
};
use crate::{
    protocol::{
        Effect,
        buffer::{Buffered, buffer},
    },
    shield::Subject,
};

/// Which answers of a reading method a write changes.
#[derive(Clone)]
pub(super) enum Covers {
    ByRequest(Arc<Mapping>),
    ByResponse(Arc<Mapping>),
    All,
}

/// A write's response message, left in the response's extensions for [`Grpc::write_effects`].
#[derive(Clone)]
struct Written(Bytes);

/// A server may send its headers before it commits, so only the end of the body will do.
pub(super) async fn await_end(response: http::Response<TonicBody>, max_body: usize) -> Response {
    let (mut parts, body) = response.into_parts();
    let read = buffer(body, max_body.max(LARGEST_WRITE), |_| None).await;
    if let Buffered::Whole { data, .. } = &read
        && framing(data, usize::MAX) == Framing::One
    {
        parts.extensions.insert(Written(Bytes::clone(data)));
    }
    read.into_response(parts)
}

impl Grpc {
    pub(super) fn write_effects(
        &self,
        asked: &Request,
        response: Option<&Response>,
        effect: &mut dyn FnMut(Effect<'_, Self>),
    ) {
        if response.and_then(|it| status::code(it.headers())).is_some_and(status::is_rejection) {
            return;
        }
        let written =
            response.and_then(|it| Some((it.extensions().get::<Written>()?, it.headers())));
        for (place, covers) in self.method_of(asked).map_or(&[][..], |method| &method.covers) {
            let message = match (covers, written) {
                (Covers::ByRequest(read_of), _) => asked.encoded().and_then(|it| read_of(&it)),
                (Covers::ByResponse(read_of), Some((Written(frame), headers))) => {
                    frame::open(frame, headers, LARGEST_WRITE).and_then(|it| read_of(&it))
                }
                // Nobody has heard the new id, and an outage must not cost every stale copy.
                (Covers::ByResponse(_), None) => continue,
                (Covers::All, _) => None,
            };
            let read = &self.methods[*place];
            let Some(message) = message else {
                // A write that can't be understood may have changed anything.
                effect(Effect::Invalidate(Subject::Tag(read.tag)));
                continue;
            };
            effect(Effect::Exists(&self.read_like(asked, *place, &message)));
            effect(Effect::Invalidate(Subject::Resource(read.resource(&message))));
        }
    }

    /// A call to a reading method, with the metadata of a write.
    fn read_like(&self, write: &Request, place: usize, message: &[u8]) -> Request {
        let mut read =
            Request { method: Some(place), frame: Some(frame::of(message)), ..write.clone() };
        // Names are checked when they are listed.
        read.parts.uri = Uri::try_from(&self.methods[place].name).unwrap_or_default();
        read
    }
}
