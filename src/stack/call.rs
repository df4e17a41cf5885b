//! One request, as the stages see it.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{Reply, Screening, trip::Trip};
use crate::{
    Bypass, Class, Outcome, Shield, Standing,
    protocol::{Caller, Intent, Protocol, Verdict},
    shield::{Digest, Hub, LayerId, Moment, Ticket},
    store::{Answer, Filing, HashedKey, Kept, Place, Term},
};

/// How many times one call follows a `Vary` to a narrower key.
const NARROWINGS: usize = 4;

pub(crate) struct Call<P: Protocol> {
    pub(crate) shield: Shield<P>,
    pub(crate) asked: Arc<P::Asked>,
    pub(crate) resource: Digest,
    pub(crate) intent: Intent,
    pub(crate) role: Role<P>,
    pub(crate) screening: Screening,
    /// When the request reached the outermost layer.
    pub(crate) started: Moment,
    pub(crate) purpose: Purpose,
    /// The nearest layer further out that keeps found answers.
    pub(crate) keeper: Option<Keeper<P>>,
    pub(crate) trip: Arc<Trip>,
    pub(super) ticket: Option<Arc<Ticket<P>>>,
    pub(super) inner: Option<Inner<P>>,
}

/// The request, on its way to the inner service. It does nothing until it is polled.
pub(super) struct Inner<P: Protocol> {
    pub(super) exchange: BoxFuture<'static, Verdict<P>>,
    pub(super) service: std::any::TypeId,
}

pub(crate) enum Role<P: Protocol> {
    /// It may be answered from a copy, and its own answer may be stored and shared.
    Fill(HashedKey<P>),
    /// It may be answered from a copy, and no more.
    Peek(HashedKey<P>),
    Bypass(Bypass),
    Write,
}

/// Who the call is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Caller,
    /// A caller who will take a stale copy if this takes too long.
    ImpatientCaller,
    /// A caller who is there to fill the cache, and has no use for a soft timeout.
    Warming,
    /// Nobody waits. Only an answer loaded after `newer_than` is any use.
    Refresh {
        newer_than: Moment,
    },
    /// A refresh whose answer goes to the pinned budget.
    Pin {
        newer_than: Moment,
    },
}

impl Purpose {
    pub(crate) fn newer_than(self) -> Option<Moment> {
        match self {
            Self::Caller | Self::ImpatientCaller | Self::Warming => None,
            Self::Refresh { newer_than } | Self::Pin { newer_than } => Some(newer_than),
        }
    }

    /// A refresh that took any copy would renew the same one for ever.
    pub(crate) fn accepts<P: Protocol>(self, copy: &Answer<P>) -> bool {
        self.newer_than().is_none_or(|old| copy.stamp.seq() > old.seq)
    }
}

pub(crate) enum Keeper<P: Protocol> {
    /// Nothing stands between, so its copy is one that this layer could have kept itself.
    Adjacent { ttl: Duration, copy: Option<Kept<P>> },
    /// Other middleware stands between, and may have changed what it keeps.
    Distant { ttl: Duration },
}

impl<P: Protocol> Keeper<P> {
    pub(crate) fn ttl(&self) -> Duration {
        let (Self::Adjacent { ttl, .. } | Self::Distant { ttl }) = self;
        *ttl
    }
}

impl<P: Protocol> Clone for Keeper<P> {
    fn clone(&self) -> Self {
        match self {
            Self::Adjacent { ttl, copy } => Self::Adjacent { ttl: *ttl, copy: copy.clone() },
            Self::Distant { ttl } => Self::Distant { ttl: *ttl },
        }
    }
}

impl<P: Protocol> Role<P> {
    pub(crate) fn key(&self) -> Option<&HashedKey<P>> {
        match self {
            Self::Fill(key) | Self::Peek(key) => Some(key),
            Self::Bypass(_) | Self::Write => None,
        }
    }

    /// How a request in this role is served if it gets to the origin.
    pub(super) fn at_the_origin(&self) -> Outcome {
        match self {
            Self::Fill(_) => Outcome::Loaded,
            Self::Peek(_) => Outcome::Bypassed(Bypass::Method),
            Self::Bypass(why) => Outcome::Bypassed(*why),
            Self::Write => Outcome::Write,
        }
    }
}

impl<P: Protocol> Clone for Role<P> {
    fn clone(&self) -> Self {
        match self {
            Self::Fill(key) => Self::Fill(key.clone()),
            Self::Peek(key) => Self::Peek(key.clone()),
            Self::Bypass(why) => Self::Bypass(*why),
            Self::Write => Self::Write,
        }
    }
}

