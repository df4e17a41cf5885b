//! How often a key must have been asked for to get into a full store.
//!
//! A high bar suits steady favourites, and a low one keys that are hot for a while. So the bar is
//! always on trial: do the keys that it just kept out come back sooner than those that were evicted?

use std::mem::take;

use super::{key::Slot, popularity::MOST};

const LOWEST: u8 = 2;
/// Keys share counters, so one in a hundred of a scan's seems to have been asked for twice.
const SCAN_PROOF: u8 = 3;
const FIRST: u8 = 4;
/// Above any count.
const SHUT: u8 = MOST as u8 + 1;
/// The bar falls if those kept out come back this many times as often. Near misses always do a
/// little better than victims, which were picked for being idle.
const CLEARLY: f64 = 4.0;
/// A share of a trial's turnover that is too small to matter.
const SLIGHT: u64 = 16;
/// After this many near misses in a row one gets in, so that there are victims to compare with.
const TRICKLE: u8 = 32;

pub(super) struct Bar {
    /// The requests that a key of a usual size needs.
    height: u8,
    /// Keys that have left during this trial, by hash. A newer one overwrites an older.
    ghosts: Vec<Option<(u16, Fate)>>,
    room_for_ghosts: usize,
    evicted: Tally,
    near_misses: Tally,
    /// The weight of all that was kept out and is no scan's.
    repeats: u64,
    near_misses_in_a_row: u8,
}

#[derive(Clone, Copy)]
enum Fate {
    Evicted,
    NearMiss,
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    returns: u64,
}

impl Tally {
    fn returns_per_byte(&self) -> f64 {
        self.returns as f64 / self.bytes.max(1) as f64
    }
}

impl Bar {
    pub(super) fn new(bytes: usize) -> Self {
        Self {
            height: FIRST,
            ghosts: Vec::new(),
            room_for_ghosts: (bytes / size_of::<Option<(u16, Fate)>>()).max(1),
            evicted: Tally::default(),
            near_misses: Tally::default(),
            repeats: 0,
            near_misses_in_a_row: 0,
        }
    }

    /// Each step above the lowest counts once for every `usual` entry whose room this one takes.
    /// But the hottest keys get in whatever their size, unless the store is shut.
    pub(super) fn admits(&mut self, requests: u8, weight: u32, usual: u64) -> bool {
        let size = ((u64::from(weight) + usual / 2) / usual.max(1)).max(1);
        let by_size = u64::from(LOWEST) + u64::from(self.height - LOWEST) * size;
        let needed = by_size.min(MOST.max(self.height.into()));
        self.near_misses_in_a_row += u8::from(self.is_near(requests));
        let is_admitted = u64::from(requests) >= needed || self.near_misses_in_a_row > TRICKLE;
        if is_admitted {
            self.near_misses_in_a_row = 0;
        }
        is_admitted
    }

    fn is_near(&self, requests: u8) -> bool {
        requests + 1 >= self.height
    }

    pub(super) fn note_refusal(&mut self, slot: Slot, requests: u8, weight: u32) {
        if requests >= SCAN_PROOF {
            self.repeats += u64::from(weight);
        }
        if self.is_near(requests) {
            self.note_leaving(slot, weight, Fate::NearMiss);
        }
    }

    pub(super) fn note_eviction(&mut self, slot: Slot, weight: u32) {
        self.note_leaving(slot, weight, Fate::Evicted);
    }

    fn note_leaving(&mut self, slot: Slot, weight: u32, fate: Fate) {
        self.tally(fate).bytes += u64::from(weight);
        self.ghosts.resize(self.room_for_ghosts, None);
        self.ghosts[slot.shard(self.room_for_ghosts)] = Some((slot.mark(), fate));
    }

