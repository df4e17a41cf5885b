//! What an answer carries to prove that no write has overtaken it.

use std::{iter, sync::Arc};

use tokio::time::Instant;

use super::{Flag, Moment, Seq};

/// The start of an answer's load, and the flags of its resource and tags.
#[derive(Clone)]
#[repr(C)]
pub struct Stamp {
    pub(crate) began: Moment,
    pub(crate) resource: Arc<Flag>,
    pub(crate) tags: Vec<Arc<Flag>>,
    /// Set if the load may have read a lagging replica: the answer is no good from then on.
    pub(crate) lag_ends: Option<Instant>,
}

impl Stamp {
    fn flags(&self) -> impl Iterator<Item = &Arc<Flag>> {
        iter::once(&self.resource).chain(&self.tags)
    }

    /// Neither invalidated nor expired.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        let loaded = self.began.seq;
        self.resource.upholds(loaded) && self.tags.iter().all(|tag| tag.upholds(loaded))
    }

    pub(crate) fn is_void(&self) -> bool {
        self.flags().any(|flag| flag.is_void())
    }

    /// Whether a request that began at `start` may have this answer. What was invalidated after
    /// the request began doesn't count against it.
    pub(crate) fn was_good_at(&self, start: Moment) -> bool {
        self.flags().all(|flag| flag.was_live_at(start.seq))
            && self.lag_ends.is_none_or(|end| start.at < end || start.seq < self.began.seq)
    }

    /// `end`, or the end of the replica lag if that is sooner.
    pub(crate) fn cut_short(&self, end: Instant) -> Instant {
        self.lag_ends.map_or(end, |lag_ends| lag_ends.min(end))
    }

    #[inline]
    pub(crate) fn seq(&self) -> Seq {
        self.began.seq
    }

    /// Makes this answer no better than `source`, from which it was made.
    pub(crate) fn derive_from(&mut self, source: &Self) {
        self.began = source.began;
        self.lag_ends = self.lag_ends.into_iter().chain(source.lag_ends).min();
        let inherited = source.flags().filter(|flag| !Arc::ptr_eq(flag, &self.resource));
        self.tags.extend(inherited.cloned());
    }
}
