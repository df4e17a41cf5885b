//! The part of a shield that is the same for every protocol.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    Background, Change, Counters, Fleet, Gates, InvalidateError, Ledger, Settings, Switches, Trust,
};
use crate::{Standing, random};

/// Names one layer's part of the store and of the tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerId(pub(crate) u64);

/// Tells shields apart, without holding on to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShieldId(u32);

pub(crate) struct Hub {
    pub(crate) id: ShieldId,
    pub(crate) settings: Settings,
    pub(crate) switches: Switches,
    pub(crate) trust: Trust,
    pub(crate) counters: Counters,
    pub(crate) gates: Gates,
    pub(crate) background: Background,
    /// Set once, while the shield is built.
    pub(crate) fleet: OnceLock<Arc<dyn Fleet>>,
    // Boxed, so that the writes of misses share no cache line with what hits read.
    pub(crate) ledger: Box<Ledger>,
    pub(crate) random: Box<Mutex<fastrand::Rng>>,
    layers: AtomicU64,
}

impl Hub {
    pub(crate) fn new(settings: Settings) -> Self {
        static SHIELDS: AtomicU32 = AtomicU32::new(0);
        Self {
            id: ShieldId(SHIELDS.fetch_add(1, Ordering::Relaxed)),
            switches: Switches::default(),
            trust: Trust::new(),
            counters: Counters::default(),
            gates: Gates::default(),
            background: Background::default(),
            fleet: OnceLock::new(),
            ledger: Box::new(Ledger::new(settings.replica_lag)),
            random: Box::new(Mutex::new(random::generator(settings.seed))),
            layers: AtomicU64::new(0),
            settings,
        }
    }

    pub(crate) fn new_layer(&self) -> LayerId {
        LayerId(self.layers.fetch_add(1, Ordering::Relaxed))
    }

    /// Applies a change on this node alone.
    pub(crate) fn apply(&self, change: Change) {
        match change {
            Change::Invalidate(subject) => self.ledger.invalidate(subject),
            Change::Expire(subject) => self.ledger.expire(subject),
            Change::Clear => self.ledger.clear(),
            Change::Announce(id) => self.gates.announce(id),
            Change::ReloadGates => self.gates.distrust(),
            Change::OpenGuard { resource, guard, lease } => {
                self.ledger.open_guard(resource, guard, lease);
            }
            Change::CloseGuard { resource, guard } => self.ledger.close_guard(resource, guard),
        }
    }

    /// Applies changes here and hands them to the fleet, both before it returns. The future
    /// only waits for the fleet to confirm.
    pub(crate) fn commit(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + Send + use<> {
        changes.iter().for_each(|&change| self.apply(change));
        let fleet = self.fleet.get().filter(|_| !changes.is_empty());
        let confirmation = fleet.map(|fleet| fleet.publish(changes));
        async {
            match confirmation {
                Some(confirmation) => confirmation.await,
                None => Ok(()),
            }
        }
    }

    /// [`commit`](Self::commit) for a write through a layer, which a fleet's failure doesn't fail.
    pub(crate) fn commit_write(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Standing> + Send + use<> {
        self.commit(changes).map(|confirmation| {
            let Err(error) = confirmation else { return Standing::Confirmed };
            tracing::warn!(%error, "a write's invalidation is unconfirmed");
            Standing::Unconfirmed
        })
    }

    /// For callers that can't wait, such as destructors.
    pub(crate) fn commit_unconfirmed(&self, changes: Vec<Change>) {
        drop(self.commit(changes));
    }
}
