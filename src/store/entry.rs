//! One stored copy.

use std::{
    borrow::Borrow,
    num::NonZeroU16,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Answer, Kept, Term,
    kept::Pace,
    key::{Slot, key_size},
    place::{AtomicPlace, Place},
};
use crate::{
    Class,
    protocol::{Limits, Protocol},
    shield::{Ledger, Stamp},
    sync::AtomicU64,
    time::RoughSpan,
};

/// Hits that are counted in each season. Later ones write nothing to the entry.
const COUNTED_HITS: u8 = 4;
/// What moka, the slots, the flag and the allocator spend on an entry, beyond its own size.
const BOOKKEEPING: usize = 520;

/// A tag's flag and its row in the ledger, should no other entry share them.
const PER_TAG: usize = 128;

/// It holds its answer by value, with what a hit reads at the front: most of a hit's time goes
/// to waiting for memory.
#[repr(C)]
pub(crate) struct Entry<P: Protocol> {
    pub(crate) key: P::Key,
    /// From the start of its load until shortly before `refresh_at`.
    pub(crate) prime: RoughSpan,
    /// The ledger's count of changes when the flags were last seen to stand.
    checked: AtomicU64,
    /// Enough of the resource's name to tell it from others in one call.
    pub(crate) resource: NonZeroU16,
    pub(crate) class: Class,
    hits: AtomicU8,
    season: AtomicU8,
    pub(super) place: AtomicPlace,
    pub(crate) payload: P::Answer,

    /// From here on a hit should start a refresh. Never after the end of the term.
    pub(crate) refresh_at: Instant,
    pub(crate) stamp: Stamp,
    term: Term,
    limits: Limits,
    payload_weight: usize,
    pub(super) weight: u32,
    load_time: Duration,
    /// Names the URL, if the key is one of its header variants.
    pub(super) family: Option<Slot>,
    pace: OnceLock<Arc<Pace>>,
}

impl<P: Protocol> Entry<P> {
    pub(super) fn new(
        (key, family): (P::Key, Option<Slot>),
        answer: &Answer<P>,
        (term, refresh_at): (Term, Instant),
        place: Place,
    ) -> Self {
        let weight = BOOKKEEPING
            + size_of::<Self>()
            + key_size::<P::Probe>(key.borrow())
            + answer.weight
            + PER_TAG * answer.stamp.tags.len();
        Self {
            key,
            prime: RoughSpan::new(answer.born(), refresh_at),
            checked: u64::MAX.into(),
            resource: answer.stamp.resource.subject().brief(),
            class: answer.class,
            hits: 0.into(),
            season: 0.into(),
            place: place.into(),
            payload: answer.payload.clone(),
            refresh_at,
            stamp: answer.stamp.clone(),
            term,
            limits: answer.limits,
            payload_weight: answer.weight,
            weight: u32::try_from(weight).unwrap_or(u32::MAX),
            load_time: answer.load_time,
            family,
            pace: OnceLock::new(),
        }
    }

    /// Neither invalidated nor expired. The flags are read only if anything at all has changed.
    #[inline]
    pub(crate) fn is_current(&self, ledger: &Ledger) -> bool {
        let changes = ledger.changes();
        if self.checked.load(Ordering::Relaxed) == changes {
            return true;
        }
        let is_current = self.stamp.is_current();
        if is_current {
            self.checked.store(changes, Ordering::Relaxed);
        }
        is_current
    }

    /// A copy for the stages, which may hold it for as long as they like.
    pub(crate) fn check_out(&self) -> Kept<P> {
        let answer = Answer {
            stamp: self.stamp.clone(),
            payload: self.payload.clone(),
            class: self.class,
            limits: self.limits,
            weight: self.payload_weight,
            load_time: self.load_time,
        };
        let pace = self.pace.get_or_init(|| Arc::new(Pace::new(answer.born())));
        Kept {
            answer: Arc::new(answer),
            term: self.term,
            refresh_at: self.refresh_at,
            pace: Arc::clone(pace),
        }
    }

    /// Returns whether this is one of the entry's first few hits in this season.
    #[inline]
    pub(super) fn note_hit(&self, season: u8) -> bool {
        let is_new_season = self.season.load(Ordering::Relaxed) != season;
        let hits = if is_new_season { 0 } else { self.hits() };
        if hits < COUNTED_HITS {
            self.season.store(season, Ordering::Relaxed);
            self.hits.store(hits + 1, Ordering::Relaxed);
        }
        hits < COUNTED_HITS
    }

    /// Its hits in the last season in which it had any.
    #[inline]
    pub(super) fn hits(&self) -> u8 {
        self.hits.load(Ordering::Relaxed)
    }

    pub(super) fn forget_hits(&self) {
        self.hits.store(0, Ordering::Relaxed);
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        self.hits() > 0 && now < self.term.until && self.stamp.is_current()
    }
}
