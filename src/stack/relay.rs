//! What layers in different services tell each other about one call.
//!
//! Typed requests and responses have no extensions, so this goes by a task-local. It is read when
//! a future is polled, not when it is made, which carries it across `Buffer`.

use std::{
    any::{Any, TypeId},
    cell::Cell,
    mem::DropGuard,
    num::NonZeroU16,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use parking_lot::Mutex;
use pin_project_lite::pin_project;

use super::{Call, Content, Delivery, Keeper, Purpose, Reply, Role, trip::Trip};
use crate::{
    Class, Outcome, Served, Shield,
    protocol::Protocol,
    shield::{Digest, Hub, Moment, ShieldId, Ticket},
};

tokio::task_local! {
    static NEAREST: Arc<dyn Listener>;
}

thread_local! {
    /// Whether a poll is running inside a relay. A hit reads this much sooner than [`NEAREST`].
    static IS_SURROUNDED: Cell<bool> = const { Cell::new(false) };
}

pin_project! {
    struct Surrounded<F> {
        #[pin]
        work: F,
    }
}

impl<F: Future> Future for Surrounded<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let _outside = DropGuard::new(IS_SURROUNDED.replace(true), |was| IS_SURROUNDED.set(was));
        self.project().work.poll(cx)
    }
}

/// A relay of any protocol.
trait Listener: Any + Send + Sync {
    fn link(&self) -> &Link;
    fn overhear(&self, witness: Witness);
}

struct Link {
    shield: ShieldId,
    /// The relay that was nearest before this one, perhaps of another shield.
    previous: Option<Arc<dyn Listener>>,
}

/// Stands round the future of an inner service.
pub(super) struct Relay<P: Protocol> {
    link: Link,
    pub(super) sender: Sender<P>,
    report: Mutex<Option<Report<P>>>,
}

pub(super) enum Sender<P: Protocol> {
    /// A layer, with what it hands to those further in.
    Layer(Handover<P>),
    /// Code outside the stack, which wants to know how its request is served.
    Errand(Purpose),
}

pub(super) struct Handover<P: Protocol> {
    /// The origin may call the same shield for something else, which is no concern of this call.
    resource: Digest,
    is_write: bool,
    inner_service: TypeId,
    pub(super) protocol: Arc<P>,
    pub(super) started: Moment,
    pub(super) purpose: Purpose,
    pub(super) trip: Arc<Trip>,
    keeper: Option<Keeper<P>>,
    pub(super) ticket: Option<Arc<Ticket<P>>>,
    visited: AtomicBool,
}

/// What the service further in made of the call.
pub(super) struct Report<P: Protocol> {
    pub(super) reply: Reply<P>,
    pub(super) served: Served,
    /// Whether no other middleware stands between.
    pub(super) adjacent: bool,
}

/// The little that is kept of a request answered on the spot, in case a layer further out turns
/// out to be listening. It fits in a register.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub(super) struct Witness {
    pub(super) shield: ShieldId,
    /// If it isn't known, any listener takes it to be its own.
    pub(super) resource: Option<NonZeroU16>,
    pub(super) served: Served,
}

impl Witness {
    /// Counts a request whose resource was never worked out.
    #[inline]
    pub(super) fn counted(hub: &Hub, outcome: Outcome) -> Self {
        hub.counters.count(outcome);
        Self { shield: hub.id, resource: None, served: Served::confirmed(outcome) }
    }

    #[inline]
    pub(super) fn testify(self) {
        if IS_SURROUNDED.get() {
            self.tell();
        }
    }

    #[cold]
    fn tell(self) {
        if let Some(listener) = listener_for(self.shield) {
            listener.overhear(self);
        }
    }
}

#[inline(never)]
fn listener_for(shield: ShieldId) -> Option<Arc<dyn Listener>> {
    let find = |nearest: &Arc<dyn Listener>| {
        std::iter::successors(Some(nearest), |listener| listener.link().previous.as_ref())
            .find(|listener| listener.link().shield == shield)
            .cloned()
    };
    NEAREST.try_with(find).ok()?
}

