//! Against penetration: ids that were never seen don't reach the origin.

mod filter;
mod id_set;
mod known_ids;
mod outpost;
mod sieve;
mod stage;

use std::time::Duration;

pub use self::known_ids::{KnownIds, LoadError};
pub(super) use self::stage::Gate;
use super::{Built, impl_layer};
use crate::{Id, Protocol, Shield, setting::above_zero};

/// Answers "absent" for ids that its [`KnownIds`] has never seen.
///
/// Writes, and requests without an id, always pass. An HTTP write through the shield tells the
/// gate of its target, and of its `Location` if it succeeds; for any other new id, call [`Shield::announce`].
///
/// ```
/// use axum::{Router, body::Body, http::Request, routing::get};
/// use tower::ServiceExt;
/// use tower_shield::{BloomGateLayer, Head, KnownIds, Shield};
///
/// fn user_id(request: Head<'_>) -> Option<u64> {
///     request.path_param("/users/{id}")?.parse().ok()
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let shield = Shield::http();
/// let known = KnownIds::<u64>::new(1_000_000);
/// known.load([1, 2, 3]);
///
/// let app = Router::new()
///     .route("/users/{id}", get("a user"))
///     .layer(BloomGateLayer::new(&shield, &known, user_id));
///
/// let read = |path| app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
/// assert_eq!(read("/users/2").await?.status(), 200);
/// assert_eq!(read("/users/7").await?.status(), 404);
///
/// shield.announce("/users/7", 7).await?;
/// assert_eq!(read("/users/7").await?.status(), 200);
/// # Ok(()) }
/// ```
#[must_use]
pub struct BloomGateLayer<P: Protocol>(Built<P, Gate<P>>);

impl_layer!(BloomGateLayer);

impl<P: Protocol> BloomGateLayer<P> {
    /// `id` finds the id in a request, if it has one: in a [`Head`](crate::Head) for HTTP, and in
    /// the request itself for a typed service. It must read the id as the handler does, which for
    /// HTTP means decoded: [`path_param`](crate::Head::path_param) and
    /// [`query_param`](crate::Head::query_param) do that. Under `Router::nest` it sees the full
    /// path. A request in which it finds no id passes.
    pub fn new<T: Id>(
        shield: &Shield<P>,
        known: &KnownIds<T>,
        id: impl for<'a> Fn(P::Head<'a>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let mut gate = Gate::new(shield);
        gate.set_ids(shield, known, id);
        Self(Built::new(shield, gate))
    }

    /// Refuses as malformed (400) each read for which `is_valid` is false. It sees every read
    /// that reaches the layer, with an id or without.
    pub fn validate(
        self,
        is_valid: impl for<'a> Fn(P::Head<'a>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.with(|gate, _| gate.set_validator(is_valid)))
    }

    /// Lets one refused id through in each `interval`. If it turns out to exist it is announced,
    /// counted in [`GateStats`](crate::GateStats) and shown to `report`: some write forgot to.
    ///
    /// # Panics
    ///
    /// If `interval` is zero.
    #[track_caller]
    pub fn audit(
        self,
        interval: Duration,
        report: impl Fn(&P::Asked) + Send + Sync + 'static,
    ) -> Self {
        let interval = above_zero("interval", interval);
        Self(self.0.with(|gate, _| gate.set_audit(interval, report)))
    }
}
