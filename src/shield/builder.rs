//! A shield's budgets and limits.

use std::{fmt, sync::Arc, time::Duration};

use super::{Core, Hub, Shield};
use crate::{protocol::Protocol, setting::above_zero};

const KIB: usize = 1024;
const MIB: u64 = 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) found_budget: u64,
    pub(crate) absent_budget: u64,
    pub(crate) pinned_budget: u64,
    pub(crate) max_body: usize,
    pub(crate) max_key: usize,
    pub(crate) max_variants: usize,
    pub(crate) stuck_after: Duration,
    pub(crate) guard_lease: Duration,
    pub(crate) replica_lag: Option<Duration>,
    pub(crate) seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            found_budget: 64 * MIB,
            absent_budget: 8 * MIB,
            pinned_budget: 8 * MIB,
            max_body: 1024 * KIB,
            max_key: 8 * KIB,
            max_variants: 256,
            stuck_after: Duration::from_secs(10),
            guard_lease: Duration::from_secs(30),
            replica_lag: None,
            seed: None,
        }
    }
}

/// Sets a shield's budgets and limits. Every setter panics on zero, naming the setting.
///
/// ```
/// use std::time::Duration;
/// use tower_shield::{Http, Shield};
///
/// let shield = Shield::builder(Http::new())
///     .found_budget(512 * 1024 * 1024)
///     .replica_lag(Duration::from_millis(500))
///     .build();
/// ```
#[must_use]
pub struct ShieldBuilder<P: Protocol> {
    pub(crate) protocol: P,
    pub(crate) settings: Settings,
    pub(crate) join_fleet: Option<Box<JoinFleet<P>>>,
}

type JoinFleet<P> = dyn FnOnce(&Core<P>) + Send + Sync;

impl<P: Protocol> ShieldBuilder<P> {
    pub(super) fn new(protocol: P) -> Self {
        Self { protocol, settings: Settings::default(), join_fleet: None }
    }

    /// Bytes of memory for found answers, bookkeeping included. The default is 64 MiB.
    #[track_caller]
    pub fn found_budget(mut self, bytes: u64) -> Self {
        self.settings.found_budget = above_zero("found_budget", bytes);
        self
    }

    /// Bytes of memory for absent answers. The default is 8 MiB.
    #[track_caller]
    pub fn absent_budget(mut self, bytes: u64) -> Self {
        self.settings.absent_budget = above_zero("absent_budget", bytes);
        self
    }

    /// Bytes of memory for [pinned](Shield::pin) answers. The default is 8 MiB.
    #[track_caller]
    pub fn pinned_budget(mut self, bytes: u64) -> Self {
        self.settings.pinned_budget = above_zero("pinned_budget", bytes);
        self
    }

    /// The largest body that is stored or shared; a larger one streams through. The default is 1 MiB.
    /// It holds for a typed response too, by its [weight](crate::Keyed::weigher).
    #[track_caller]
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.settings.max_body = above_zero("max_body", bytes);
        self
    }

    /// The largest key; a request with a larger one bypasses. The default is 8 KiB.
    #[track_caller]
    pub fn max_key(mut self, bytes: usize) -> Self {
        self.settings.max_key = above_zero("max_key", bytes);
        self
    }

    /// How many usable header variants one URL may have in memory. The default is 256.
    #[track_caller]
    pub fn max_variants(mut self, variants: usize) -> Self {
        self.settings.max_variants = above_zero("max_variants", variants);
        self
    }

    /// How long a load may take before one of its waiters starts another, and before it is
    /// cancelled if its own caller has left. The default is 10 s.
    #[track_caller]
    pub fn stuck_after(mut self, deadline: Duration) -> Self {
        self.settings.stuck_after = above_zero("stuck_after", deadline);
        self
    }

    /// How long a [`WriteGuard`](crate::WriteGuard) holds if it is never closed. The default is 30 s.
    #[track_caller]
    pub fn guard_lease(mut self, lease: Duration) -> Self {
        self.settings.guard_lease = above_zero("guard_lease", lease);
        self
    }

    /// For an origin that reads from replicas: an answer loaded within this time of an
    /// invalidation expires when that time ends. By default there is no lag.
    #[track_caller]
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.replica_lag = Some(above_zero("replica_lag", lag));
        self
    }

    /// Makes jitter and hashing the same on every run. For tests only: whoever knows the seed can
    /// make keys collide and evict each other.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Builds the shield.
    pub fn build(self) -> Shield<P> {
        let core = Core::new(Arc::new(Hub::new(self.settings)));
        if let Some(join_fleet) = self.join_fleet {
            join_fleet(&core);
        }
        Shield { core: Arc::new(core), protocol: Arc::new(self.protocol) }
    }
}

impl<P: Protocol> fmt::Debug for ShieldBuilder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShieldBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
