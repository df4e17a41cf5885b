//! The handle that the layers share: tickets, invalidation and stats.

mod background;
mod batch;
mod builder;
mod change;
mod counters;
mod digest;
mod epilogue;
mod flag;
mod fleet;
mod flight;
mod gates;
mod guard;
mod history;
mod hub;
#[cfg(test)]
mod interleavings;
mod journal;
mod ledger;
#[cfg(feature = "metrics")]
mod metrics;
mod stamp;
mod stats;
mod switches;
mod ticket;
mod trust;

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::RwLock;

pub(crate) use self::{
    background::{Background, Running},
    builder::Settings,
    change::{Change, GuardId, Subject},
    counters::{BreakerGauge, Counters},
    digest::Digest,
    epilogue::Epilogue,
    flag::{Flag, Moment, Seq},
    fleet::Fleet,
    flight::{Boarding, Flights, Landing, Pilot, Wait},
    gates::{Gates, IdReader, IdTable},
    hub::{Hub, LayerId, ShieldId},
    journal::Journal,
    ledger::Ledger,
    stamp::Stamp,
    switches::Switches,
    ticket::{Ticket, Tickets},
    trust::Trust,
};
pub use self::{
    batch::Batch,
    builder::ShieldBuilder,
    change::InvalidateError,
    digest::{Fingerprint, Id},
    fleet::FleetStats,
    guard::WriteGuard,
    stats::{BreakerState, GateStats, Latency, Requests, Stats},
    switches::Switch,
};
use crate::{
    protocol::Protocol,
    stack::{Call, Stage},
    store::{Answer, Store, Term},
};

/// The cache of one origin, which its layers share and its writers invalidate.
///
/// Make one with [`Shield::http`], [`Shield::keyed`], `Shield::grpc` or [`Shield::builder`].
/// Clones are cheap and share everything.
pub struct Shield<P: Protocol> {
    core: Arc<Core<P>>,
    protocol: Arc<P>,
}

/// What all handles on a shield share, whatever their rules.
pub(crate) struct Core<P: Protocol> {
    pub(crate) hub: Arc<Hub>,
    pub(crate) store: Store<P>,
    pub(crate) tickets: Tickets<P>,
    /// Lets a write tell the gates which id it made.
    pub(crate) id_readers: RwLock<Vec<Weak<IdReader<P>>>>,
    /// Set once, while a shield with a fleet is built.
    pub(crate) fleet_stage: OnceLock<Box<FleetStage<P>>>,
}

/// Makes the preset's stage for the fleet's shared cache, from its rule for an answer's term.
pub(crate) type FleetStage<P> = dyn Fn(Arc<TermRule<P>>) -> Arc<dyn Stage<P>> + Send + Sync;
pub(crate) type TermRule<P> = dyn Fn(&Call<P>, &Answer<P>) -> Term + Send + Sync;

impl<P: Protocol> Core<P> {
    fn new(hub: Arc<Hub>) -> Self {
        Self {
            store: Store::new(&hub.settings),
            tickets: Tickets::new(),
            id_readers: RwLock::default(),
            fleet_stage: OnceLock::new(),
            hub,
        }
    }
}

impl<P: Protocol> Shield<P> {
    /// Starts on a shield with budgets, limits or protocol rules of your own.
    pub fn builder(protocol: P) -> ShieldBuilder<P> {
        ShieldBuilder::new(protocol)
    }

    /// A handle on the same store and invalidation, with other rules.
    pub(crate) fn with_protocol(&self, protocol: P) -> Self {
        Self { core: Arc::clone(&self.core), protocol: Arc::new(protocol) }
    }

    #[inline]
    pub(crate) fn protocol(&self) -> &P {
        &self.protocol
    }

    pub(crate) fn shared_protocol(&self) -> Arc<P> {
        Arc::clone(&self.protocol)
    }

    #[inline]
    pub(crate) fn core(&self) -> &Core<P> {
        &self.core
    }

    #[inline]
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.core.hub
    }
}

impl<P: Protocol> Clone for Shield<P> {
    fn clone(&self) -> Self {
        Self { core: Arc::clone(&self.core), protocol: Arc::clone(&self.protocol) }
    }
}

impl<P: Protocol> fmt::Debug for Shield<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shield").field("settings", &self.hub().settings).finish_non_exhaustive()
    }
}
