//! A key's ticket: what a miss takes before it calls inward, and where callers meet.

use std::{
    array,
    sync::{Arc, Weak},
};

use foldhash::HashMap;

use super::{Digest, Flag, Flights, Ledger};
use crate::{protocol::Protocol, store::HashedKey, sync::Mutex};

const SHARDS: usize = 32;

type Shard<P> = Mutex<HashMap<u64, Weak<Ticket<P>>>>;

/// The tickets in use. One leaves with its last holder, so open requests bound the table.
pub(crate) struct Tickets<P: Protocol> {
    shards: [Arc<Shard<P>>; SHARDS],
}

pub(crate) struct Ticket<P: Protocol> {
    pub(crate) key: HashedKey<P>,
    pub(crate) flag: Arc<Flag>,
    pub(crate) flights: Flights<P>,
    home: Arc<Shard<P>>,
}

impl<P: Protocol> Tickets<P> {
    pub(crate) fn new() -> Self {
        Self { shards: array::from_fn(|_| Arc::default()) }
    }

    /// The key's ticket. It is valid unless a write guard is open.
    pub(crate) fn take(
        &self,
        key: &HashedKey<P>,
        resource: Digest,
        ledger: &Ledger,
    ) -> Arc<Ticket<P>> {
        let home = &self.shards[key.hash as usize % SHARDS];
        // Declared first, so dropped last: dropping a ticket takes its shard's lock.
        let listed;
        let mut shard = home.lock();
        let slot = shard.entry(key.hash).or_default();
        listed = slot.upgrade();
        if let Some(ticket) = listed.as_ref().filter(|it| it.is_valid() && it.key == *key) {
            return Arc::clone(ticket);
        }
        let ticket = Arc::new(Ticket {
            key: key.clone(),
            flag: ledger.resource_flag(resource),
            flights: Flights::new(),
            home: Arc::clone(home),
        });
        *slot = Arc::downgrade(&ticket);
        ticket
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }
}

impl<P: Protocol> Ticket<P> {
    pub(crate) fn is_valid(&self) -> bool {
        !self.flag.is_void()
    }

    /// Gives later callers a new ticket, if this one holds the answer of a finished load.
    pub(crate) fn retire_if_spent(&self) {
        if self.flights.hold_an_answer() {
            self.unlist();
        }
    }

    fn unlist(&self) {
        let mut shard = self.home.lock();
        if shard.get(&self.key.hash).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), self)) {
            shard.remove(&self.key.hash);
        }
    }
}

impl<P: Protocol> Drop for Ticket<P> {
    fn drop(&mut self) {
        self.unlist();
    }
}
