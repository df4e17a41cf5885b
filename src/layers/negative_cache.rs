//! Against penetration: absence is remembered for a short while.

use super::{Built, Ttl, impl_layer, read_through::ReadThrough};
use crate::{Class, Protocol, Shield};

/// Remembers that a key doesn't exist, so that asking again doesn't reach the origin.
///
/// Absent answers have a budget of their own, so a flood of missing ids evicts nothing useful. A
/// failure is never remembered as absence.
///
/// ```
/// use std::{convert::Infallible, time::Duration};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_shield::{Keyed, NegativeCacheLayer, Outcome, Shield};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let shield = Shield::builder(Keyed::new(|id: &u64| *id).absence(None, Option::is_none)).build();
/// let origin = service_fn(|_: u64| async { Ok::<_, Infallible>(None::<String>) });
/// let users = NegativeCacheLayer::new(&shield, Duration::from_secs(10)).layer(origin);
///
/// assert_eq!(users.clone().oneshot(404).await?, None);
/// assert_eq!(users.clone().oneshot(404).await?, None);
/// assert_eq!(shield.stats().requests.count(Outcome::Absent), 1);
/// # Ok(()) }
/// ```
#[must_use]
pub struct NegativeCacheLayer<P: Protocol>(Built<P, ReadThrough<P>>);

impl_layer!(NegativeCacheLayer);

impl<P: Protocol> NegativeCacheLayer<P> {
    /// Remembers absence for `ttl`: a `Duration` (80% to 100% of it), or [a range](Ttl).
    ///
    /// # Panics
    ///
    /// If the TTL is zero.
    #[track_caller]
    pub fn new(shield: &Shield<P>, ttl: impl Into<Ttl>) -> Self {
        Self(Built::new(shield, ReadThrough::new(shield, Class::Absent, ttl.into())))
    }
}
