//! Admits a call to the origin, or finds it something else.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{
    Breaker, Limit,
    breaker::{Circuit, Health},
    limit::Familiarity,
};
use crate::{
    Class, Error, Outcome, Protocol, Shield, Switch,
    protocol::Intent,
    shield::LayerId,
    stack::{Call, Content, Keeper, Onward, Reply, Shortcut, Stage},
    store::{Kept, Term},
};

/// The stale window when no layer has a TTL to go by.
const WINDOW_ALONE: Duration = Duration::from_mins(1);

type Fallback<P> =
    dyn Fn(&<P as Protocol>::Asked) -> Option<<P as Protocol>::Fallback> + Send + Sync;

pub(in crate::layers) struct Bound<P: Protocol> {
    layer: LayerId,
    pub(in crate::layers) limit: Option<Limit>,
    pub(in crate::layers) stale_window: Option<Duration>,
    circuit: Option<Arc<Circuit>>,
    fallback: Option<Arc<Fallback<P>>>,
}

impl<P: Protocol> Bound<P> {
    /// Stale on error, and nothing more.
    pub(in crate::layers) fn new(shield: &Shield<P>) -> Self {
        let layer = shield.hub().new_layer();
        Self { layer, limit: None, stale_window: None, circuit: None, fallback: None }
    }

    pub(in crate::layers) fn set_breaker(&mut self, breaker: Option<Breaker>, shield: &Shield<P>) {
        self.circuit = breaker.map(|settings| Circuit::new(settings, shield.hub()));
    }

    pub(in crate::layers) fn set_fallback(
        &mut self,
        fallback: impl Fn(&P::Asked) -> Option<P::Fallback> + Send + Sync + 'static,
    ) {
        self.fallback = Some(Arc::new(fallback));
    }

    fn only_serves_stale(&self) -> bool {
        self.limit.is_none() && self.circuit.is_none() && self.fallback.is_none()
    }

    async fn bound(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        let copy = match &call.keeper {
            _ if call.role.key().is_none() => None,
            Some(Keeper::Adjacent { copy, .. }) => copy.clone(),
            _ => call.look_up(self.layer, Class::Found),
        };
        if let Some(copy) = &copy
            && (copy.is_resting(Instant::now()) || call.hub().switches.is_on(Switch::PreferStale))
            && let Some(stale) = self.stale(call, copy)
        {
            return stale;
        }

        let key = if copy.is_some() { Familiarity::Known } else { Familiarity::Unknown };
        let reply = self.load(key, call, onward).await;
        let reply = reply.unwrap_or_else(|refusal| Reply::refusal(Outcome::Refused, refusal));
        if reply.class != Class::Failure && reply.outcome != Outcome::Refused {
            self.keep(call, &reply);
            return reply;
        }
        if let Some(copy) = &copy
            && let Some(stale) = self.stale(call, copy)
        {
            // With no cache further out, every request is meant to try the origin.
            if reply.class == Class::Failure && call.keeper.is_some() {
                copy.rest(Instant::now());
            }
            return stale.in_place_of(&reply);
        }
        self.fall_back(call, reply)
    }

    async fn load(
        &self,
        key: Familiarity,
        call: &mut Call<P>,
        onward: Onward<'_, P>,
    ) -> Result<Reply<P>, Error> {
        let mut attempt = self.circuit.as_deref().map(Circuit::attempt).transpose()?;
        let _permit = match &self.limit {
            Some(limit) => Some(limit.admit(key).await?),
            None => None,
        };
        if let Some(attempt) = &mut attempt {
            attempt.send();
        }
        let reply = onward.run(call).await;
        if let Some(attempt) = &mut attempt {
            attempt.health = Some(health(&reply));
        }
        if let (Some(limit), Some(pause)) = (&self.limit, reply.retry_after) {
            limit.hear_retry_after(pause);
        }
        Ok(reply)
    }

    /// Keeps the last good answer, unless the next layer out does.
    fn keep(&self, call: &Call<P>, reply: &Reply<P>) {
        if matches!(call.keeper, Some(Keeper::Adjacent { .. })) {
            return;
        }
        let Some(answer) = reply.keepable().filter(|answer| answer.class == Class::Found) else {
            return call.drop_superseded(self.layer, Class::Found, reply);
        };
        let term = reply.term.unwrap_or_else(|| {
            let ttl = call.keeper.as_ref().map(Keeper::ttl);
            let life = answer.limits.shorten(ttl.unwrap_or_default());
            Term { until: answer.deadline(life), ttl: ttl.unwrap_or(WINDOW_ALONE) }
        });
        call.keep(self.layer, answer, term, term.until);
    }

    fn stale(&self, call: &Call<P>, copy: &Kept<P>) -> Option<Reply<P>> {
        let now = Instant::now();
        let until = copy.stale_until(self.stale_window.unwrap_or(copy.term.ttl), now)?;
        call.trusts(&copy.answer, now).then(|| Reply::stale(copy, until))
    }

    fn fall_back(&self, call: &Call<P>, reply: Reply<P>) -> Reply<P> {
        let is_read = matches!(call.intent, Intent::Read | Intent::Peek);
        let Some(fallback) = self.fallback.as_ref().filter(|_| is_read) else { return reply };
        // Those who wait get it too, so it sees no more of the request than the origin would.
        let shared = call.fills().then(|| call.shield.protocol().as_shared(&call.asked)).flatten();
        let Some(made) = fallback(shared.as_ref().unwrap_or(&call.asked)).map(P::from_fallback)
        else {
            return reply;
        };
        // It keeps the class of what it stands in for, so it is never stored.
        let class = if P::is_personal(&made) { Class::Personal } else { reply.class };
        Reply::new(Outcome::Fallback, class, Content::Fallback(Arc::new(made))).in_place_of(&reply)
    }
}

fn health<P: Protocol>(reply: &Reply<P>) -> Health {
    match reply.class {
        Class::Failure => Health::Bad,
        Class::Personal => Health::Unknown,
        _ if reply.is_copy() => Health::Unknown,
        _ => Health::Good,
    }
}

impl<P: Protocol> Stage<P> for Bound<P> {
    fn serve<'a>(
        &'a self,
        call: &'a mut Call<P>,
        onward: Onward<'a, P>,
    ) -> BoxFuture<'a, Reply<P>> {
        // The usual miss of the preset: nothing to enforce, to serve instead or to keep.
        if self.only_serves_stale()
            && matches!(call.keeper, Some(Keeper::Adjacent { copy: None, .. }))
        {
            return onward.run(call);
        }
        Box::pin(self.bound(call, onward))
    }

    fn shortcut(&self) -> Shortcut {
        if self.only_serves_stale() { Shortcut::IgnoresBypasses } else { Shortcut::None }
    }
}

impl<P: Protocol> Clone for Bound<P> {
    fn clone(&self) -> Self {
        Self {
            limit: self.limit.clone(),
            circuit: self.circuit.clone(),
            fallback: self.fallback.clone(),
            ..*self
        }
    }
}
