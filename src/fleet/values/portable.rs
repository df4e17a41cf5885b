//! Keys and answers as bytes that mean the same on every node.

use std::{any::type_name, hash::Hasher, sync::Once, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use crate::{
    Class, Http, HttpAnswer, Key, Keyed, Protocol, Shareable,
    fleet::link::micros,
    protocol::{
        SharedBody,
        http::{Selector, envelopes::Envelopes},
    },
    shield::Digest,
};

/// A protocol whose answers can be kept in Redis: HTTP, gRPC, and [`Keyed`] with a key that is
/// `Serialize` and a response that is `Serialize + DeserializeOwned + PartialEq`.
///
/// Equal keys must serialize alike, and unequal ones must differ in that form or in their `Hash`.
/// A response that doesn't come back from MessagePack equal to itself, such as `Some(None)`, stays
/// out of Redis: each node loads and keeps its own.
#[diagnostic::on_unimplemented(
    message = "a shield for `{Self}` can't keep its answers in Redis",
    note = "a typed service's key must be `Serialize`, and its response `Serialize + DeserializeOwned + PartialEq`"
)]
pub trait Portable: Protocol {
    /// Gives resources names that are the same on every node, or panics if it can't.
    #[doc(hidden)]
    #[track_caller]
    fn name_portably(&mut self) {}

    #[doc(hidden)]
    fn key_bytes(key: &Self::Key) -> Option<Vec<u8>>;

    #[doc(hidden)]
    fn encode(answer: &Self::Answer) -> Option<Vec<u8>>;

    /// The answer, with its weight.
    #[doc(hidden)]
    fn decode(&self, key: &Self::Key, class: Class, bytes: &[u8]) -> Option<(Self::Answer, usize)>;
}

impl<Req: 'static, K, Res> Portable for Keyed<Req, K, Res>
where
    K: Key + Serialize,
    Res: Shareable + Serialize + DeserializeOwned + PartialEq,
{
    fn name_portably(&mut self) {
        // Keys that can't be serialized stay out of Redis, and are invalidated all together.
        self.name = |key| Digest::of_resource(&rmp_serde::to_vec_named(key).unwrap_or_default());
    }

    /// serde writes some keys alike: `None` and `Some(None)`, untagged variants, skipped fields.
    /// `Hash` tells those apart.
    fn key_bytes(key: &K) -> Option<Vec<u8>> {
        let mut transcript = Transcript(rmp_serde::to_vec_named(key).ok()?);
        key.hash(&mut transcript);
        Some(transcript.0)
    }

    fn encode(response: &Res) -> Option<Vec<u8>> {
        let survives = |bytes: &Vec<u8>| {
            rmp_serde::from_slice::<Res>(bytes).is_ok_and(|decoded| decoded == *response)
        };
        let bytes = rmp_serde::to_vec_named(response).ok().filter(survives);
        if bytes.is_none() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                let response = type_name::<Res>();
                tracing::warn!(
                    response,
                    "responses that MessagePack would alter stay out of Redis"
                );
            });
        }
        bytes
    }

    fn decode(&self, key: &K, class: Class, bytes: &[u8]) -> Option<(Res, usize)> {
        let response = rmp_serde::from_slice(bytes).ok()?;
        let weight = self.weigh(key, &response, class);
        Some((response, weight))
    }
}

/// All that a key feeds to a hasher.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        Digest::of_resource(&self.0).short()
    }
}

macro_rules! portable_as_http {
    ($protocol:ty $(, $naming:item)?) => {
        impl Portable for $protocol {
            $($naming)?

            fn key_bytes(key: &Self::Key) -> Option<Vec<u8>> {
                Some(key.to_vec())
            }

            fn encode(answer: &HttpAnswer) -> Option<Vec<u8>> {
                encode_http(answer)
            }

            fn decode(&self, _: &Self::Key, _: Class, bytes: &[u8]) -> Option<(HttpAnswer, usize)> {
                decode_http(bytes, &self.envelopes)
            }
        }
    };
}

portable_as_http!(Http);
#[cfg(feature = "grpc")]
portable_as_http!(
    crate::grpc::Grpc,
    fn name_portably(&mut self) {
        self.require_message_types();
    }
);

/// The index is part of the format.
const VERSIONS: [Version; 5] =
    [Version::HTTP_09, Version::HTTP_10, Version::HTTP_11, Version::HTTP_2, Version::HTTP_3];

/// Status, version, headers, body, trailers, the origin's `Age`, and what `Vary` selected.
type Wire<'a, B> =
    (u16, usize, Fields<'a, B>, B, Option<Fields<'a, B>>, u64, Option<(Vec<&'a str>, B)>);
type Fields<'a, B> = Vec<(&'a str, B)>;

/// serde would write a plain slice as a list of numbers.
struct Binary<'a>(&'a [u8]);

impl Serialize for Binary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

fn fields(headers: &HeaderMap) -> Fields<'_, Binary<'_>> {
    headers.iter().map(|(name, value)| (name.as_str(), Binary(value.as_bytes()))).collect()
}

fn header_map(fields: Fields<'_, &[u8]>) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        let name: HeaderName = name.parse().ok()?;
        headers.try_append(name, HeaderValue::from_bytes(value).ok()?).ok()?;
    }
    Some(headers)
}

fn encode_http(answer: &HttpAnswer) -> Option<Vec<u8>> {
    let (head, selector) = (answer.origin_head(), answer.envelope.selector.as_deref());
    let wire: Wire<'_, Binary<'_>> = (
        head.status.as_u16(),
        VERSIONS.iter().position(|&version| version == head.version)?,
        fields(&head.headers),
        Binary(answer.body()),
        answer.envelope.trailers.as_ref().map(fields),
        micros(answer.envelope.age),
        selector.map(|it| (it.names.iter().map(HeaderName::as_str).collect(), Binary(&it.values))),
    );
    rmp_serde::to_vec(&wire).ok()
}

fn decode_http(bytes: &[u8], envelopes: &Envelopes) -> Option<(HttpAnswer, usize)> {
    let wire: Wire<'_, &[u8]> = rmp_serde::from_slice(bytes).ok()?;
    let (status, version, headers, body, trailers, age, selector) = wire;
    let trailers = match trailers {
        Some(fields) => Some(header_map(fields)?),
        None => None,
    };
    let selector = match selector {
        Some((names, values)) => {
            let names = names.into_iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
            Some(Box::new(Selector { names, values: values.to_vec() }))
        }
        None => None,
    };
    Some(HttpAnswer::new(
        (StatusCode::from_u16(status).ok()?, *VERSIONS.get(version)?),
        &header_map(headers)?,
        (SharedBody::new(Box::<[u8]>::from(body)), trailers.as_ref()),
        Duration::from_micros(age),
        selector,
        Some(envelopes),
    ))
}
