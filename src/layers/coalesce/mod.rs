//! Against breakdown: concurrent callers of one key share one load.

mod private_keys;
mod stage;

pub(super) use self::stage::Coalesce;
use super::{Built, impl_layer};
use crate::{Protocol, Shield};

/// Shares one load among the concurrent callers of a key, failures included, and keeps nothing
/// afterwards.
///
/// A load whose caller leaves goes on, up to the [stuck deadline](crate::ShieldBuilder::stuck_after).
/// Past that deadline one waiter starts one more load; a slow load whose own caller still waits is
/// never cut off. If the answer is private the waiters go to the origin side by side, and for ten
/// seconds that key isn't queued at all.
///
/// ```
/// use std::{convert::Infallible, time::Duration};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_shield::{CoalesceLayer, Shield};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let shield = Shield::keyed(|id: &u64| *id);
/// let users = CoalesceLayer::new(&shield).layer(service_fn(|id: u64| async move {
///     tokio::time::sleep(Duration::from_millis(10)).await;
///     Ok::<_, Infallible>(format!("user {id}"))
/// }));
///
/// let (first, second) = tokio::try_join!(users.clone().oneshot(7), users.oneshot(7))?;
/// assert_eq!(first, second);
/// assert_eq!(shield.stats().origin_latency.count(), 1);
/// # Ok(()) }
/// ```
#[must_use]
pub struct CoalesceLayer<P: Protocol>(Built<P, Coalesce>);

impl_layer!(CoalesceLayer);

impl<P: Protocol> CoalesceLayer<P> {
    /// Coalesces the loads of `shield`'s keys.
    pub fn new(shield: &Shield<P>) -> Self {
        Self(Built::new(shield, Coalesce::new(shield)))
    }
}
