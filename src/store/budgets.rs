//! What stays in memory.
//!
//! A found answer starts in the nursery, a queue that admits all, so a newly hot key hits at once.
//! From there it goes to moka, which evicts what was used least recently. Once moka is full it is
//! offered only what is more popular than its last victims, so a scan flushes nothing.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicU64, Ordering},
};

use moka::{notification::RemovalCause, policy::EvictionPolicy, sync::Cache};
use papaya::Guard;

use super::{
    Entry,
    key::{BySlot, Slot},
    place::Place,
    popularity::Popularity,
    queue::{Popped, Queue},
    slots::Slots,
};
use crate::{protocol::Protocol, shield::Settings};

/// The nursery's share of the found budget when moka is full.
const NURSERY_SHARE: u64 = 32;
/// moka evicts in batches. It is made to catch up when this share of its budget has come in.
const OVERSHOOT: u64 = 256;
/// The share that counts requests.
const POPULARITY_SHARE: u64 = 64;
/// Seasons after which those counts are halved.
const HALF_LIFE: u64 = 6;
/// Items of litter that one new entry clears away, at most.
const TIDIED: usize = 4;

pub(super) struct Budgets<P: Protocol> {
    slots: Arc<Slots<P>>,
    nursery: Queue,
    /// Holds only weights. The answers are in the slots.
    main: Cache<Slot, u32, BySlot>,
    popularity: Arc<Popularity>,
    absent: Queue,
    pinned: Queue,
    settings: Settings,
    /// What moka held when it last caught up, and what has been offered to it since.
    settled: AtomicU64,
    offered: AtomicU64,
    /// The weight of all that has left the nursery.
    turnover: AtomicU64,
    season: Season,
}

/// On a cache line of its own, since every hit reads it.
#[derive(Default)]
#[repr(align(128))]
struct Season(AtomicU8);

/// What the store holds, in entries and in bytes for each budget.
pub(crate) struct Usage {
    pub(crate) entries: usize,
    pub(crate) found: u64,
    pub(crate) absent: u64,
    pub(crate) pinned: u64,
}

fn main_budget(settings: &Settings) -> u64 {
    let budget = settings.found_budget;
    budget - budget / NURSERY_SHARE - budget / POPULARITY_SHARE - budget / OVERSHOOT
}

impl<P: Protocol> Budgets<P> {
    pub(super) fn new(settings: &Settings, slots: &Arc<Slots<P>>) -> Self {
        let popularity = Arc::new(Popularity::new(settings.found_budget / POPULARITY_SHARE));
        let (evicted_from, judge) = (Arc::clone(slots), Arc::clone(&popularity));
        let main = Cache::builder()
            .max_capacity(main_budget(settings))
            .weigher(|_, &weight| weight)
            .eviction_policy(EvictionPolicy::lru())
            .eviction_listener(move |slot: Arc<Slot>, weight, cause| {
                if cause == RemovalCause::Size {
                    judge.set_bar_by(*slot, weight);
                    let guard = evicted_from.guard();
                    evicted_from.remove_if(*slot, |entry| entry.place.is(Place::Main), &guard);
                }
            })
            .build_with_hasher(BySlot::default());
        Self {
            slots: Arc::clone(slots),
            nursery: Queue::default(),
            main,
            popularity,
            absent: Queue::default(),
            pinned: Queue::default(),
            settings: settings.clone(),
            settled: 0.into(),
            offered: 0.into(),
            turnover: 0.into(),
            season: Season::default(),
        }
    }

    /// The slot is filled before it is charged, so no eviction can come too early to empty it.
    pub(super) fn insert(&self, slot: Slot, entry: Entry<P>, guard: &impl Guard) {
        let (place, weight, item) = (entry.place.get(), entry.weight, (slot, entry.stamp.seq()));
        if let Some(old) = self.slots.insert(slot, entry, guard)
            && self.release(old) == Place::Main
            && place != Place::Main
        {
            self.main.invalidate(&slot);
        }
        match self.queue(place) {
            Some(queue) => {
                queue.add(item, weight);
                self.drain(place, queue, guard);
            }
            None => self.offer(slot, weight),
        }
    }

    pub(super) fn remove(&self, slot: Slot, entry: &Entry<P>, guard: &impl Guard) {
        // moka first: the other way round, this could take a successor's charge away.
        if entry.place.is(Place::Main) {
            self.main.invalidate(&slot);
            self.remove_if(slot, |it| it.place.is(Place::Main), guard);
        } else {
            self.remove_if(slot, |it| std::ptr::eq(it, entry), guard);
        }
    }

    /// Only an entry's first hits in each season are counted, since counting writes shared state.
    /// That is all of them for the entries that eviction must choose between.
    #[inline(always)]
    pub(super) fn note_hit(&self, slot: Slot, entry: &Entry<P>) {
        if entry.has_hits_to_count(self.season()) {
            self.count_hit(slot, entry);
        }
    }

    #[cold]
    fn count_hit(&self, slot: Slot, entry: &Entry<P>) {
        entry.count_hit(self.season());
        if entry.place.is(Place::Main) {
            self.popularity.count(slot, 1);
            self.main.get(&slot);
        }
    }

