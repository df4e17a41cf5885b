//! The user's handle on a gate's ids.

use std::{
    borrow::Borrow, error::Error, fmt, marker::PhantomData, pin::pin, sync::Arc, time::Duration,
};

use futures_util::{Stream, StreamExt};
use tokio::{
    task::coop::consume_budget,
    time::{sleep, timeout},
};
use tower::BoxError;

use super::{filter::Sizing, id_set::IdSet};
use crate::{
    GateStats, Id, random,
    setting::{above_zero, require},
    shield::IdTable,
};

const DEFAULT_FALSE_POSITIVE_RATE: f64 = 0.0001;
/// The least time between two rebuilds, and the first wait after a failed one.
const REBUILD_PAUSE: Duration = Duration::from_secs(1);

/// The ids that exist, as a Bloom filter: about 2.4 MiB for a million.
///
/// It lets every id through until it is first loaded. Reads never wait, and a load loses no insert
/// made while it ran or in the minute before. Of loads that overlap, the one that began last stays.
/// Clones share the set.
///
/// ```
/// let known = tower_shield::KnownIds::<u64>::new(1_000_000);
/// assert!(known.may_contain(&7));
///
/// known.load([1, 2, 3]);
/// assert!(!known.may_contain(&7));
///
/// known.insert(&7);
/// assert!(known.may_contain(&7));
/// ```
pub struct KnownIds<T> {
    pub(super) set: Arc<IdSet>,
    ids: PhantomData<fn(T)>,
}

/// Why a load of [`KnownIds`] didn't go live.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError {
    /// The source of ids failed.
    Source(BoxError),
    /// Ids appeared that the load could not keep track of: over a million inserts while it ran
    /// and in the minute before, or an order to reload.
    Overtaken,
}

impl<T: Id> KnownIds<T> {
    /// A set sized for `capacity` ids. It grows if there are more.
    ///
    /// # Panics
    ///
    /// If `capacity` is zero, or over 2³⁶.
    #[track_caller]
    pub fn new(capacity: usize) -> Self {
        require(capacity as u64 <= 1 << 36, "capacity", "be at most 2^36");
        let sizing = Sizing {
            capacity: above_zero("capacity", capacity),
            false_positive_rate: DEFAULT_FALSE_POSITIVE_RATE,
            seed: random::secret(),
        };
        Self { set: Arc::new(IdSet::new(sizing)), ids: PhantomData }
    }

    /// The share of missing ids that get through, from the next load on. The default is 0.0001.
    /// With more ids than its capacity, up to twice as many get through until it is rebuilt.
    ///
    /// # Panics
    ///
    /// Unless it is between 0 and 1.
    #[must_use]
    #[track_caller]
    pub fn false_positive_rate(self, rate: f64) -> Self {
        require(rate > 0.0 && rate < 1.0, "false_positive_rate", "be between 0 and 1");
        self.set.resize(|sizing| sizing.false_positive_rate = rate);
        self
    }

