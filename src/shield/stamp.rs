//! What an answer carries to prove that no write has overtaken it.

use std::{iter, sync::Arc};

use tokio::time::Instant;

use super::{Flag, Moment, Seq};
use crate::time::PackedInstant;

/// The start of an answer's load, and the flags of its resource and tags.
#[derive(Clone)]
pub struct Stamp {
    seq: Seq,
    born: PackedInstant,
    pub(crate) resource: Arc<Flag>,
    riders: Option<Arc<Riders>>,
}

/// What most answers do without, and so is kept apart.
struct Riders {
    tags: Vec<Arc<Flag>>,
    lag_ends: Option<Instant>,
}

impl Stamp {
    pub(super) fn new(
        began: Moment,
        resource: Arc<Flag>,
        tags: Vec<Arc<Flag>>,
        lag_ends: Option<Instant>,
    ) -> Self {
        let has_riders = !tags.is_empty() || lag_ends.is_some();
        let riders = has_riders.then(|| Arc::new(Riders { tags, lag_ends }));
        Self { seq: began.seq, born: began.at.into(), resource, riders }
    }

    pub(crate) fn began(&self) -> Moment {
        Moment { seq: self.seq, at: self.born.into() }
    }

    #[inline]
    pub(crate) fn tags(&self) -> &[Arc<Flag>] {
        self.riders.as_ref().map_or(&[], |riders| &riders.tags)
    }

    /// Set if the load may have read a lagging replica: the answer is no good from then on.
    pub(crate) fn lag_ends(&self) -> Option<Instant> {
        self.riders.as_ref()?.lag_ends
    }

    #[cfg(feature = "redis")]
    pub(crate) fn restated(self, began: Moment, lag_ends: Option<Instant>) -> Self {
        let tags = self.tags().to_vec();
        Self::new(began, self.resource, tags, lag_ends)
    }

    fn flags(&self) -> impl Iterator<Item = &Arc<Flag>> {
        iter::once(&self.resource).chain(self.tags())
    }

    /// Neither invalidated nor expired.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        self.flags().all(|flag| flag.upholds(self.seq))
    }

    pub(crate) fn is_void(&self) -> bool {
        self.flags().any(|flag| flag.is_void())
    }

    /// Whether a request that began at `start` may have this answer. What was invalidated after
    /// the request began doesn't count against it.
    pub(crate) fn was_good_at(&self, start: Moment) -> bool {
        self.flags().all(|flag| flag.was_live_at(start.seq))
            && self.lag_ends().is_none_or(|end| start.at < end || start.seq < self.seq)
    }

    /// `end`, or the end of the replica lag if that is sooner.
    pub(crate) fn cut_short(&self, end: Instant) -> Instant {
        self.lag_ends().map_or(end, |lag_ends| lag_ends.min(end))
    }

    #[inline]
    pub(crate) fn seq(&self) -> Seq {
        self.seq
    }

    /// Makes this answer no better than `source`, from which it was made.
    pub(crate) fn derived_from(self, source: &Self) -> Self {
        let lag_ends = self.lag_ends().into_iter().chain(source.lag_ends()).min();
        let inherited = source.flags().filter(|flag| !Arc::ptr_eq(flag, &self.resource));
        let tags = self.tags().iter().chain(inherited).cloned().collect();
        Self::new(source.began(), self.resource, tags, lag_ends)
    }
}
