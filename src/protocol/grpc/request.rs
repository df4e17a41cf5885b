//! A call, as the closures of a gate, a partition or a fallback see it.

use std::{borrow::Cow, fmt, time::Duration};

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, request::Parts};
use prost::Message;

use super::frame;

pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// What the closures of a gate, a partition or a fallback see of a gRPC call.
#[derive(Clone)]
pub struct Request {
    pub(super) parts: Parts,
    /// Its method's place among those that the protocol knows.
    pub(super) method: Option<usize>,
    /// The whole body, if that is one protobuf message.
    pub(super) frame: Option<Bytes>,
    /// The most that its message may be, before and after decompression.
    pub(super) limit: usize,
}

impl Request {
    /// The call's message, if it is a call to `method` and the message is an `M`.
    ///
    /// The method is asked for because protobuf would read most messages as any type.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_shield::{KnownIds, Shield, ShieldLayer};
    /// # #[derive(prost::Message)] struct GetUser { #[prost(uint64, tag = "1")] id: u64 }
    /// const GET: &str = "/users.Users/Get";
    ///
    /// let known = KnownIds::<u64>::new(1_000_000);
    /// let layer = ShieldLayer::new(&Shield::grpc([GET]), Duration::from_secs(300))
    ///     .gate(&known, |request| Some(request.message::<GetUser>(GET)?.id));
    /// ```
    pub fn message<M: Message + Default>(&self, method: &str) -> Option<M> {
        if !self.path().ends_with(method) {
            return None;
        }
        M::decode(&*self.encoded()?).ok()
    }

    /// The call's path: `/package.Service/Method`, after any prefix that a client's origin has.
    #[inline]
    pub fn path(&self) -> &str {
        self.parts.uri.path()
    }

    /// The call's metadata.
    pub fn headers(&self) -> &HeaderMap {
        &self.parts.headers
    }

    /// The request's extensions, where outer middleware leaves what it has verified.
    pub fn extensions(&self) -> &Extensions {
        &self.parts.extensions
    }

    /// The message's protobuf bytes.
    #[inline]
    pub(super) fn encoded(&self) -> Option<Cow<'_, [u8]>> {
        frame::open(self.frame.as_ref()?, self.headers(), self.limit)
    }

    /// `grpc-timeout` is up to eight digits and a unit. As in tonic, a malformed one is none.
    pub(super) fn timeout(&self) -> Option<Duration> {
        let (unit, digits) = self.headers().get(TIMEOUT)?.as_bytes().split_last()?;
        let count: u32 = str::from_utf8(digits).ok().filter(|it| it.len() <= 8)?.parse().ok()?;
        let unit = match unit {
            b'H' => Duration::from_hours(1),
            b'M' => Duration::from_mins(1),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(count)
    }
}

impl fmt::Debug for Request {
    /// Leaves out the metadata and the message, which may hold credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("path", &self.path()).finish_non_exhaustive()
    }
}
