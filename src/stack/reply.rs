//! What an answer is for one call, as it travels outward.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Class, Error, ErrorKind, Outcome, Served,
    protocol::{Protocol, Unkept},
    store::{Answer, Kept, Term},
};

pub(crate) struct Reply<P: Protocol> {
    pub(crate) outcome: Outcome,
    pub(crate) class: Class,
    pub(crate) content: Content<P>,
    /// The deadline of the copy that it came from or went into. No outer copy may outlast it.
    pub(crate) term: Option<Term>,
    /// When the origin, or its limit, will take another call.
    pub(crate) retry_after: Option<Duration>,
    pub(crate) delivery: Delivery,
    /// When the load began, if a layer further in made the caller's response from a copy.
    pub(crate) replayed_from: Option<Instant>,
}

/// What the caller gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// A response made from the content.
    Replay,
    /// What its own inner service returned.
    Own,
    /// The same, but a layer further in has annotated and counted it.
    Finished(Served),
}

/// What others can have of a reply.
pub(crate) enum Content<P: Protocol> {
    Answer(Arc<Answer<P>>),
    Fallback(Arc<P::Answer>),
    Error(Error),
    Nothing(Option<Unkept>),
}

impl<P: Protocol> Reply<P> {
    pub(crate) fn new(outcome: Outcome, class: Class, content: Content<P>) -> Self {
        Self {
            outcome,
            class,
            content,
            term: None,
            retry_after: None,
            delivery: Delivery::Replay,
            replayed_from: None,
        }
    }

    pub(crate) fn hit(kept: Kept<P>) -> Self {
        let class = kept.answer.class;
        let reply = Self::new(Outcome::of_hit(class), class, Content::Answer(kept.answer));
        Self { term: Some(kept.term), ..reply }
    }

    pub(crate) fn stale(kept: &Kept<P>, until: Instant) -> Self {
        let term = Term { until, ..kept.term };
        Self { outcome: Outcome::Stale, term: Some(term), ..Self::hit(kept.clone()) }
    }

    /// A refusal concerns one call: it is neither stored nor shared.
    pub(crate) fn refusal(outcome: Outcome, error: Error) -> Self {
        let retry_after = error.retry_after().filter(|_| error.kind() == ErrorKind::OverLimit);
        Self { retry_after, ..Self::new(outcome, Class::Personal, Content::Error(error)) }
    }

    /// Stands in for a failure or a refusal, and keeps its word on when to try again.
    pub(crate) fn in_place_of(self, other: &Self) -> Self {
        Self { retry_after: other.retry_after, ..self }
    }

    pub(crate) fn failure(error: Error) -> Self {
        Self::new(Outcome::Loaded, Class::Failure, Content::Error(error))
    }

    pub(crate) fn answer(&self) -> Option<&Arc<Answer<P>>> {
        match &self.content {
            Content::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    /// The answer, if a layer may store it.
    pub(crate) fn keepable(&self) -> Option<&Arc<Answer<P>>> {
        let lasting = matches!(self.class, Class::Found | Class::Absent);
        self.answer().filter(|_| lasting && self.outcome != Outcome::Stale)
    }

    /// Whether it is a copy that a store vouched for only until the end of its term.
    pub(crate) fn is_copy(&self) -> bool {
        matches!(self.outcome, Outcome::Hit | Outcome::Absent | Outcome::Stale)
    }

    pub(crate) fn for_this_caller_only(&self) -> Self {
        Self { class: self.class.unshared(), content: Content::Nothing(None), ..*self }
    }

    /// The reply as those who waited for it get it, if they may.
    pub(crate) fn for_waiters(&self) -> Option<Self> {
        if matches!(self.class, Class::Private | Class::Personal)
            || matches!(self.content, Content::Nothing(_))
        {
            return None;
        }
        let outcome =
            if self.outcome == Outcome::Loaded { Outcome::Coalesced } else { self.outcome };
        Some(Self { outcome, delivery: Delivery::Replay, retry_after: None, ..self.clone() })
    }
}

impl Outcome {
    #[inline]
    pub(crate) fn of_hit(class: Class) -> Self {
        if class == Class::Absent { Self::Absent } else { Self::Hit }
    }
}

impl<P: Protocol> Clone for Reply<P> {
    fn clone(&self) -> Self {
        let content = match &self.content {
            Content::Answer(answer) => Content::Answer(Arc::clone(answer)),
            Content::Fallback(answer) => Content::Fallback(Arc::clone(answer)),
            Content::Error(error) => Content::Error(error.clone()),
            Content::Nothing(why) => Content::Nothing(*why),
        };
        Self { content, ..*self }
    }
}
