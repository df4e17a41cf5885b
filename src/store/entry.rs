//! One stored copy.

use std::{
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
    family::{Family, Listing},
    kept::Pace,
    key::key_size,
    place::{AtomicPlace, Place},
};
use crate::{
    Class,
    protocol::{Limits, Protocol},
    shield::{Ledger, Stamp},
    sync::AtomicU64,
    time::{PackedDuration, PackedInstant, RoughSpan},
};

/// Hits that are counted in each season. Later ones write nothing to the entry.
const COUNTED_HITS: u8 = 4;
/// What an entry costs beyond its own size: 260 B in moka, 100 B for its flag with its row in the
/// ledger, and 32 B in the slots.
const BOOKKEEPING: usize = 392;

/// A tag's flag and its row in the ledger, should no other entry share them.
const PER_TAG: usize = 128;

/// It holds its answer by value, with what a hit reads at the front: most of a hit's time goes
/// to waiting for memory.
#[repr(C)]
pub(crate) struct Entry<P: Protocol> {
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
    listing: Listing,
    pub(crate) payload: P::Answer,
    pub(crate) key: P::Key,

    pub(crate) stamp: Stamp,
    /// From here on a hit should start a refresh. Never after the end of the term.
    pub(crate) refresh_at: PackedInstant,
    until: PackedInstant,
    ttl: PackedDuration,
    /// `None` if the origin set none.
    limits: Option<Box<Limits>>,
    load_micros: u32,
    pub(super) weight: u32,
    /// Set if the key is one of a URL's header variants.
    pub(super) family: Option<Family>,
    pace: OnceLock<Arc<Pace>>,
}

impl<P: Protocol> Entry<P> {
    pub(super) fn new(
        (key, family, listing): (P::Key, Option<Family>, Listing),
        answer: &Answer<P>,
        (term, refresh_at): (Term, Instant),
        place: Place,
    ) -> Self {
        let weight = Self::overhead(&key, &answer.stamp).saturating_add(answer.weight);
        Self {
            key,
            prime: RoughSpan::new(answer.born(), refresh_at),
            checked: u64::MAX.into(),
            resource: answer.stamp.resource.subject().brief(),
            class: answer.class,
            hits: 0.into(),
            season: 0.into(),
            place: place.into(),
            listing,
            payload: answer.payload.clone(),
            stamp: answer.stamp.clone(),
            refresh_at: refresh_at.into(),
            until: term.until.into(),
            ttl: term.ttl.into(),
            limits: (answer.limits != Limits::default()).then(|| Box::new(answer.limits)),
            load_micros: u32::try_from(answer.load_time.as_micros()).unwrap_or(u32::MAX),
            weight: u32::try_from(weight).unwrap_or(u32::MAX),
            family,
            pace: OnceLock::new(),
        }
    }

    fn overhead(key: &P::Key, stamp: &Stamp) -> usize {
        BOOKKEEPING + size_of::<Self>() + key_size(key) + PER_TAG * stamp.tags().len()
    }

    pub(super) fn listed_family(&self) -> Option<Family> {
        self.family.filter(|_| self.listing == Listing::InTable)
    }

    /// Neither invalidated nor expired. The flags are read only if anything at all has changed.
    #[inline(always)]
    pub(crate) fn is_current(&self, ledger: &Ledger) -> bool {
        let changes = ledger.changes();
        self.checked.load(Ordering::Relaxed) == changes || self.check_flags(changes)
    }

    #[inline(never)]
    fn check_flags(&self, changes: u64) -> bool {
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
            limits: self.limits.as_deref().copied().unwrap_or_default(),
            weight: (self.weight as usize).saturating_sub(Self::overhead(&self.key, &self.stamp)),
            load_time: Duration::from_micros(self.load_micros.into()),
        };
        let pace = self.pace.get_or_init(|| Arc::new(Pace::new(answer.born())));
        Kept {
            answer: Arc::new(answer),
            term: Term { until: self.until.into(), ttl: self.ttl.into() },
            refresh_at: self.refresh_at.into(),
            pace: Arc::clone(pace),
        }
    }

    #[inline(always)]
    pub(super) fn has_hits_to_count(&self, season: u8) -> bool {
        self.hits() < COUNTED_HITS || self.season.load(Ordering::Relaxed) != season
    }

    pub(super) fn count_hit(&self, season: u8) {
        let is_new_season = self.season.load(Ordering::Relaxed) != season;
        let hits = if is_new_season { 0 } else { self.hits() };
        self.season.store(season, Ordering::Relaxed);
        self.hits.store(COUNTED_HITS.min(hits + 1), Ordering::Relaxed);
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
        self.hits() > 0 && now < self.until.into() && self.stamp.is_current()
    }
}
