//! Remembers what has been written, counts what happens, and notes each broken promise.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    mem,
};

use parking_lot::Mutex;

use crate::{node::EPOCH, rig::database::User};

/// Past this many, breaches are only counted.
const BREACHES_SHOWN: u64 = 20;
const BREACHES: &str = "broken promises";

/// Users' versions, by id.
#[derive(Default)]
pub struct Versions(HashMap<u64, u64>);

impl Versions {
    fn raise(&mut self, id: u64, version: u64) {
        let newest = self.0.entry(id).or_default();
        *newest = version.max(*newest);
    }
}

#[derive(Default)]
pub struct Referee {
    confirmed: Mutex<Versions>,
    /// Writes that the fleet hasn't vouched for, which count once it has healed.
    pending: Mutex<Versions>,
    newest_user: Mutex<Option<u64>>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl Referee {
    /// The oldest version of this user that a read may get, if it starts now.
    pub fn oldest_allowed(&self, id: u64) -> u64 {
        self.confirmed.lock().0.get(&id).copied().unwrap_or(0)
    }

    pub fn confirm(&self, user: &User) {
        self.confirmed.lock().raise(user.id, user.version);
    }

    pub fn defer(&self, user: &User) {
        self.pending.lock().raise(user.id, user.version);
    }

    pub fn take_pending(&self) -> Versions {
        mem::take(&mut self.pending.lock())
    }

    pub fn confirm_all(&self, versions: Versions) {
        let mut confirmed = self.confirmed.lock();
        versions.0.into_iter().for_each(|(id, version)| confirmed.raise(id, version));
    }

    /// The latest user whose creation the fleet has confirmed.
    pub fn newest_user(&self) -> Option<u64> {
        *self.newest_user.lock()
    }

    pub fn welcome(&self, user: &User) {
        *self.newest_user.lock() = Some(user.id);
    }

    /// Adds one to a count, and returns it.
    pub fn count(&self, what: &'static str) -> u64 {
        let mut counts = self.counts.lock();
        let count = counts.entry(what).or_default();
        *count += 1;
        *count
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.counts.lock().clone()
    }

    pub fn breach(&self, what: impl Display) {
        if self.count(BREACHES) <= BREACHES_SHOWN {
            println!("BROKEN at {:.3?}: {what}", EPOCH.elapsed());
        }
    }

    pub fn total(&self, what: &str) -> u64 {
        self.counts.lock().get(what).copied().unwrap_or(0)
    }

    pub fn breaches(&self) -> u64 {
        self.total(BREACHES)
    }
}
