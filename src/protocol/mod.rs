//! All that the layers know of requests and responses.

mod address;
mod body;
mod buffer;
mod followed;
#[cfg(feature = "grpc")]
pub mod grpc;
pub(crate) mod http;
mod key_of;
mod keyed;
mod shared_body;
mod tags;
mod verdict;

use std::{borrow::Borrow, hash::Hash, time::Duration};

use futures_util::future::BoxFuture;

pub(crate) use self::{
    address::Address,
    key_of::KeyOf,
    shared_body::SharedBody,
    verdict::{Capture, Captured, Limits, Note, Unkept, Verdict},
};
pub use self::{
    body::Body,
    http::{Head, Http, HttpAnswer, OnWrite},
    keyed::{Key, Keyed, Shareable},
    tags::Tags,
    verdict::Class,
};
use crate::{
    Bypass, Error, ErrorKind, InvalidateError,
    shield::{Digest, Epilogue, Subject},
};

/// A kind of traffic that a shield understands: [`Http`], [`Keyed`] or `Grpc`.
///
/// It is implemented only in this crate.
pub trait Protocol: Sized + Send + Sync + 'static {
    /// What a gate's closures see of a request.
    type Head<'a>: Copy;

    /// What is remembered of a request while it is at the origin. A fallback sees this.
    type Asked: Send + Sync;

    /// A captured answer. A TTL per answer is chosen from this.
    type Answer: Clone + Send + Sync;

    /// What a fallback returns.
    type Fallback;

    /// A key as a hit sees it, borrowed.
    #[doc(hidden)]
    type Probe: Hash + ?Sized;

    #[doc(hidden)]
    type Key: KeyOf<Self::Probe>;

    #[doc(hidden)]
    fn intent(&self, head: Self::Head<'_>) -> Intent;

    /// The key of a read, or the reason why it has none.
    #[doc(hidden)]
    fn key(&self, head: Self::Head<'_>, max_key: usize)
    -> Result<impl Borrow<Self::Probe>, Bypass>;

    #[doc(hidden)]
    fn remember(&self, head: Self::Head<'_>) -> Self::Asked;

    #[doc(hidden)]
    fn resource(&self, asked: &Self::Asked) -> Digest;

    /// Why a write must not reach the origin: the shield couldn't follow what it changes.
    #[doc(hidden)]
    fn objection(&self, _write: Self::Head<'_>) -> Option<ErrorKind> {
        None
    }

    #[doc(hidden)]
    fn from_fallback(fallback: Self::Fallback) -> Self::Answer;

    /// The request as a shared load shows it to the origin, if that differs.
    #[doc(hidden)]
    fn as_shared(&self, _asked: &Self::Asked) -> Option<Self::Asked> {
        None
    }

    /// Whether a fallback is plainly meant for one caller.
    #[doc(hidden)]
    fn is_personal(_fallback: &Self::Answer) -> bool {
        false
    }

    /// How long this caller is willing to wait.
    #[doc(hidden)]
    fn deadline(_asked: &Self::Asked) -> Option<Duration> {
        None
    }

    /// Whether these rules tell callers apart by something that `outer`'s keys leave out.
    #[doc(hidden)]
    fn is_finer_than(&self, _outer: &Self) -> bool {
        false
    }

    /// Starts to fetch whatever a replay will need that lies apart from the answer.
    #[doc(hidden)]
    fn prefetch(_answer: &Self::Answer) {}

    /// Whether an answer stored under this caller's key is for this caller. It is not if it
    /// turned out to depend on something that the key leaves out.
    #[doc(hidden)]
    fn fits(_answer: &Self::Answer, _caller: Caller<'_, Self>) -> bool {
        true
    }

    /// Adds to a key what an answer that doesn't fit depends on.
    #[doc(hidden)]
    fn narrow(
        _key: &Self::Key,
        _answer: &Self::Answer,
        _asked: &Self::Asked,
    ) -> Option<Box<Self::Probe>> {
        None
    }
}

/// A protocol that takes requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "a shield for `{Self}` can't take requests of type `{Req}`",
    note = "`Shield::http()` takes `http::Request<B>`, where `B` is an `http_body::Body + Send + 'static`",
    note = "`Shield::grpc(..)` takes `http::Request<tonic::body::Body>`",
    note = "`Shield::keyed(|request: &Req| ..)` takes the `Req` that its closure names"
)]
pub trait Accepts<Req>: Protocol {
    /// A request of which enough has arrived to make its key.
    #[doc(hidden)]
    type Held: Send + 'static;

    #[doc(hidden)]
    fn hold<R: Reception<Self::Held>>(&self, request: Req, max_key: usize, to: R) -> R::Output;

    #[doc(hidden)]
    fn head(held: &Self::Held) -> Self::Head<'_>;

    /// The request as it came.
    #[doc(hidden)]
    fn release(held: Self::Held) -> Req;

