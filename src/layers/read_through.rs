//! The read-through path: serve a fresh copy, or load and keep one. The jittered TTL and the
//! negative cache are two policies over it.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::Ttl;
use crate::{
    Class, Shield, Standing,
    protocol::Protocol,
    shield::LayerId,
    stack::{Call, Duty, Keeper, Onward, Persevering, Purpose, Reply, Shortcut, Stage},
    store::{Answer, Kept, Term},
    time::after,
};

/// A refresh starts when this share of the copy's life is left, or sooner for a slow origin.
const REFRESH_LEAD: u32 = 10;
/// A refresh starts at least this many load times before the end.
const LOADS_AHEAD: u32 = 3;

type TtlRule<P> = dyn Fn(&<P as Protocol>::Answer) -> Option<Duration> + Send + Sync;

pub(super) struct ReadThrough<P: Protocol> {
    pub(super) layer: LayerId,
    /// The class of answers that it keeps.
    pub(super) class: Class,
    pub(super) ttl: Ttl,
    pub(super) ttl_by: Option<Arc<TtlRule<P>>>,
    pub(super) refresh: Refresh,
    pub(super) soft_timeout: Option<Duration>,
    /// For the soft timeout; by default, one more TTL.
    pub(super) stale_window: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refresh {
    Ahead,
    Off,
}

impl<P: Protocol> ReadThrough<P> {
    pub(super) fn new(shield: &Shield<P>, class: Class, ttl: Ttl) -> Self {
        Self {
            layer: shield.hub().new_layer(),
            class,
            ttl,
            ttl_by: None,
            refresh: if class == Class::Found { Refresh::Ahead } else { Refresh::Off },
            soft_timeout: None,
            stale_window: None,
        }
    }

    async fn read(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        let Some(kept) = call.look_up(self.layer, self.class) else {
            return self.load(call, onward, None).await;
        };

        let now = Instant::now();
        if call.trusts(&kept.answer, now) && call.purpose.accepts(&kept.answer) {
            if kept.is_fresh(now) {
                refresh_if_due(call, onward, &kept, now);
                return Reply::hit(kept);
            }
            if let (Some(patience), Purpose::Caller) = (self.soft_timeout, call.purpose)
                && self.stale(&kept).is_some()
                && let Some(reply) =
                    Box::pin(self.load_or_stale(call, onward, &kept, patience)).await
            {
                return reply;
            }
        }
        self.load(call, onward, Some(kept)).await
    }

    async fn load(
        &self,
        call: &mut Call<P>,
        onward: Onward<'_, P>,
        copy: Option<Kept<P>>,
    ) -> Reply<P> {
        if self.class == Class::Found {
            call.keeper = Some(Keeper::Adjacent { ttl: self.ttl.longest(), copy });
        }
        let mut reply = onward.run(call).await;
        match reply.keepable().filter(|answer| answer.class == self.class) {
            Some(answer) => {
                let term = self.term(call, answer, reply.term);
                call.keep(self.layer, answer, term, self.refresh_at(answer, term));
                reply.term = Some(term);
            }
            None => call.drop_superseded(self.layer, self.class, &reply),
        }
        reply
    }

    pub(super) fn term(&self, call: &Call<P>, answer: &Answer<P>, inner: Option<Term>) -> Term {
        let chosen = self.ttl_by.as_ref().and_then(|choose| choose(&answer.payload));
        let ttl = chosen.unwrap_or(self.ttl.longest());
        let life = self.ttl.draw(answer.limits.shorten(ttl), &mut call.hub().random.lock());
        let until = answer.deadline(life);
        Term { until: inner.map_or(until, |inner| inner.until.min(until)), ttl }
    }

    fn refresh_at(&self, answer: &Answer<P>, term: Term) -> Instant {
        // A refresh inside the replica lag would only bring another answer that ends with it.
        if self.refresh == Refresh::Off || answer.stamp.lag_ends() == Some(term.until) {
            return term.until;
        }
        let life = term.until.duration_since(answer.born());
        let lead = (life / REFRESH_LEAD).max(answer.load_time.saturating_mul(LOADS_AHEAD));
        term.until - lead.min(life / 2)
    }

    fn stale(&self, kept: &Kept<P>) -> Option<Reply<P>> {
        let window = self.stale_window.unwrap_or(kept.term.ttl);
        Some(Reply::stale(kept, kept.stale_until(window, Instant::now())?))
    }

    /// The soft timeout. One caller's load is bound to go on; the others only wait for it.
    async fn load_or_stale(
        &self,
        call: &mut Call<P>,
        onward: Onward<'_, P>,
        kept: &Kept<P>,
        patience: Duration,
    ) -> Option<Reply<P>> {
        let (now, stuck) = (Instant::now(), call.hub().settings.stuck_after);
        let reloads = call.fills() && kept.claim_refresh(now, stuck);
        if !reloads && (patience.is_zero() || !call.fills()) {
            return self.stale(kept);
        }
        let fork = call.fork(Purpose::ImpatientCaller);
        let trip = Arc::clone(&fork.trip);
        let mut load = onward.rerun(fork);
        if reloads {
            trip.take_on(Duty::Until(after(now, stuck)));
            load = Box::pin(then_release(load, kept.clone()));
        }
        let mut load = Persevering::new(load, trip, call.hub());
        if let Ok(reply) = timeout(patience, &mut load).await {
            return Some(reply);
        }
        // The copy may have been invalidated meanwhile, or have run out.
        match self.stale(kept) {
            Some(stale) => Some(stale),
            None => Some(load.await),
        }
    }
}

/// Reloads a fresh copy in the background, once, with this hit's own request.
fn refresh_if_due<P: Protocol>(
    call: &mut Call<P>,
    onward: Onward<'_, P>,
    kept: &Kept<P>,
    now: Instant,
) {
    let is_doubted = call.standing(&kept.answer, now) == Standing::Unconfirmed;
    let turn = is_doubted.then(|| call.hub().trust.renewal(now)).flatten();
    let stuck = call.hub().settings.stuck_after;
    if call.fills() && (now >= kept.refresh_at || turn.is_some()) && kept.claim_refresh(now, stuck)
    {
        let fork = call.fork(Purpose::Refresh { newer_than: kept.answer.stamp.began() });
        let refresh = then_release(onward.rerun(fork), kept.clone());
        call.hub().background.spawn(async move {
            let _ = timeout(stuck, refresh).await;
            drop(turn);
        });
    }
}

async fn then_release<P: Protocol>(load: BoxFuture<'static, Reply<P>>, old: Kept<P>) -> Reply<P> {
    let reply = load.await;
    old.end_refresh(Instant::now());
    reply
}

impl<P: Protocol> Stage<P> for ReadThrough<P> {
    fn serve<'a>(
        &'a self,
        call: &'a mut Call<P>,
        onward: Onward<'a, P>,
    ) -> BoxFuture<'a, Reply<P>> {
        if call.role.key().is_none() {
            return onward.run(call);
        }
        Box::pin(self.read(call, onward))
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut::Replays(self.layer)
    }
}

impl<P: Protocol> Clone for ReadThrough<P> {
    fn clone(&self) -> Self {
        Self { ttl_by: self.ttl_by.clone(), ..*self }
    }
}
