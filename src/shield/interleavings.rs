//! The tickets, flags and slots under shuttle, which chooses how threads interleave.
//!
//! The layers rest on tokio's thread-locals, which shuttle's threads would share, so a reader here
//! takes their steps by hand. papaya and moka count as atomic.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use shuttle::thread;
use tokio::time::Instant;

use super::{Boarding, Change, Digest, GuardId, LayerId, Shield, Subject};
use crate::{
    Class, Keyed, Protocol,
    protocol::{Capture, Limits},
    store::{Answer, Filing, Place, Term},
    sync::{explore, step},
};

const KEY: u8 = 1;
const LAYER: LayerId = LayerId(0);
const LONG: Duration = Duration::from_hours(1);

/// One row, its cache, and the latest version whose write has returned.
struct World {
    shield: Shield<Keyed<u8, u8, u32>>,
    row: AtomicU32,
    acknowledged: AtomicU32,
}

fn tag() -> Digest {
    Digest::of_tag("rows")
}

impl World {
    fn new() -> Arc<Self> {
        let shield = Shield::builder(Keyed::new(|key: &u8| *key)).seed(7).build();
        Arc::new(Self { shield, row: 0.into(), acknowledged: 0.into() })
    }

    fn resource(&self) -> Digest {
        self.shield.protocol().resource(&KEY)
    }

    fn commit(&self) -> u32 {
        step();
        self.row.fetch_add(1, SeqCst) + 1
    }

    fn write(&self, change: Change) {
        let version = self.commit();
        self.shield.hub().apply(change);
        self.acknowledged.fetch_max(version, SeqCst);
    }

    fn read(&self) {
        step();
        let floor = self.acknowledged.load(SeqCst);
        let version = self.hit().unwrap_or_else(|| self.load());
        assert!(version >= floor, "read {version} after {floor} was acknowledged");
    }

    fn hit(&self) -> Option<u32> {
        let store = &self.shield.core().store;
        let guard = store.guard();
        let entry = store.get(LAYER, store.hash(&KEY), |&key| key == KEY, &guard)?;
        entry.is_current(&self.shield.hub().ledger).then_some(entry.payload)
    }

    fn load(&self) -> u32 {
        let (core, hub) = (self.shield.core(), self.shield.hub());
        let key = core.store.hashed(&KEY);
        let ticket = core.tickets.take(&key, self.resource(), &hub.ledger);
        let began = hub.ledger.tick();
        step();
        let payload = self.row.load(SeqCst);
        let stamp = hub.ledger.stamp(Arc::clone(&ticket.flag), began, &[tag()]);
        let capture = Capture { payload, weight: 0, limits: Limits::default(), tags: Vec::new() };
        let answer = Answer::new(capture, Class::Found, stamp, Duration::ZERO);
        let term = Term { until: answer.deadline(LONG), ttl: LONG };
        let (answer, refresh_at, place) = (&*answer, term.until, Place::Nursery);
        let filing = Filing { layer: LAYER, key: &key, answer, term, refresh_at, place };
        core.store.put(filing, &hub.counters);
        payload
    }
}

/// Two readers race two writers, and a last read comes after them all.
fn race(write: fn(&World)) {
    let world = World::new();
    let read_twice: fn(&World) = |world| (0..2).for_each(|_| world.read());
    let threads = [read_twice, read_twice, write, write].map(|part| {
        let world = Arc::clone(&world);
        thread::spawn(move || part(&world))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    world.read();
    assert_eq!(world.hit(), Some(2), "the key is cacheable afterwards");
    assert_eq!(world.shield.core().tickets.len(), 0);
}

#[test]
fn no_read_is_older_than_an_invalidation() {
    explore(|| race(|world| world.write(Change::Invalidate(Subject::Resource(world.resource())))));
}

#[test]
fn no_read_is_older_than_an_invalidation_of_its_tag() {
    explore(|| race(|world| world.write(Change::Invalidate(Subject::Tag(tag())))));
}

#[test]
fn no_fresh_copy_is_older_than_an_expire() {
    explore(|| race(|world| world.write(Change::Expire(Subject::Resource(world.resource())))));
    explore(|| race(|world| world.write(Change::Expire(Subject::Tag(tag())))));
}

#[test]
fn no_read_is_older_than_a_clear() {
    explore(|| race(|world| world.write(Change::Clear)));
}

#[test]
fn no_read_is_older_than_a_commit_under_a_guard() {
    explore(|| {
        race(|world| {
            let (hub, resource) = (world.shield.hub(), world.resource());
            let guard = GuardId(hub.new_layer().0);
            hub.apply(Change::OpenGuard { resource, guard, lease: LONG });
            world.acknowledged.fetch_max(world.commit(), SeqCst);
            hub.apply(Change::CloseGuard { resource, guard });
        });
    });
}

#[test]
fn concurrent_misses_have_one_pilot() {
    explore(|| {
        let world = World::new();
        let callers = [(); 3].map(|()| {
            let world = Arc::clone(&world);
            thread::spawn(move || {
                let core = world.shield.core();
                let take = || {
                    core.tickets.take(&core.store.hashed(&KEY), world.resource(), &core.hub.ledger)
                };
                // A ticket that is on its way out must not take its successor with it.
                drop(take());
                let ticket = take();
                (ticket.flights.board(LAYER, Instant::now(), LONG), ticket)
            })
        });
        let boardings = callers.map(|caller| caller.join().unwrap());
        assert_eq!(boardings.iter().filter(|(it, _)| matches!(it, Boarding::Pilot(_))).count(), 1);
    });
}