    /// A season lasts until a whole budget's worth has left the nursery. A store with
    /// room for all stays in one season, and its hits soon write nothing.
    #[inline]
    pub(super) fn season(&self) -> u8 {
        self.season.0.load(Ordering::Relaxed)
    }

    pub(super) fn usage(&self) -> Usage {
        Usage {
            found: self.settle() + self.nursery.bytes(),
            entries: self.slots.len(),
            absent: self.absent.bytes(),
            pinned: self.pinned.bytes(),
        }
    }

    fn queue(&self, place: Place) -> Option<&Queue> {
        match place {
            Place::Nursery | Place::Reprieved => Some(&self.nursery),
            Place::Absent => Some(&self.absent),
            Place::Pinned => Some(&self.pinned),
            Place::Main | Place::Gone => None,
        }
    }

    /// The nursery borrows half of what moka has yet to fill, so moka has nothing to do until
    /// there is something to decide.
    fn allowance(&self, place: Place) -> u64 {
        match place {
            Place::Absent => self.settings.absent_budget,
            Place::Pinned => self.settings.pinned_budget,
            _ => self.settings.found_budget / NURSERY_SHARE + self.main_room() / 2,
        }
    }

    fn main_room(&self) -> u64 {
        let used = self.settled.load(Ordering::Relaxed) + self.offered.load(Ordering::Relaxed);
        main_budget(&self.settings).saturating_sub(used)
    }

    fn drain(&self, place: Place, queue: &Queue, guard: &impl Guard) {
        let mut tidied = 0;
        while tidied < TIDIED
            && let Some((item @ (slot, seq), why)) = queue.pop(self.allowance(place))
        {
            let is_queued_here = |entry: &&Entry<P>| {
                let its_queue = self.queue(entry.place.get());
                entry.stamp.seq() == seq && its_queue.is_some_and(|it| std::ptr::eq(it, queue))
            };
            match (self.slots.get(slot, guard).filter(is_queued_here), why) {
                (Some(entry), Popped::ForRoom) => self.move_on(slot, entry, guard),
                (Some(_), Popped::ToTidy) => queue.requeue(item),
                (None, _) => {}
            }
            tidied += usize::from(why == Popped::ToTidy);
        }
    }

    /// Drops the oldest entry of a queue, unless it has earned a place in moka or is in use.
    fn move_on(&self, slot: Slot, entry: &Entry<P>, guard: &impl Guard) {
        let (place, hits) = (entry.place.get(), entry.hits());
        let next = match place {
            Place::Nursery => {
                self.age(entry.weight);
                self.next_place(slot, entry, 1 + hits)
            }
            Place::Reprieved => self.next_place(slot, entry, hits),
            _ => Place::Gone,
        };
        if next == Place::Gone {
            self.remove_if(slot, |it| std::ptr::eq(it, entry), guard);
        } else if entry.place.change(place, next) {
            entry.forget_hits();
            if next == Place::Main {
                self.nursery.subtract(entry.weight);
                self.offer(slot, entry.weight);
            } else {
                self.nursery.requeue((slot, entry.stamp.seq()));
            }
        }
    }

    /// Old favourites can keep a hot key out of moka for as long as their counts last, and a large
    /// answer for ever. So an entry that has had hits goes round again, and stays while it gets more.
    fn next_place(&self, slot: Slot, entry: &Entry<P>, new_requests: u8) -> Place {
        let requests = self.popularity.count(slot, new_requests);
        if self.main_room() >= entry.weight.into() {
            // These will be the first victims.
            self.popularity.set_bar_by(slot, entry.weight);
            Place::Main
        } else if self.popularity.clears_the_bar(requests, entry.weight) {
            Place::Main
        } else if entry.hits() > 0 {
            Place::Reprieved
        } else {
            Place::Gone
        }
    }

    fn age(&self, weight: u32) {
        let before = self.turnover.fetch_add(weight.into(), Ordering::Relaxed);
        let [was, season] =
            [before, before + u64::from(weight)].map(|it| it / self.settings.found_budget);
        if season != was {
            self.season.0.store(season as u8, Ordering::Relaxed);
        }
        if season / HALF_LIFE != was / HALF_LIFE {
            self.popularity.halve();
        }
    }

    fn offer(&self, slot: Slot, weight: u32) {
        self.main.insert(slot, weight);
        let offered = self.offered.fetch_add(weight.into(), Ordering::Relaxed) + u64::from(weight);
        if offered > self.settings.found_budget / OVERSHOOT {
            self.settle();
        }
    }

    fn settle(&self) -> u64 {
        self.offered.store(0, Ordering::Relaxed);
        self.main.run_pending_tasks();
        let used = self.main.weighted_size();
        self.settled.store(used, Ordering::Relaxed);
        used
    }

    fn remove_if(&self, slot: Slot, doomed: impl Fn(&Entry<P>) -> bool, guard: &impl Guard) {
        if let Some(old) = self.slots.remove_if(slot, doomed, guard) {
            self.release(old);
        }
    }

    /// Takes an entry that has left its slot off its queue, and says where it was.
    fn release(&self, old: &Entry<P>) -> Place {
        let place = old.place.vacate();
        if let Some(queue) = self.queue(place) {
            queue.subtract(old.weight);
        }
        place
    }
}
