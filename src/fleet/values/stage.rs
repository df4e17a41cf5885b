//! The way of a miss through Redis: take a value, or wait for one, or load one for all.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::{
    Portable,
    lease::{Claim, Fetched, Lease, Offer},
    record::{Kind, Record},
    translate::{Grant, Lookup, bequeath, inherit},
};
use crate::{
    Class, Protocol,
    fleet::{log::Currency, mail::Address, names::Token, node::Node},
    shield::{Digest, TermRule},
    stack::{Call, Duty, Keeper, Onward, Purpose, Reply, Shortcut, Stage},
    time::after,
};

/// Values turned down and holders waited for, before a call loads by itself.
const ROUNDS: usize = 8;
/// The net under a lost wake-up.
const POLL: Duration = Duration::from_millis(250);
/// Two readings of one value's age differ by about a round trip.
const CLEARLY_NEWER: Duration = Duration::from_millis(5);

tokio::task_local! {
    /// What a stage further out is serving. One further in would wait for that stage's own lease.
    static SERVING: (Token, Digest);
}

pub(in crate::fleet) struct Shared<P: Protocol> {
    node: Arc<Node>,
    pub(super) term_of: Arc<TermRule<P>>,
}

/// What a call gets from Redis.
enum Finding<'a, P: Protocol> {
    Reply(Reply<P>),
    Lease(Claim<'a>, Grant),
    /// It must load, for itself alone.
    Nothing,
}

/// What a call makes of an offer.
enum Decision<P: Protocol> {
    Take(Reply<P>),
    TurnDown,
    /// It is for another variant, and the call's key has narrowed.
    Narrowed,
    LoadAlone,
}

impl<P: Protocol> Shared<P> {
    pub(in crate::fleet) fn new(node: Arc<Node>, term_of: Arc<TermRule<P>>) -> Self {
        Self { node, term_of }
    }
}

impl<P: Portable> Shared<P> {
    async fn share(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        if !self.node.shares_values().await {
            return onward.run(call).await;
        }
        // Layers further out find a narrower key only through an answer under the one they had.
        let role = call.role.clone();
        let reply = match self.find(call, onward).await.unwrap_or(Finding::Nothing) {
            Finding::Reply(reply) => {
                self.node.tally.hits.add();
                reply
            }
            Finding::Lease(claim, grant) => self.load_for_all(claim, grant, call, onward).await,
            Finding::Nothing => onward.run(call).await,
        };
        call.role = role;
        reply
    }