impl<P: Protocol> Call<P> {
    pub(crate) fn hub(&self) -> &Hub {
        self.shield.hub()
    }

    pub(crate) fn fills(&self) -> bool {
        matches!(self.role, Role::Fill(_))
    }

    /// The ticket of a call that fills. It is valid unless a write guard is open.
    pub(crate) fn ticket(&mut self) -> Option<&Arc<Ticket<P>>> {
        let Role::Fill(key) = &self.role else { return None };
        if !self.ticket.as_ref().is_some_and(|held| held.is_valid() && held.key == *key) {
            let core = self.shield.core();
            self.ticket = Some(core.tickets.take(key, self.resource, &core.hub.ledger));
        }
        self.ticket.as_ref()
    }

    /// Gives up a ticket whose load brought nothing that this call can use.
    pub(crate) fn discard_ticket(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            ticket.retire_if_spent();
        }
    }

    /// Whether `answer` suits this request. If not, the key narrows to one whose answer will.
    pub(crate) fn fit_or_narrow(&mut self, answer: &Answer<P>) -> bool {
        if P::fits(&answer.payload, Caller::Remembered(&*self.asked)) {
            return true;
        }
        if let Role::Fill(key) | Role::Peek(key) = &mut self.role
            && let Some(narrower) = P::narrow(&key.key, &answer.payload, &self.asked)
        {
            *key = self.shield.core().store.hashed(&narrower);
        }
        false
    }

    /// A layer's copy of `class` for this request, which may be stale or void.
    pub(crate) fn look_up(&mut self, layer: LayerId, class: Class) -> Option<Kept<P>> {
        for _ in 0..NARROWINGS {
            // Before the lookup: a fill that comes after it is then found on the ticket.
            self.ticket();
            let (key, store) = (self.role.key()?, &self.shield.core().store);
            let guard = store.guard();
            let entry = store.get(layer, key.hash, |it| *it == key.key, &guard)?;
            // An entry of the other class may still show that the key must narrow.
            if entry.class != class && P::fits(&entry.payload, Caller::Remembered(&*self.asked)) {
                return None;
            }
            let kept = entry.check_out();
            drop(guard);
            if self.fit_or_narrow(&kept.answer) {
                return Some(kept);
            }
        }
        None
    }

    /// Stores a copy under this call's key.
    pub(crate) fn keep(&self, layer: LayerId, answer: &Answer<P>, term: Term, refresh_at: Instant) {
        let Role::Fill(key) = &self.role else { return };
        let place = match (answer.class, self.purpose) {
            (Class::Absent, _) => Place::Absent,
            (_, Purpose::Pin { .. }) => Place::Pinned,
            _ => Place::Nursery,
        };
        let filing = Filing { layer, key, answer, term, refresh_at, place };
        self.shield.core().store.put(filing, &self.hub().counters);
    }

    /// Drops a layer's copy of `class`, if the origin has since said something else of the key.
    pub(crate) fn drop_superseded(&self, layer: LayerId, class: Class, reply: &Reply<P>) {
        let Role::Fill(key) = &self.role else { return };
        let through = match reply.keepable() {
            Some(answer) => answer.stamp.seq(),
            None if reply.class == Class::Private => self.started.seq,
            None => return,
        };
        let store = &self.shield.core().store;
        store.remove_if(layer, key, |old| old.class == class && old.stamp.seq() <= through);
    }

    pub(crate) fn standing(&self, answer: &Answer<P>, now: Instant) -> Standing {
        self.hub().trust.standing_for(self.started, answer.stamp.began(), now)
    }

    /// Whether the fleet's state lets this call have an answer that it didn't load itself.
    pub(crate) fn trusts(&self, answer: &Answer<P>, now: Instant) -> bool {
        !self.hub().trust.is_strict() || self.standing(answer, now) == Standing::Confirmed
    }

    /// Moves the request into a call of its own. This one can then only be answered from a copy.
    pub(crate) fn fork(&mut self, purpose: Purpose) -> Self {
        Self {
            shield: self.shield.clone(),
            asked: Arc::clone(&self.asked),
            role: self.role.clone(),
            purpose,
            keeper: self.keeper.clone(),
            trip: Trip::within(None),
            ticket: self.ticket.clone(),
            inner: self.inner.take(),
            ..*self
        }
    }
}
