//! Who loads, who waits, and what a waiter may take.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::private_keys::PrivateKeys;
use crate::{
    Class, Protocol, Shield,
    shield::{Boarding, Landing, LayerId, Pilot, Ticket, Wait},
    stack::{Call, Duty, Luggage, Onward, Reply, Shortcut, Stage},
};

/// Flights that a caller boards before it loads for itself. Each one that it can't use began
/// before it did or was for another variant, so it seldom needs more than two.
const BOARDINGS: usize = 8;

#[derive(Clone)]
pub(in crate::layers) struct Coalesce {
    layer: LayerId,
    private_keys: Arc<PrivateKeys>,
}

/// Once the pilot's call has left the outermost layer its answer is stored, if it is to be.
impl<P: Protocol> Luggage for Ticket<P> {
    fn put_down(&self) {
        self.retire_if_spent();
    }
}

impl Coalesce {
    pub(in crate::layers) fn new<P: Protocol>(shield: &Shield<P>) -> Self {
        Self { layer: shield.hub().new_layer(), private_keys: Arc::default() }
    }

    async fn share<P: Protocol>(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        let stuck = call.hub().settings.stuck_after;
        let mut boardings = 0;
        while boardings < BOARDINGS
            && let Some(ticket) = call.ticket().filter(|ticket| ticket.is_valid()).cloned()
            && !self.private_keys.contains(ticket.key.hash)
        {
            let flight = match ticket.flights.board(self.layer, Instant::now(), stuck) {
                Boarding::Pilot(pilot) => return self.fly(pilot, ticket, call, onward).await,
                Boarding::Passenger(flight) => flight,
            };
            match flight.wait(stuck).await {
                Wait::Relieve(pilot) => return self.fly(pilot, ticket, call, onward).await,
                Wait::Landed(Landing::Abandoned) => {}
                Wait::Landed(Landing::Unshared) => break,
                Wait::Landed(Landing::Shared { reply, .. }) if may_take(call, reply) => {
                    return reply.clone();
                }
                Wait::Landed(Landing::Shared { .. }) => {
                    call.discard_ticket();
                    boardings += 1;
                }
            }
        }
        self.load(call, onward).await
    }

    async fn fly<P: Protocol>(
        &self,
        pilot: Pilot<P>,
        ticket: Arc<Ticket<P>>,
        call: &mut Call<P>,
        onward: Onward<'_, P>,
    ) -> Reply<P> {
        call.trip.take_on(Duty::Until(pilot.stuck_at));
        call.trip.carry(ticket);
        let reply = self.load(call, onward).await;
        pilot.land(&reply);
        reply
    }

    async fn load<P: Protocol>(&self, call: &mut Call<P>, onward: Onward<'_, P>) -> Reply<P> {
        let reply = onward.run(call).await;
        match (call.role.key(), reply.class) {
            (Some(key), Class::Private) => self.private_keys.insert(key.hash),
            (Some(key), Class::Found | Class::Absent) => self.private_keys.remove(key.hash),
            _ => {}
        }
        reply
    }
}

/// A valid ticket vouches for the resource, but tags, `Vary` and the like come with the answer.
fn may_take<P: Protocol>(call: &mut Call<P>, reply: &Reply<P>) -> bool {
    let Some(answer) = reply.answer() else { return true };
    let now = Instant::now();
    answer.stamp.was_good_at(call.started)
        && !(reply.is_copy() && reply.term.is_some_and(|term| now >= term.until))
        && call.trusts(answer, now)
        && call.fit_or_narrow(answer)
}

impl<P: Protocol> Stage<P> for Coalesce {
    fn serve<'a>(
        &'a self,
        call: &'a mut Call<P>,
        onward: Onward<'a, P>,
    ) -> BoxFuture<'a, Reply<P>> {
        if call.fills() { Box::pin(self.share(call, onward)) } else { onward.run(call) }
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut::IgnoresBypasses
    }
}