    fn claim(&self, call: &Call<P>, address: Address) -> Option<Claim<'_>> {
        let key = P::key_bytes(&call.role.key()?.key)?;
        let place = self.node.names.place(call.resource, &self.node.redis.version, &key);
        Some(Claim { node: &self.node, place, address, awaited: None, turned_down: None })
    }

    async fn find(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Option<Finding<'_, P>> {
        let mut mailbox = self.node.mail.open();
        let mut claim = self.claim(call, mailbox.address)?;
        let lease = if call.fills() { self.node.redis.lease } else { Duration::ZERO };
        let mut rounds = 0;
        while rounds < ROUNDS {
            let ledger = &call.hub().ledger;
            let lookup = Lookup { flag: ledger.resource_flag(call.resource), began: ledger.tick() };
            // A flag that is void from the start means a write guard.
            if !lookup.flag.was_live_at(call.started.seq) || !self.node.is_in_step() {
                return None;
            }
            match claim.fetch(lease).await.ok()? {
                Fetched::Nothing => return None,
                Fetched::Granted { settles } => {
                    let position = self.node.marks.read().applied;
                    let began = call.hub().ledger.tick();
                    return Some(Finding::Lease(claim, Grant { position, began, settles }));
                }
                Fetched::Taken { holder, left } => {
                    rounds += usize::from(claim.awaited.replace(holder) != Some(holder));
                    let _ = timeout(left.min(POLL), mailbox.next()).await;
                }
                Fetched::Offer(mut offer) => {
                    rounds += 1;
                    match self.decide(call, &mut offer, &claim.place.value, lookup) {
                        Decision::Take(reply) => {
                            if offer.is_doubtful() {
                                renew_in_turn(call, onward);
                            }
                            return Some(Finding::Reply(reply));
                        }
                        Decision::TurnDown => claim.turned_down = Some(offer.holder),
                        Decision::Narrowed => claim = self.claim(call, mailbox.address)?,
                        Decision::LoadAlone => return None,
                    }
                    claim.awaited = None;
                }
            }
        }
        None
    }

    fn decide(
        &self,
        call: &mut Call<P>,
        offer: &mut Offer,
        key: &str,
        lookup: Lookup,
    ) -> Decision<P> {
        let Some(record) = Record::decode(key, &offer.record) else { return Decision::TurnDown };
        let by_the_log = self.node.marks.read().judge(record.position, call.resource, &record.tags);
        offer.currency = offer.currency.max(by_the_log);
        let newer_than = call.purpose.newer_than();
        let has_copy = matches!(&call.keeper, Some(Keeper::Adjacent { copy: Some(copy), .. })
            if !copy.answer.stamp.is_void());
        let is_usable = match offer.currency {
            Currency::Current => true,
            Currency::Expired => offer.was_awaited,
            // It spares the origin a wave of loads. A reload that is due anyway is no wave.
            Currency::Doubtful => {
                matches!(record.kind, Kind::Found | Kind::Absent)
                    && !(call.hub().trust.is_strict() || newer_than.is_some() || has_copy)
            }
            Currency::Void => false,
        };
        if !is_usable {
            return Decision::TurnDown;
        }
        if record.kind == Kind::Unshared {
            return Decision::LoadAlone;
        }
        let Some(reply) = inherit(call, offer, &record, lookup, &*self.term_of) else {
            return Decision::TurnDown;
        };
        // The layer that would serve this node's stale copy instead is further in.
        if reply.class == Class::Failure && has_copy {
            return Decision::LoadAlone;
        }
        let Some(answer) = reply.answer() else { return Decision::Take(reply) };
        let now = Instant::now();
        let outer_end = call.keeper.as_ref().map(|keeper| after(answer.born(), keeper.ttl()));
        let is_over = reply.term.is_some_and(|term| now >= term.until) && reply.is_copy()
            || outer_end.is_some_and(|end| now >= end) && !offer.was_awaited;
        let is_no_newer = newer_than.is_some_and(|old| answer.born() < old.at + CLEARLY_NEWER);
        if is_over || is_no_newer && !offer.was_awaited {
            Decision::TurnDown
        } else if call.fit_or_narrow(answer) {
            Decision::Take(reply)
        } else {
            Decision::Narrowed
        }
    }

    async fn load_for_all(
        &self,
        claim: Claim<'_>,
        grant: Grant,
        call: &mut Call<P>,
        onward: Onward<'_, P>,
    ) -> Reply<P> {
        self.node.tally.loads.add();
        let (hub, key) = (Arc::clone(call.shield.hub()), claim.place.value.clone());
        let stuck_at = after(grant.began.at, hub.settings.stuck_after);
        call.trip.take_on(Duty::Until(stuck_at));
        let lease = Lease::hold(claim, &hub, stuck_at);
        let reply = onward.run(call).await;
        lease.end(bequeath(call, &reply, &grant, &*self.term_of, &key).unwrap_or_default()).await;
        reply
    }
}

/// Reloads a doubtful value in the background, if few enough others are being reloaded.
fn renew_in_turn<P: Protocol>(call: &mut Call<P>, onward: Onward<'_, P>) {
    let Some(turn) = call.hub().trust.renewal(Instant::now()).filter(|_| call.fills()) else {
        return;
    };
    let renewal = onward.rerun(call.fork(Purpose::Refresh { newer_than: call.started }));
    let stuck = call.hub().settings.stuck_after;
    call.hub().background.spawn(async move {
        let _ = timeout(stuck, renewal).await;
        drop(turn);
    });
}

impl<P: Portable> Stage<P> for Shared<P> {
    fn serve<'a>(
        &'a self,
        call: &'a mut Call<P>,
        onward: Onward<'a, P>,
    ) -> BoxFuture<'a, Reply<P>> {
        let serving = (self.node.id, call.resource);
        if call.role.key().is_none() || SERVING.try_with(|outer| *outer == serving).unwrap_or(false)
        {
            return onward.run(call);
        }
        Box::pin(SERVING.scope(serving, self.share(call, onward)))
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut::IgnoresBypasses
    }
}

impl<P: Protocol> Clone for Shared<P> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.node), Arc::clone(&self.term_of))
    }
}
