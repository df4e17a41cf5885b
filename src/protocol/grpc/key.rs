//! The variant key: the URL, the message as sent, and all metadata that counts.

use std::sync::Arc;

use http::{HeaderName, Method};

use super::{Grpc, Request, frame};
use crate::{
    Bypass, Shield,
    protocol::http::{
        headers::{Role, role},
        key_writer::{HeaderList, KeyWriter, ScratchKey, Written},
    },
};

/// Writes a call's partition into its key.
pub(super) type Partition = dyn Fn(&Request, &mut KeyWriter<'_>) -> Written + Send + Sync;

impl Shield<Grpc> {
    /// A handle on the same store and invalidation that caches apart for each partition, such as
    /// a verified subject or a client certificate. A call with no partition bypasses.
    ///
    /// The partition stands in for the call's credentials, which are left out of the key. A hit
    /// skips whatever is inside the layer, so authorise outside it.
    #[must_use]
    pub fn partitioned<T: AsRef<[u8]>>(
        &self,
        partition: impl Fn(&Request) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let partition: Arc<Partition> = Arc::new(move |request, key| {
            key.field(partition(request).ok_or(Bypass::NoPartition)?.as_ref())
        });
        self.with_protocol(Grpc { partition: Some(partition), ..self.protocol().clone() })
    }
}

/// Where a piece of metadata goes in a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// With the message, so that callers don't use up one message's share of variants.
    Identity,
    Variant,
    Nowhere,
}

impl Grpc {
    #[inline]
    pub(super) fn place_of(&self, name: &HeaderName) -> Place {
        match role(name) {
            Role::ExchangeId | Role::HopByHop | Role::Harmless => Place::Nowhere,
            Role::Credential(_) if self.partition.is_some() => Place::Nowhere,
            Role::Credential(_) | Role::Host => Place::Identity,
            Role::Keyed | Role::ForTheCache | Role::Bypassing(_) => match name.as_str() {
                "grpc-timeout" | "grpc-previous-rpc-attempts" => Place::Nowhere,
                _ => Place::Variant,
            },
        }
    }

    pub(super) fn write_key(&self, request: &Request, limit: usize) -> Written<ScratchKey> {
        let method = self.method_of(request).filter(|_| request.parts.method == Method::POST);
        let method = method.ok_or(Bypass::Method)?;
        // No invalidation could find the answer to a message that can't be read.
        let frame = request.frame.as_ref();
        let frame = frame.filter(|it| frame::compression(it, request.headers()).is_some());
        let frame = frame.ok_or(Bypass::Body)?;

        let (mut identity, mut variant) = (HeaderList::new(), HeaderList::new());
        for (name, value) in request.headers() {
            let header = || (name.as_str(), value);
            match self.place_of(name) {
                Place::Identity => identity.push(header()),
                Place::Variant => variant.push(header()),
                Place::Nowhere => {}
            }
        }
        ScratchKey::write(limit, |key| {
            key.group(|key| {
                let uri = &request.parts.uri;
                key.field(uri.authority().map_or("", |it| it.as_str()).as_bytes())?;
                key.field(uri.path_and_query().map_or("", |it| it.as_str()).as_bytes())?;
                key.field(frame)?;
                key.field(&[
                    method.naming.has_renamed(request).into(),
                    self.partition.is_some().into(),
                ])?;
                if let Some(partition) = &self.partition {
                    partition(request, key)?;
                }
                key.headers(&mut identity)
            })?;
            key.headers(&mut variant)
        })
    }
}