/// Whether this task is inside a call to the shield.
#[inline]
pub(super) fn is_listening(shield: ShieldId) -> bool {
    IS_SURROUNDED.get() && listener_for(shield).is_some()
}

impl<P: Protocol> Relay<P> {
    pub(super) fn new(shield: &Shield<P>, sender: Sender<P>) -> Arc<Self> {
        let link = Link { shield: shield.hub().id, previous: NEAREST.try_with(Arc::clone).ok() };
        Arc::new(Self { link, sender, report: Mutex::new(None) })
    }

    pub(super) fn from_layer(call: &Call<P>, inner_service: TypeId) -> Arc<Self> {
        let handover = Handover {
            resource: call.resource,
            is_write: matches!(call.role, Role::Write),
            inner_service,
            protocol: call.shield.shared_protocol(),
            started: call.started,
            purpose: call.purpose,
            trip: Arc::clone(&call.trip),
            keeper: call.keeper.clone(),
            ticket: call.ticket.clone(),
            visited: false.into(),
        };
        Self::new(&call.shield, Sender::Layer(handover))
    }

    pub(super) fn nearest(shield: &Shield<P>) -> Option<Arc<Self>> {
        (listener_for(shield.hub().id)? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The nearest relay, if it is about this request.
    pub(super) fn about(shield: &Shield<P>, resource: Digest, is_write: bool) -> Option<Arc<Self>> {
        Self::nearest(shield).filter(|relay| match &relay.sender {
            Sender::Layer(outer) => outer.resource == resource && outer.is_write == is_write,
            Sender::Errand(_) => true,
        })
    }

    pub(super) fn surround<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F, P> {
        NEAREST.scope(Arc::clone(self) as Arc<dyn Listener>, Surrounded { work })
    }

    pub(super) fn handover(&self) -> Option<&Handover<P>> {
        match &self.sender {
            Sender::Layer(handover) => Some(handover),
            Sender::Errand(_) => None,
        }
    }

    /// After a retry in between, the last report is the one that counts.
    pub(super) fn report(&self, report: Report<P>) {
        *self.report.lock() = Some(report);
    }

    pub(super) fn take_report(&self) -> Option<Report<P>> {
        self.report.lock().take()
    }

    pub(super) fn report_is(&self, test: impl FnOnce(&Report<P>) -> bool) -> bool {
        self.report.lock().as_ref().is_some_and(test)
    }
}

impl<P: Protocol> Handover<P> {
    pub(super) fn is_adjacent_to(&self, service: TypeId) -> bool {
        self.inner_service == service
    }

    pub(super) fn keeper_for(&self, service: TypeId) -> Option<Keeper<P>> {
        let keeper = self.keeper.as_ref()?;
        let distant = || Keeper::Distant { ttl: keeper.ttl() };
        Some(if self.is_adjacent_to(service) { keeper.clone() } else { distant() })
    }

    /// True from the second time on that a service further in asks.
    pub(super) fn is_retried(&self) -> bool {
        self.visited.swap(true, Ordering::Relaxed)
    }
}

impl<P: Protocol> Listener for Relay<P> {
    fn link(&self) -> &Link {
        &self.link
    }

    /// The copy's deadline and tags are unknown, so nobody may store or share it.
    fn overhear(&self, witness: Witness) {
        let concerns_us = |outer: &Handover<P>| {
            !outer.is_write
                && witness.resource.is_none_or(|resource| resource == outer.resource.brief())
        };
        if self.handover().is_none_or(concerns_us) {
            let reply = Reply::new(witness.served.outcome, Class::Personal, Content::Nothing(None));
            let reply = Reply { delivery: Delivery::Finished(witness.served), ..reply };
            self.report(Report { reply, served: witness.served, adjacent: false });
        }
    }
}