    /// Makes the false positives the same on every run. For tests only: whoever knows the seed
    /// can find them.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.set.resize(|sizing| sizing.seed = seed);
        self
    }

    /// Whether the gate would let this id through.
    pub fn may_contain(&self, id: &T) -> bool {
        self.set.may_contain(id.fingerprint())
    }

    /// Adds an id, at once and on this node. After a create, call
    /// [`Shield::announce`](crate::Shield::announce) instead: it also drops the remembered
    /// absence, and reaches the whole fleet.
    pub fn insert(&self, id: &T) {
        self.set.insert(id.fingerprint());
    }

    /// Replaces the set with these ids, which sheds the deleted ones.
    ///
    /// Build the shield before you fetch them, so that it hears of those created meanwhile.
    /// If the load is [overtaken](LoadError::Overtaken), the set lets every id through until the
    /// next one, and says why in [`stats`](Self::stats).
    ///
    /// With Redis or a binlog follower, use [`rebuild_every`](Self::rebuild_every) instead. Both
    /// sometimes [order a reload](crate::Batch::reload_gates), and a set with no source to ask
    /// then lets every id through until it is loaded again. It logs a warning, and says so in
    /// [`stats`](Self::stats).
    pub fn load(&self, ids: impl IntoIterator<Item: Borrow<T>>) {
        let result = self.set.begin_load().and_then(|mut load| {
            ids.into_iter().for_each(|id| load.add(id.borrow().fingerprint()));
            load.finish()
        });
        // The caller takes these ids for known, and the old filter may lack them.
        if result.is_err() {
            self.set.open();
            tracing::warn!("the gate lets every id through until it is loaded again");
        }
        self.set.report(&result);
    }

    /// [`load`](Self::load) from a stream that may fail, such as the rows of a query.
    ///
    /// # Errors
    ///
    /// If the stream fails, or the load is overtaken. The load then changes nothing, and a set
    /// that was never loaded stays open.
    pub async fn try_load<E: Into<BoxError>>(
        &self,
        ids: impl Stream<Item = Result<T, E>>,
    ) -> Result<(), LoadError> {
        load_stream(&self.set, || ids).await
    }

    /// Loads from `source` in a background task: now, every `period`, and whenever the set is
    /// overfull or [a reload is ordered](crate::Batch::reload_gates). A failed load is retried, and
    /// shows in [`stats`](Self::stats). The task ends when the set and its shields are dropped.
    ///
    /// # Panics
    ///
    /// If `period` is zero, or outside a tokio runtime.
    #[track_caller]
    pub fn rebuild_every<S, E>(
        &self,
        period: Duration,
        source: impl Fn() -> S + Send + Sync + 'static,
    ) where
        T: 'static,
        S: Stream<Item = Result<T, E>> + Send,
        E: Into<BoxError>,
    {
        let period = above_zero("period", period);
        let (set, wanted) = (Arc::downgrade(&self.set), Arc::clone(&self.set.rebuild_wanted));
        let shortest = REBUILD_PAUSE.min(period);
        self.set.note_rebuilder();
        tokio::spawn(async move {
            let mut retry = shortest;
            while let Some(ids) = set.upgrade() {
                let loaded = load_stream(&ids, &source).await.is_ok();
                drop(ids);
                if loaded {
                    retry = shortest;
                    sleep(shortest).await;
                    let _ = timeout(period - shortest, wanted.notified()).await;
                } else {
                    sleep(retry).await;
                    retry = retry.saturating_mul(2).min(period).min(60 * REBUILD_PAUSE);
                }
            }
        });
    }

    /// Whether the set is live, how full it is, and why its latest load failed.
    pub fn stats(&self) -> GateStats {
        self.set.stats()
    }
}

/// The load begins before the source is opened, so no insert falls between the two.
async fn load_stream<T: Id, E: Into<BoxError>, S: Stream<Item = Result<T, E>>>(
    set: &IdSet,
    open: impl FnOnce() -> S,
) -> Result<(), LoadError> {
    let scan = async {
        let mut load = set.begin_load()?;
        let mut ids = pin!(open());
        loop {
            match ids.next().await {
                Some(Ok(id)) => load.add(id.fingerprint()),
                Some(Err(error)) => return Err(LoadError::Source(error.into())),
                None => return load.finish(),
            }
            consume_budget().await;
        }
    };
    let result = scan.await;
    set.report(&result);
    result
}

impl<T> Clone for KnownIds<T> {
    fn clone(&self) -> Self {
        Self { set: Arc::clone(&self.set), ids: PhantomData }
    }
}

impl<T> fmt::Debug for KnownIds<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KnownIds").field(&self.set.stats()).finish()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(error) => write!(f, "the source of ids failed: {error}"),
            Self::Overtaken => f.write_str(
                "the load was overtaken, by an order to reload or by over a million inserts while \
                 it ran and in the minute before",
            ),
        }
    }
}

impl Error for LoadError {}
