//! The gates of a shield, as far as writes need to know them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Fingerprint, GateStats, Journal};
use crate::protocol::Protocol;

/// Announcements kept for gates that are yet to be made.
const BACKLOG: usize = 65_536;

/// A gate's set of ids.
pub(crate) trait IdTable: Send + Sync {
    fn insert(&self, id: Fingerprint);

    /// Lets everything through until a load that begins after this call has finished.
    fn distrust(&self);

    /// When the live load began, or one in progress if that is earlier.
    fn scanned_at(&self) -> Option<Instant>;

    /// Whether it loads again by itself once it is distrusted.
    fn rebuilds(&self) -> bool;

    fn stats(&self) -> GateStats;
}

/// A gate's way of finding the id in a request.
pub(crate) type IdReader<P> =
    dyn for<'a> Fn(<P as Protocol>::Head<'a>) -> Option<Fingerprint> + Send + Sync;

#[derive(Default)]
pub(crate) struct Gates(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    tables: Vec<Arc<dyn IdTable>>,
    /// Ids are often scanned before their gate is made, and others announced in between.
    backlog: Journal,
    reload_missed: bool,
    horizon: Horizon,
}

/// How far back a node that has joined a fleet knows what was announced.
#[derive(Default)]
struct Horizon {
    /// A scan from before this lacks ids that the node will never hear of.
    lost_before: Option<Instant>,
    /// A scan from before this may lack some. That is worth a rebuild, but not a gate open for good.
    unknown_before: Option<Instant>,
}

impl Horizon {
    fn outdates(&self, table: &dyn IdTable) -> bool {
        let earliest = self.lost_before.max(self.unknown_before.filter(|_| table.rebuilds()));
        table.scanned_at().zip(earliest).is_some_and(|(scanned, earliest)| scanned < earliest)
    }
}

impl Gates {
    pub(crate) fn register(&self, table: Arc<dyn IdTable>) {
        let mut registry = self.0.lock();
        if registry.tables.iter().any(|known| Arc::ptr_eq(known, &table)) {
            return;
        }
        if registry.reload_missed
            || registry.backlog.lost_through.is_some()
            || registry.horizon.outdates(&*table)
        {
            table.distrust();
        }
        registry.backlog.ids().for_each(|id| table.insert(id));
        registry.tables.push(table);
    }

    pub(crate) fn announce(&self, id: Fingerprint) {
        let mut registry = self.0.lock();
        registry.backlog.record(id, Instant::now(), BACKLOG);
        registry.tables.iter().for_each(|table| table.insert(id));
    }

    pub(crate) fn distrust(&self) {
        let mut registry = self.0.lock();
        registry.reload_missed = true;
        registry.tables.iter().for_each(|table| table.distrust());
    }

    pub(crate) fn stats(&self) -> Vec<GateStats> {
        self.0.lock().tables.iter().map(|table| table.stats()).collect()
    }
}

#[cfg(feature = "redis")]
impl Gates {
    /// Distrusts the sets, present and to come, that were scanned before `at`.
    pub(crate) fn distrust_scans_before(&self, at: Instant) {
        self.move_horizon(|horizon| horizon.lost_before = horizon.lost_before.max(Some(at)));
    }

    /// [`distrust_scans_before`](Self::distrust_scans_before), for the sets that rebuild themselves.
    pub(crate) fn repeat_scans_before(&self, at: Instant) {
        self.move_horizon(|horizon| horizon.unknown_before = horizon.unknown_before.max(Some(at)));
    }

    fn move_horizon(&self, change: impl FnOnce(&mut Horizon)) {
        let Registry { tables, horizon, .. } = &mut *self.0.lock();
        change(horizon);
        tables
            .iter()
            .filter(|table| horizon.outdates(&***table))
            .for_each(|table| table.distrust());
    }
}
