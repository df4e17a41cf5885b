//! Against avalanche: found answers live for a random share of the TTL.

use std::{sync::Arc, time::Duration};

use super::{
    Built, Ttl, impl_layer,
    read_through::{ReadThrough, Refresh},
};
use crate::{Class, Protocol, Shield};

/// Remembers found answers, each for a random share of the TTL, so that keys which were filled
/// together don't expire together.
///
/// A hit in the last tenth of a copy's life refreshes it in the background, with that hit's own
/// request, so a hot key never misses. An absent or private answer drops the old copy.
///
/// ```
/// use std::{convert::Infallible, time::Duration};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_shield::{JitterTtlLayer, Outcome, Shield};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let shield = Shield::keyed(|id: &u64| *id);
/// let origin = service_fn(|id: u64| async move { Ok::<_, Infallible>(format!("user {id}")) });
/// let users = JitterTtlLayer::new(&shield, Duration::from_secs(300)).layer(origin);
///
/// assert_eq!(users.clone().oneshot(7).await?, "user 7");
/// assert_eq!(users.clone().oneshot(7).await?, "user 7");
/// assert_eq!(shield.stats().requests.count(Outcome::Hit), 1);
/// # Ok(()) }
/// ```
#[must_use]
pub struct JitterTtlLayer<P: Protocol>(Built<P, ReadThrough<P>>);

impl_layer!(JitterTtlLayer);

impl<P: Protocol> JitterTtlLayer<P> {
    /// Keeps answers for `ttl`: a `Duration` (80% to 100% of it), or [a range](Ttl).
    ///
    /// # Panics
    ///
    /// If the TTL is zero.
    #[track_caller]
    pub fn new(shield: &Shield<P>, ttl: impl Into<Ttl>) -> Self {
        Self(Built::new(shield, ReadThrough::new(shield, Class::Found, ttl.into())))
    }

    /// Chooses a TTL for each answer, which is jittered like the usual one. `None` leaves the usual.
    pub fn ttl_by(
        self,
        choose: impl Fn(&P::Answer) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.with(|cache, _| cache.ttl_by = Some(Arc::new(choose))))
    }

    /// Loads only for a caller who is waiting, which makes a test's count of origin calls exact.
    pub fn without_refresh(self) -> Self {
        Self(self.0.with(|cache, _| cache.refresh = Refresh::Off))
    }

    /// A caller with a stale copy, at most one more TTL old, waits only this long for the load and
    /// then takes the copy. The load goes on and refills. Zero is stale-while-revalidate.
    pub fn soft_timeout(self, patience: Duration) -> Self {
        Self(self.0.with(|cache, _| cache.soft_timeout = Some(patience)))
    }
}
