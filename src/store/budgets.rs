//! What stays in memory.
//!
//! A found answer starts in the nursery, a queue that admits all, and stays while it gets hits.
//! From there it goes to moka, which evicts what was used least recently. Once moka is full it is
//! offered only keys that are popular enough to clear a [`Bar`], so a scan flushes nothing in use.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicU64, Ordering},
};

use moka::{notification::RemovalCause, policy::EvictionPolicy, sync::Cache};
use papaya::Guard;
use parking_lot::Mutex;

use super::{
    Entry,
    bar::Bar,
    key::{BySlot, Slot},
    place::Place,
    popularity::Popularity,
    queue::{Popped, Queue},
    slots::Slots,
};
use crate::{protocol::Protocol, shield::Settings};

/// The nursery's share of the found budget when moka is full. By default the largest answer fits.
const NURSERY_SHARE: u64 = 48;
/// moka evicts in batches. It is made to catch up when this share of its budget has come in.
const OVERSHOOT: u64 = 256;
/// The shares that count requests, and that remember the keys that have left.
const POPULARITY_SHARE: u64 = 56;
const BAR_SHARE: u64 = 512;
/// A season ends when this share has left the nursery. It is well under moka's, so a hot entry is
/// heard of again before newer ones can push it out.
const SEASON_SHARE: u64 = 2;
/// Seasons after which the counts are halved.
const HALF_LIFE: u64 = 24;
/// Items of litter that one new entry clears away, at most.
const TIDIED: usize = 4;

type Moka = Cache<Slot, (), BySlot>;

pub(super) struct Budgets<P: Protocol> {
    slots: Arc<Slots<P>>,
    nursery: Queue,
    main: Moka,
    popularity: Popularity,
    bar: Arc<Mutex<Bar>>,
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
    let shares = [NURSERY_SHARE, OVERSHOOT, POPULARITY_SHARE, BAR_SHARE];
    budget - shares.map(|share| budget / share).iter().sum::<u64>()
}

/// It holds only the slots' names. Even a weight for a value would add 16 B to each.
fn moka_for<P: Protocol>(slots: &Arc<Slots<P>>, bar: &Arc<Mutex<Bar>>, budget: u64) -> Moka {
    let (weighed, emptied, bar) = (Arc::clone(slots), Arc::clone(slots), Arc::clone(bar));
    Cache::builder()
        .max_capacity(budget)
        .weigher(move |&slot, ()| weighed.get(slot, &weighed.guard()).map_or(1, |it| it.weight))
        .eviction_policy(EvictionPolicy::lru())
        .eviction_listener(move |slot: Arc<Slot>, (), cause| {
            let (guard, is_mokas) = (emptied.guard(), |it: &Entry<P>| it.place.is(Place::Main));
            if cause == RemovalCause::Size
                && let Some(victim) = emptied.remove_if(*slot, is_mokas, &guard)
            {
                bar.lock().note_eviction(*slot, victim.weight);
            }
        })
        .build_with_hasher(BySlot::default())
}

impl<P: Protocol> Budgets<P> {
    pub(super) fn new(settings: &Settings, slots: &Arc<Slots<P>>) -> Self {
        let bytes = |share| usize::try_from(settings.found_budget / share).unwrap_or(usize::MAX);
        let bar = Arc::new(Mutex::new(Bar::new(bytes(BAR_SHARE))));
        let main = moka_for(slots, &bar, main_budget(settings));
        Self {
            slots: Arc::clone(slots),
            nursery: Queue::default(),
            main,
            popularity: Popularity::new(bytes(POPULARITY_SHARE)),
            bar,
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
            None => {
                self.offer(slot, weight);
                // The new answer may be larger, and take room that the nursery has borrowed.
                self.drain(Place::Nursery, &self.nursery, guard);
            }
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

    /// A store with room for all stays in one season, and its hits soon write nothing.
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
            return Place::Main;
        }
        let usual_weight = self.main.weighted_size() / self.main.entry_count().max(1);
        let mut bar = self.bar.lock();
        bar.note_candidate(slot);
        if bar.admits(requests, entry.weight, usual_weight) {
            Place::Main
        } else if entry.hits() > 0 {
            Place::Reprieved
        } else {
            bar.note_refusal(slot, requests, entry.weight);
            Place::Gone
        }
    }

    fn age(&self, weight: u32) {
        let season = self.settings.found_budget.div_ceil(SEASON_SHARE);
        let before = self.turnover.fetch_add(weight.into(), Ordering::Relaxed);
        let after = before.wrapping_add(weight.into());
        let has_ended = |period: u64| before / period != after / period;
        if has_ended(season) {
            self.bar.lock().end_trial(season);
            self.season.0.store((after / season) as u8, Ordering::Relaxed);
        }
        if has_ended(season.saturating_mul(HALF_LIFE)) {
            self.popularity.halve();
        }
    }

    fn offer(&self, slot: Slot, weight: u32) {
        self.main.insert(slot, ());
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