    /// A key that is up for admission after it has left has come back.
    pub(super) fn note_candidate(&mut self, slot: Slot) {
        let Some(ghost) = self.ghosts.get_mut(slot.shard(self.room_for_ghosts)) else { return };
        if let Some((_, fate)) = ghost.take_if(|(mark, _)| *mark == slot.mark()) {
            self.tally(fate).returns += 1;
        }
    }

    fn tally(&mut self, fate: Fate) -> &mut Tally {
        match fate {
            Fate::Evicted => &mut self.evicted,
            Fate::NearMiss => &mut self.near_misses,
        }
    }

    /// Moves the bar one step at most, and starts the next trial.
    pub(super) fn end_trial(&mut self, turnover: u64) {
        let (evicted, near) = (take(&mut self.evicted), take(&mut self.near_misses));
        let matters = |bytes| bytes > turnover / SLIGHT;
        let is_out_of_reach =
            matters(take(&mut self.repeats)) && !matters(near.bytes) && near.returns == 0;
        let lets_in_a_scan = self.height < SCAN_PROOF && near.returns == 0;
        if near.returns_per_byte() > CLEARLY * evicted.returns_per_byte() || is_out_of_reach {
            self.height = LOWEST.max(self.height - 1);
        } else if matters(evicted.bytes) || lets_in_a_scan {
            self.height = SHUT.min(self.height + 1);
        }
        self.ghosts.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: u64 = 1000;

    /// Of the keys of each fate, how many leave and how many of those come back.
    fn after_trial(height: u8, near_misses: [u64; 2], evicted: [u64; 2]) -> u8 {
        let mut bar = Bar { height, ..Bar::new(1 << 16) };
        (0..near_misses[0]).for_each(|key| bar.note_refusal(Slot(key), height - 1, 1));
        (0..evicted[0]).for_each(|key| bar.note_eviction(Slot(KEYS + key), 1));
        (0..near_misses[1])
            .chain(KEYS..KEYS + evicted[1])
            .for_each(|key| bar.note_candidate(Slot(key)));
        bar.end_trial(KEYS);
        bar.height
    }

    #[test]
    fn it_falls_if_near_misses_come_back_and_rises_if_victims_do() {
        assert_eq!([2, 5, 16].map(|bar| after_trial(bar, [200, 100], [200, 10])), [2, 4, 15]);
        assert_eq!([2, 5, 16].map(|bar| after_trial(bar, [200, 20], [200, 10])), [3, 6, 16]);
    }

    #[test]
    fn it_stays_while_it_keeps_many_out_and_evicts_few() {
        assert_eq!(after_trial(5, [200, 20], [10, 1]), 5);
        assert_eq!(after_trial(16, [KEYS, 0], [30, 0]), 16);
    }

    #[test]
    fn a_scan_raises_it_to_three_and_leaves_it_there_or_above() {
        assert_eq!(after_trial(2, [KEYS, 0], [30, 0]), 3);
        assert_eq!([3, 9].map(|bar| after_trial(bar, [5, 0], [0, 0])), [3, 9]);
    }

    #[test]
    fn it_falls_if_keys_in_demand_come_nowhere_near_it() {
        let mut bar = Bar { height: SHUT, ..Bar::new(0) };
        (0..KEYS).for_each(|key| bar.note_refusal(Slot(key), 5, 1));
        bar.end_trial(KEYS);
        assert_eq!(bar.height, SHUT - 1);
    }

    #[test]
    fn a_larger_entry_needs_more_requests() {
        let least = |weight| (0..SHUT).find(|&requests| Bar::new(0).admits(requests, weight, 1000));
        assert_eq!([100, 1400, 3000, 10_000].map(least), [4, 4, 8, 15].map(Some));
    }

    #[test]
    fn a_trickle_of_near_misses_gets_in() {
        let mut bar = Bar::new(0);
        assert_eq!((0..330).filter(|_| bar.admits(FIRST - 1, 1, 1)).count(), 10);
        assert!((0..330).all(|_| !bar.admits(FIRST - 2, 1, 1)));
    }
}
