//! The live filter, and the loads that replace it without losing an insert.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    LoadError,
    filter::{Bits, Filter, Sizing},
    outpost::Outpost,
};
use crate::{
    GateStats,
    shield::{Fingerprint, IdTable, Journal},
};

/// Inserts from this long before a load are carried over too. The ids may have been fetched
/// before the load was called, or the insert's transaction may not have committed yet.
const GRACE: Duration = Duration::from_mins(1);
/// Inserts that one load can carry over.
const JOURNAL_ROOM: usize = 1 << 20;
const STRANDED: &str = "the gate was ordered to reload, and lets every id through until it is \
    loaded again: fill it with `KnownIds::rebuild_every`, which does that";

pub(super) struct IdSet {
    outpost: Outpost,
    live: ArcSwapOption<Filter>,
    books: Mutex<Books>,
    pub(super) rebuild_wanted: Arc<Notify>,
}

struct Books {
    sizing: Sizing,
    journal: Journal,
    /// When each load in progress began.
    loads: Vec<Instant>,
    /// The start of the live filter's load.
    live_since: Option<Start>,
    loads_begun: u64,
    /// Whether a task loads it again on demand.
    rebuilds: bool,
    /// Loads up to this number began before the set was distrusted, and can't go live.
    distrusted_through: u64,
    has_loaded: bool,
    forgotten: u64,
    last_error: Option<String>,
}

#[derive(Clone, Copy)]
struct Start {
    at: Instant,
    /// Two loads may begin at one instant.
    number: u64,
}

/// A load in progress. If it is dropped, the live filter stays as it was.
pub(super) struct Load<'a> {
    set: &'a IdSet,
    began: Start,
    capacity: usize,
    bits: Option<Bits>,
}

impl IdSet {
    pub(super) fn new(sizing: Sizing) -> Self {
        let books = Books {
            sizing,
            journal: Journal::default(),
            loads: Vec::new(),
            live_since: None,
            loads_begun: 0,
            rebuilds: false,
            distrusted_through: 0,
            has_loaded: false,
            forgotten: 0,
            last_error: None,
        };
        Self {
            outpost: Outpost::default(),
            live: ArcSwapOption::empty(),
            books: Mutex::new(books),
            rebuild_wanted: Arc::default(),
        }
    }

    pub(super) fn resize(&self, change: impl FnOnce(&mut Sizing)) {
        change(&mut self.books.lock().sizing);
    }

    #[inline]
    pub(super) fn may_contain(&self, id: Fingerprint) -> bool {
        !self.outpost.refuses(id) && self.filter_passes(id)
    }

    fn filter_passes(&self, id: Fingerprint) -> bool {
        self.live.load().as_ref().is_none_or(|filter| filter.contains(id))
    }

    pub(super) fn note_rebuilder(&self) {
        self.books.lock().rebuilds = true;
    }

    pub(super) fn count_forgotten(&self) {
        self.books.lock().forgotten += 1;
    }

    pub(super) fn begin_load(&self) -> Result<Load<'_>, LoadError> {
        let at = Instant::now();
        let mut books = self.books.lock();
        books.loads_begun += 1;
        books.loads.push(at);
        let began = Start { at, number: books.loads_begun };
        let mut sizing = books.sizing;
        let held = self.live.load().as_ref().map_or(0, |filter| filter.ids());
        if held > sizing.capacity {
            sizing.capacity = held.saturating_add(held / 2);
        }
        drop(books);
        let mut load = Load { set: self, began, capacity: sizing.capacity, bits: None };
        load.bits = Some(Bits::new(sizing).map_err(|cause| LoadError::Source(cause.into()))?);
        Ok(load)
    }

    /// Lets every id through until the next load.
    pub(super) fn open(&self) {
        self.retire_filter(&mut self.books.lock());
    }

    fn retire_filter(&self, books: &mut Books) {
        books.live_since = None;
        self.outpost.stand_down();
        self.live.store(None);
        self.rebuild_wanted.notify_one();
    }

    /// Keeps the failure for stats, and logs it.
    pub(super) fn report(&self, result: &Result<(), LoadError>) {
        self.books.lock().last_error = result.as_ref().err().map(LoadError::to_string);
        match result {
            Ok(()) => {}
            // Usual at start-up, when a follower orders a reload during the first scan.
            Err(LoadError::Overtaken) if self.rebuilds() => {
                tracing::info!("a load of the gate's ids was overtaken, and will be repeated");
            }
            Err(error) => tracing::warn!(%error, "the gate's ids were not loaded"),
        }
    }
}

