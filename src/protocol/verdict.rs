//! What a protocol makes of an answer, and what it is told in return.

use std::time::Duration;

use super::Protocol;
use crate::{Error, Outcome, Served, shield::Digest};

/// What kind of answer the origin gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// The resource, which is stored and shared.
    Found,
    /// Word that it doesn't exist, which is stored and shared.
    Absent,
    /// The origin's fault. It is shared with waiters, never stored, and counts for the breaker.
    Failure,
    /// Meant for one caller. It is never stored or shared, and drops any old copy.
    Private,
    /// About one caller's conduct, as a 429 is. It is never stored or shared, and changes nothing.
    Personal,
}

impl Class {
    /// The class of such an answer if it is for one caller only. A failure stays a failure.
    pub(crate) fn unshared(self) -> Self {
        if matches!(self, Self::Found | Self::Absent) { Self::Private } else { self }
    }
}

/// Why an answer can't be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unkept {
    Status,
    SetCookie,
    CacheControl,
    Vary,
    TooLarge,
    Stream,
    SeveralIds,
}

impl Unkept {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::SetCookie => "set-cookie",
            Self::CacheControl => "cache-control",
            Self::Vary => "vary",
            Self::TooLarge => "too-large",
            Self::Stream => "stream",
            Self::SeveralIds => "several-ids",
        }
    }
}

/// What the origin itself says about an answer's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Its whole fresh life, of which `age` is spent.
    pub(crate) fresh_for: Option<Duration>,
    pub(crate) age: Duration,
    pub(crate) stale_for: Option<Duration>,
}

impl Limits {
    /// The origin can shorten a TTL, never lengthen it.
    pub(crate) fn shorten(&self, ttl: Duration) -> Duration {
        self.fresh_for.unwrap_or(ttl).saturating_sub(self.age).min(ttl)
    }
}

#[allow(missing_debug_implementations)]
pub struct Capture<P: Protocol> {
    pub(crate) payload: P::Answer,
    /// Heap bytes of the payload.
    pub(crate) weight: usize,
    pub(crate) limits: Limits,
    pub(crate) tags: Vec<Digest>,
}

/// What those who waited for a load can have of it.
#[allow(missing_debug_implementations)]
pub enum Captured<P: Protocol> {
    Answer(Capture<P>),
    Error(Error),
    Nothing(Option<Unkept>),
}

#[allow(missing_debug_implementations)]
pub struct Verdict<P: Protocol> {
    pub(crate) class: Class,
    pub(crate) captured: Captured<P>,
    /// How long the origin asks to be left alone.
    pub(crate) retry_after: Option<Duration>,
}

impl<P: Protocol> Verdict<P> {
    pub(crate) fn new(class: Class, captured: Captured<P>) -> Self {
        Self { class, captured, retry_after: None }
    }

    pub(crate) fn unshared(class: Class) -> Self {
        Self::new(class, Captured::Nothing(None))
    }

    /// An answer of this class that turns out to be for one caller.
    pub(crate) fn unkept(class: Class, why: Unkept) -> Self {
        Self::new(class.unshared(), Captured::Nothing(Some(why)))
    }

    pub(crate) fn failure(error: Error) -> Self {
        Self::new(Class::Failure, Captured::Error(error))
    }
}

/// What the outermost layer tells the caller about how it was served.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    pub(crate) served: Served,
    pub(crate) unkept: Option<Unkept>,
}

impl Note {
    pub(crate) const fn of(outcome: Outcome) -> Self {
        Self { served: Served::confirmed(outcome), unkept: None }
    }
}
