//! The resource that a message names, however it was encoded. Calls and invalidations share this.
//!
//! Protobuf has no canonical form. Field and map order, padded varints and explicit defaults are
//! evened out from the bytes alone. Unknown fields, a field sent twice and unpacked lists take the
//! message's type, so it is decoded and encoded again once that is known. Merging too much only
//! invalidates too much: answers are keyed by the bytes as sent.

use std::sync::{Arc, OnceLock};

use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};

use super::{
    Grpc, Request,
    methods::{Mapping, Method},
};
use crate::{InvalidateError, protocol::Target, shield::Digest};

/// Messages that differ only deeper than this are one resource.
const DEPTH: usize = 16;

type Reencode = fn(&[u8]) -> Option<Vec<u8>>;

/// What is known of the type of a reading method's message.
#[derive(Clone, Default)]
pub(super) struct Naming {
    pub(super) declared: Option<Arc<Mapping>>,
    /// Failing a declaration, the type comes with the first invalidation.
    learned: Arc<OnceLock<Reencode>>,
}

impl Naming {
    fn normalise(&self, encoded: &[u8]) -> Option<Vec<u8>> {
        match &self.declared {
            Some(declared) => declared(encoded),
            None => self.learned.get()?(encoded),
        }
    }

    /// Whether learning the type may have given this call another resource. If so it needs a new
    /// key too, or it would find a copy that was filed where no invalidation looks.
    #[inline]
    pub(super) fn has_renamed(&self, request: &Request) -> bool {
        self.learned.get().is_some_and(|reencode| {
            request.encoded().is_some_and(|sent| reencode(&sent).is_some_and(|it| it != *sent))
        })
    }
}

impl Method {
    pub(super) fn resource(&self, encoded: &[u8]) -> Digest {
        let normal = self.naming.normalise(encoded);
        let content = content_of(normal.as_deref().unwrap_or(encoded), DEPTH);
        Digest::of_resource(&[self.name.as_bytes(), &content.to_le_bytes()].concat())
    }
}

impl Grpc {
    pub(super) fn resource_of(&self, request: &Request) -> Digest {
        let read = self.method_of(request).filter(|method| method.covers.is_empty());
        read.and_then(|method| Some(method.resource(&request.encoded()?)))
            .unwrap_or_else(|| Digest::of_resource(request.path().as_bytes()))
    }
}

/// A digest of bytes that may be a message. It is zero for one that holds only defaults.
fn content_of(bytes: &[u8], depth: usize) -> u128 {
    let Some(depth) = depth.checked_sub(1) else { return 0 };
    sum_of_fields(bytes, depth).unwrap_or_else(|| Digest::of_resource(bytes).0)
}

/// A sum doesn't depend on order.
fn sum_of_fields(mut rest: &[u8], depth: usize) -> Option<u128> {
    let fixed = |bytes: &[u8]| bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte));
    let mut sum = 0_u128;
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let value = match wire_type {
            WireType::Varint => decode_varint(&mut rest).ok()?.into(),
            WireType::ThirtyTwoBit => fixed(rest.split_off(..4)?),
            WireType::SixtyFourBit => fixed(rest.split_off(..8)?),
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
                content_of(rest.split_off(..length)?, depth)
            }
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        if value != 0 {
            let field = [u128::from(number).to_le_bytes(), value.to_le_bytes()];
            sum = sum.wrapping_add(Digest::of_resource(field.as_flattened()).0);
        }
    }
    Some(sum)
}

impl<M: Message + Default> Target<Grpc> for (&str, &M) {
    fn name_in(self, grpc: &Grpc) -> Result<Digest, InvalidateError> {
        let (name, message) = self;
        let bad = |expected| InvalidateError::BadTarget { target: name.to_owned(), expected };
        let place = grpc.read_named(name).ok_or_else(|| bad("a method that the shield caches"))?;
        let method = &grpc.methods[place];
        if method.naming.declared.is_none() {
            let reencode: Reencode = |encoded| Some(M::decode(encoded).ok()?.encode_to_vec());
            method.naming.learned.get_or_init(|| reencode);
        }
        let encoded = message.encode_to_vec();
        method.naming.normalise(&encoded).ok_or_else(|| bad("that method's request message"))?;
        Ok(method.resource(&encoded))
    }
}

#[cfg(test)]
mod tests {
    use super::{DEPTH, content_of};

    #[test]
    fn order_padding_and_defaults_are_evened_out_without_a_type() {
        let plain = content_of(&[0x08, 7, 0x12, 4, 0x08, 1, 0x10, 2], DEPTH);
        let same: [&[u8]; 4] = [
            &[0x12, 4, 0x08, 1, 0x10, 2, 0x08, 7],
            &[0x08, 7, 0x12, 4, 0x10, 2, 0x08, 1],
            &[0x08, 0x87, 0, 0x12, 4, 0x08, 1, 0x10, 2],
            &[0x08, 7, 0x12, 4, 0x08, 1, 0x10, 2, 0x18, 0, 0x22, 0, 0x2d, 0, 0, 0, 0],
        ];
        for encoding in same {
            assert_eq!(content_of(encoding, DEPTH), plain, "{encoding:?}");
        }
        assert_ne!(content_of(&[0x08, 7, 0x12, 4, 0x08, 2, 0x10, 1], DEPTH), plain);
    }

    #[test]
    fn random_bytes_never_panic_and_seldom_share_a_name() {
        let mut random = fastrand::Rng::with_seed(1);
        let messages = (0..10_000).map(|_| random.u128(..).to_le_bytes());
        let names: std::collections::HashSet<_> =
            messages.map(|it| content_of(&it, DEPTH)).collect();
        assert_eq!(names.len(), 10_000);
    }
}
