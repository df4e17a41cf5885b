//! Judges a request by its id.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{KnownIds, id_set::IdSet};
use crate::{
    Class, Error, ErrorKind, Fingerprint, Id, Outcome, Protocol, Shield, Switch,
    shield::{Change, Hub, IdReader},
    stack::{Call, Onward, Reply, Screening, Shortcut, Stage},
    time::after,
};

type Validator<P> = dyn for<'a> Fn(<P as Protocol>::Head<'a>) -> bool + Send + Sync;
type Reporter<P> = dyn Fn(&<P as Protocol>::Asked) + Send + Sync;

pub(in crate::layers) struct Gate<P: Protocol> {
    hub: Arc<Hub>,
    ids: Option<(Arc<IdSet>, Arc<IdReader<P>>)>,
    validator: Option<Arc<Validator<P>>>,
    audit: Option<Arc<Audit<P>>>,
}

struct Audit<P: Protocol> {
    every: Duration,
    next: Mutex<Instant>,
    report: Box<Reporter<P>>,
}

impl<P: Protocol> Audit<P> {
    fn is_due(&self) -> bool {
        // Whoever holds the lock is about to take any turn that is due.
        let Some(mut next) = self.next.try_lock() else { return false };
        let now = Instant::now();
        let due = now >= *next;
        if due {
            *next = after(now, self.every);
        }
        due
    }
}

impl<P: Protocol> Gate<P> {
    /// A gate that passes everything.
    pub(in crate::layers) fn new(shield: &Shield<P>) -> Self {
        Self { hub: Arc::clone(shield.hub()), ids: None, validator: None, audit: None }
    }

    pub(in crate::layers) fn has_work(&self) -> bool {
        self.ids.is_some() || self.validator.is_some()
    }

    pub(in crate::layers) fn set_ids<T: Id>(
        &mut self,
        shield: &Shield<P>,
        known: &KnownIds<T>,
        id: impl for<'a> Fn(P::Head<'a>) -> Option<T> + Send + Sync + 'static,
    ) {
        let reader: Arc<IdReader<P>> = Arc::new(move |head| Some(id(head)?.fingerprint()));
        let mut readers = shield.core().id_readers.write();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        self.hub.gates.register(Arc::clone(&known.set) as _);
        self.ids = Some((Arc::clone(&known.set), reader));
    }

    pub(in crate::layers) fn set_validator(
        &mut self,
        is_valid: impl for<'a> Fn(P::Head<'a>) -> bool + Send + Sync + 'static,
    ) {
        self.validator = Some(Arc::new(is_valid));
    }

    pub(in crate::layers) fn set_audit(
        &mut self,
        every: Duration,
        report: impl Fn(&P::Asked) + Send + Sync + 'static,
    ) {
        let next = Mutex::new(Instant::now());
        self.audit = Some(Arc::new(Audit { every, next, report: Box::new(report) }));
    }

    /// A node out of touch with its fleet may have missed an announcement.
    fn is_open(&self) -> bool {
        self.hub.switches.is_on(Switch::OpenGate) || self.hub.trust.has_lapsed(Instant::now)
    }

    async fn audit(&self, id: Fingerprint, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        let reply = onward.run(call).await;
        if let (Class::Found, Some((set, _)), Some(audit)) = (reply.class, &self.ids, &self.audit)
            && !set.may_contain(id)
        {
            self.hub.commit_unconfirmed(vec![Change::Announce(id)]);
            set.count_forgotten();
            tracing::warn!("the gate's audit found an id that was never announced");
            (audit.report)(&call.asked);
        }
        reply
    }
}

impl<P: Protocol> Stage<P> for Gate<P> {
    fn serve<'a>(
        &'a self,
        call: &'a mut Call<P>,
        onward: Onward<'a, P>,
    ) -> BoxFuture<'a, Reply<P>> {
        let refusal = match call.screening {
            Screening::Pass => return onward.run(call),
            Screening::Audit(id) => return Box::pin(self.audit(id, call, onward)),
            Screening::Absent => ErrorKind::Absent,
            Screening::Malformed => ErrorKind::Malformed,
        };
        Box::pin(std::future::ready(Reply::refusal(Outcome::Gated, Error::new(refusal))))
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut::Screens
    }

    fn is_malformed(&self, head: P::Head<'_>) -> bool {
        self.validator.as_ref().is_some_and(|is_valid| !is_valid(head))
    }

    fn screen(&self, head: P::Head<'_>) -> Screening {
        let Some((set, id)) = self.ids.as_ref().and_then(|(set, id)| Some((set, id(head)?))) else {
            return Screening::Pass;
        };
        // In this order: a node hears what it missed, and only then shuts its gate again.
        if self.is_open() || set.may_contain(id) {
            Screening::Pass
        } else if self.audit.as_ref().is_some_and(|audit| audit.is_due()) {
            Screening::Audit(id)
        } else {
            Screening::Absent
        }
    }
}

impl<P: Protocol> Clone for Gate<P> {
    fn clone(&self) -> Self {
        Self {
            hub: Arc::clone(&self.hub),
            ids: self.ids.clone(),
            validator: self.validator.clone(),
            audit: self.audit.clone(),
        }
    }
}