    /// The request for a load that others may share, without what concerns one caller.
    #[doc(hidden)]
    fn release_to_share(&self, held: Self::Held) -> Req {
        Self::release(held)
    }
}

/// A protocol that understands an inner service's `Result<Res, Err>`.
#[diagnostic::on_unimplemented(
    message = "a shield for `{Self}` can't handle a service that returns `Result<{Res}, {Err}>`",
    note = "for HTTP and gRPC the response must be `http::Response<B>`, where `B` is an `http_body::Body<Data = Bytes> + Send + 'static`",
    note = "for `Shield::keyed` the response must be `Clone` (wrap it in an `Arc`), and the error `Into<BoxError>`"
)]
pub trait Returns<Res, Err>: Protocol {
    /// The shielded service's response.
    type Response: Send + 'static;

    /// The shielded service's error.
    type Error: Send + 'static;

    /// The inner result as it came.
    #[doc(hidden)]
    fn pass(result: Result<Res, Err>) -> Output<Self, Res, Err>;

    /// Classifies a result that isn't for sharing, without reading its body.
    #[doc(hidden)]
    fn judge(&self, output: &Output<Self, Res, Err>) -> Verdict<Self>;

    /// Classifies a result and copies it if it may be shared. The caller loses nothing by it.
    #[doc(hidden)]
    fn capture(
        &self,
        asked: &Self::Asked,
        result: Result<Res, Err>,
        max_body: usize,
    ) -> impl Future<Output = (Output<Self, Res, Err>, Verdict<Self>)> + Send;

    /// Without a note, the answer is as the origin gave it: an outer layer will annotate it.
    #[doc(hidden)]
    fn replay(
        answer: &Self::Answer,
        caller: Caller<'_, Self>,
        age: Duration,
        note: Option<Note>,
    ) -> Self::Response;

    #[doc(hidden)]
    fn refuse(&self, error: Error, note: Option<Note>) -> Output<Self, Res, Err>;

    /// The gate's refusal.
    #[doc(hidden)]
    fn turn_away(&self, kind: ErrorKind, note: Option<Note>) -> Output<Self, Res, Err> {
        self.refuse(Error::new(kind), note)
    }

    /// Dates a response that a layer further in replayed without a note.
    #[doc(hidden)]
    fn add_age(_response: &mut Self::Response, _age: Duration) {}

    /// Finishes a response that came from below. `shared_for` is the request, if it was sent
    /// without what concerns one caller.
    #[doc(hidden)]
    fn annotate(_response: &mut Self::Response, _shared_for: Option<&Self::Asked>, _note: Note) {}

    /// Reads as much of a write's response as should come before its invalidation.
    #[doc(hidden)]
    fn await_write(
        &self,
        result: Result<Res, Err>,
        _max_body: usize,
    ) -> impl Future<Output = Output<Self, Res, Err>> + Send {
        std::future::ready(Self::pass(result))
    }

    /// Has an epilogue run at the end of a write's response, if the origin is still at work on it.
    #[doc(hidden)]
    fn follow_stream(_response: &mut Self::Response, _epilogue: impl FnOnce() -> Epilogue) {}

    /// What a write that reached the origin may have changed. It has no response if it failed.
    #[doc(hidden)]
    fn effects(
        &self,
        _asked: &Self::Asked,
        _response: Option<&Self::Response>,
        _effect: &mut dyn FnMut(Effect<'_, Self>),
    ) {
    }
}

pub(crate) type Output<P, Res, Err> =
    Result<<P as Returns<Res, Err>>::Response, <P as Returns<Res, Err>>::Error>;

/// Something that names a resource to a shield for `P`.
///
/// For [`Http`] it is a path or a URL; for [`Keyed`], a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` doesn't name a resource of a shield for `{P}`",
    note = "HTTP takes a path as text or a `Uri`; a keyed shield takes its key; gRPC takes `(method, &message)`"
)]
pub trait Target<P> {
    #[doc(hidden)]
    fn name_in(self, protocol: &P) -> Result<Digest, InvalidateError>;
}

/// What a request means to do, before its headers are looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It may be answered from a copy, and may make one.
    Read,
    /// It may be answered from a copy, but its own answer isn't one.
    Peek,
    Write,
    /// It is none of the shield's business, but for the limit.
    Other,
}

/// Where a request goes once it is held. Returned in an enum instead, it would be copied.
pub trait Reception<Held> {
    type Output;

    fn now(self, held: Held) -> Self::Output;
    fn later(self, arriving: BoxFuture<'static, Held>) -> Self::Output;
}

/// The request that an answer is for.
#[allow(missing_debug_implementations)]
pub enum Caller<'a, P: Protocol> {
    Present(P::Head<'a>),
    Remembered(&'a P::Asked),
}

/// One thing that a write has done.
#[allow(missing_debug_implementations)]
pub enum Effect<'a, P: Protocol> {
    Invalidate(Subject),
    Expire(Subject),
    /// A read like this one now finds something.
    Exists(P::Head<'a>),
}
