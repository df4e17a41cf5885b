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
}

impl Gates {
    pub(crate) fn register(&self, table: Arc<dyn IdTable>) {
        let mut registry = self.0.lock();
        if registry.tables.iter().any(|known| Arc::ptr_eq(known, &table)) {
            return;
        }
        if registry.reload_missed || registry.backlog.lost_through.is_some() {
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
