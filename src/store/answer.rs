//! A captured answer.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Class,
    protocol::{Capture, Limits, Protocol},
    shield::Stamp,
    time::after,
};

/// What one load brought. Waiters and adjacent layers share it.
pub(crate) struct Answer<P: Protocol> {
    pub(crate) stamp: Stamp,
    pub(crate) payload: P::Answer,
    pub(crate) class: Class,
    pub(crate) limits: Limits,
    /// Heap bytes of the payload.
    pub(crate) weight: usize,
    pub(crate) load_time: Duration,
}

impl<P: Protocol> Answer<P> {
    pub(crate) fn new(
        capture: Capture<P>,
        class: Class,
        stamp: Stamp,
        took: Duration,
    ) -> Arc<Self> {
        let Capture { payload, weight, limits, .. } = capture;
        Arc::new(Self { stamp, payload, class, limits, weight, load_time: took })
    }

    /// The start of its load, from which every deadline is counted.
    pub(crate) fn born(&self) -> Instant {
        self.stamp.began().at
    }

    /// When a life of this length ends, or the replica lag if that is sooner.
    pub(crate) fn deadline(&self, life: Duration) -> Instant {
        self.stamp.cut_short(after(self.born(), life))
    }
}

/// How long a copy is good for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    pub(crate) until: Instant,
    /// The TTL of the layer that set it, before jitter. It is the default stale window too.
    pub(crate) ttl: Duration,
}