impl Load<'_> {
    pub(super) fn add(&mut self, id: Fingerprint) {
        if let Some(bits) = &mut self.bits {
            bits.set(id);
        }
    }

    pub(super) fn finish(mut self) -> Result<(), LoadError> {
        let mut books = self.set.books.lock();
        // A load that began later may have ids that this one lacks.
        if books.live_since.is_some_and(|live| live.number > self.began.number) {
            return Ok(());
        }
        let overrun = books.journal.lost_through.is_some_and(|lost| lost + GRACE >= self.began.at);
        let is_trusted = self.began.number > books.distrusted_through;
        let bits = self.bits.take().filter(|_| !overrun && is_trusted);
        let mut bits = bits.ok_or(LoadError::Overtaken)?;
        books.forget_old_inserts(Instant::now());
        books.journal.ids().for_each(|id| bits.set(id));
        books.has_loaded = true;
        books.live_since = Some(self.began);
        self.set.outpost.stand_for(bits.sole_sieve());
        let filter = Filter::new(bits, self.capacity);
        if filter.ids() > filter.capacity {
            self.set.rebuild_wanted.notify_one();
        }
        self.set.live.store(Some(Arc::new(filter)));
        Ok(())
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        let mut books = self.set.books.lock();
        if let Some(place) = books.loads.iter().position(|&began| began == self.began.at) {
            books.loads.swap_remove(place);
        }
    }
}

impl Books {
    fn forget_old_inserts(&mut self, now: Instant) {
        if self.has_loaded {
            let earliest = self.loads.iter().copied().min().unwrap_or(now);
            self.journal.forget_while(|inserted| inserted + GRACE < earliest);
        }
    }
}

impl IdTable for IdSet {
    fn insert(&self, id: Fingerprint) {
        let now = Instant::now();
        let mut books = self.books.lock();
        books.forget_old_inserts(now);
        books.journal.record(id, now, JOURNAL_ROOM);
        let live = self.live.load();
        let Some(filter) = live.as_ref() else { return };
        let was_full = filter.ids() > filter.capacity;
        if let Some(folded) = filter.insert(id) {
            self.live.store(Some(Arc::new(folded)));
        }
        if filter.ids() <= filter.capacity {
            return self.outpost.insert(id);
        }
        // More ids would clog the sieve, which the filter's rate counts on.
        self.outpost.stand_down();
        if !was_full {
            self.rebuild_wanted.notify_one();
        }
    }

    fn distrust(&self) {
        let mut books = self.books.lock();
        books.distrusted_through = books.loads_begun;
        let is_stranded = books.live_since.is_some() && !books.rebuilds;
        self.retire_filter(&mut books);
        if is_stranded {
            books.last_error = Some(STRANDED.to_owned());
            drop(books);
            tracing::warn!("{STRANDED}");
        }
    }

    fn scanned_at(&self) -> Option<Instant> {
        let books = self.books.lock();
        books.loads.iter().copied().chain(books.live_since.map(|start| start.at)).min()
    }

    fn rebuilds(&self) -> bool {
        self.books.lock().rebuilds
    }

    fn stats(&self) -> GateStats {
        let books = self.books.lock();
        let live = self.live.load();
        let filter = live.as_deref();
        GateStats {
            live: filter.is_some(),
            ids: filter.map_or(0, Filter::ids),
            capacity: filter.map_or(books.sizing.capacity, |filter| filter.capacity),
            bytes: filter.map_or(0, Filter::bytes),
            forgotten: books.forgotten,
            last_error: books.last_error.clone(),
        }
    }
}

impl Drop for IdSet {
    /// Lets a rebuild task see that it is no longer needed.
    fn drop(&mut self) {
        self.rebuild_wanted.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outpost_is_on_duty_whenever_a_load_has_fitted_and_the_set_is_not_overfull() {
        let set = IdSet::new(Sizing { capacity: 100, false_positive_rate: 0.0001, seed: 1 });
        let load = |ids| {
            let mut load = set.begin_load().unwrap();
            (0..ids).for_each(|id| load.add(Fingerprint(id)));
            load.finish().unwrap();
        };
        let is_on_duty = || (1000..1100).any(|id| set.outpost.refuses(Fingerprint(id)));
        assert!(!is_on_duty());
        load(99);
        set.insert(Fingerprint(99));
        assert!(is_on_duty());
        set.insert(Fingerprint(100));
        assert!(!is_on_duty());
        set.distrust();
        load(50);
        assert!(is_on_duty());
    }
}
