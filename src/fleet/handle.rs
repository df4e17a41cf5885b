//! How a shield is given a fleet, and what it can then ask of it.

use std::{any::Any, error::Error, fmt, pin::pin, sync::Arc};

use futures_util::future::{BoxFuture, Either, select};
use tokio::time::timeout;

use super::{Fault, node::Node, values::Shared};
use crate::{
    BreakerState, FleetStats, InvalidateError, Portable, Protocol, Redis, Shield, ShieldBuilder,
    shield::{Change, Fleet},
};

/// Redis was reached, and refused this node. It never holds a password.
#[derive(Clone, Debug)]
pub struct JoinError(Fault);

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "can't join the fleet: {}", self.0)
    }
}

impl Error for JoinError {}

/// The shield's hold on its node, whose tasks end when this is dropped.
struct Handle(Arc<Node>);

impl Fleet for Handle {
    fn publish(&self, changes: Vec<Change>) -> BoxFuture<'static, Result<(), InvalidateError>> {
        let node = Arc::clone(&self.0);
        node.start();
        let receipt = node.outbox.push(&node, changes);
        Box::pin(async move {
            node.start();
            receipt.confirmed().await
        })
    }

    fn stats(&self) -> FleetStats {
        let node = &self.0;
        let (errors, last_error) = node.link.faults();
        FleetStats {
            member: node.is_member(),
            breaker: if node.link.is_up() { BreakerState::Closed } else { BreakerState::Open },
            hits: node.tally.hits.get(),
            loads: node.tally.loads.get(),
            queued: node.outbox.len(),
            gaps: node.tally.gaps.get(),
            errors,
            last_error: last_error.map(|fault| fault.to_string()),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.0.dropped.set(());
    }
}

impl Node {
    pub(super) fn of<P: Protocol>(shield: &Shield<P>) -> Option<&Arc<Self>> {
        let fleet: &dyn Any = &**shield.hub().fleet.get()?;
        fleet.downcast_ref().map(|Handle(node)| node)
    }
}

impl<P: Portable> ShieldBuilder<P> {
    /// Makes the shield one node of a fleet, which shares its answers, loads and invalidations.
    ///
    /// The node's tasks run on the tokio runtime in which the shield is built, or else first used.
    ///
    /// # Panics
    ///
    /// For gRPC, unless each cached method's request type is declared, as by `Grpc::message_type`.
    #[track_caller]
    pub fn redis(mut self, redis: Redis) -> Self {
        self.protocol.name_portably();
        self.join_fleet = Some(Box::new(|core| {
            let node = Node::new(redis, &core.hub);
            node.start();
            let _ = core.hub.fleet.set(Arc::new(Handle(Arc::clone(&node))));
            let stage = move |term| Arc::new(Shared::new(Arc::clone(&node), term)) as _;
            let _ = core.fleet_stage.set(Box::new(stage));
        }));
        self
    }
}

impl<P: Protocol> Shield<P> {
    /// Waits until this node is a member of its fleet and can reach Redis. A shield serves before
    /// then too. A writer, or a node that has shut down, waits only for Redis. Without Redis, it
    /// returns at once.
    ///
    /// An outage or a full Redis is waited out, however long that takes. The cause is logged, and
    /// is in [`FleetStats::last_error`].
    ///
    /// # Errors
    ///
    /// If Redis answers with a refusal, as for a wrong password or a missing right. The node goes
    /// on trying.
    pub async fn joined(&self) -> Result<(), JoinError> {
        let Some(node) = Node::of(self) else { return Ok(()) };
        node.start();
        match select(pin!(node.joined()), pin!(node.link.next_rejection())).await {
            Either::Left(_) => Ok(()),
            Either::Right((fault, _)) => Err(JoinError(fault)),
        }
    }

    /// Leaves the fleet, so that nobody waits for this node: gives up its membership and its
    /// loads' leases, and sends the changes that are still queued. Call it before the process exits.
    /// First it waits for the writes that have begun, also those whose callers have left, so don't
    /// call it from a write's handler.
    ///
    /// The shield goes on working as a [writer](Redis::writer_only) does, and its copies are
    /// unconfirmed. Without Redis, this does nothing.
    ///
    /// # Errors
    ///
    /// If a write outlasts [`stuck_after`](ShieldBuilder::stuck_after), or changes are queued
    /// and Redis stays out of reach for a [lease](Redis::lease). Call it again to wait longer. If
    /// the process exits, other nodes keep their old copies until a `clear` or the TTL.
    pub async fn shutdown(&self) -> Result<(), InvalidateError> {
        let Some(node) = Node::of(self) else { return Ok(()) };
        node.start();
        let hub = self.hub();
        let writes = timeout(hub.settings.stuck_after, hub.background.writes_ended()).await;
        node.shut_down().await?;
        writes.map_err(|_| InvalidateError::StillWriting)
    }
}
