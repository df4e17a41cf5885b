//! Against avalanche: bounds what reaches the origin, and has something to say to the rest.

mod breaker;
mod bucket;
mod limit;
mod stage;

use std::time::Duration;

pub(super) use self::stage::Bound;
pub use self::{breaker::Breaker, limit::Limit};
use super::{Built, impl_layer};
use crate::{Protocol, Shield};

/// Bounds all that reaches it, bypassing requests and writes too, with a [`Limit`] and a
/// [`Breaker`].
///
/// Over the limit, or when the origin fails, a read gets the first of these that there is:
///
/// 1. the last good answer, if it is inside the [stale window](Self::stale_window);
/// 2. the [fallback](Self::fallback);
/// 3. the origin's failure, or a refusal with a retry time (429, or 503 from the breaker).
///
/// A panic further in is such a failure. If 1 or 2 stands in for it, only the panic hook reports it.
///
/// ```
/// use std::{convert::Infallible, time::Duration};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_shield::{ErrorKind, RateLimitFallbackLayer, Shield};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let shield = Shield::keyed(|id: &u64| *id);
/// let origin = service_fn(|id: u64| async move { Ok::<_, Infallible>(format!("user {id}")) });
/// let users = RateLimitFallbackLayer::new(&shield, 1, Duration::from_secs(60)).layer(origin);
///
/// assert_eq!(users.clone().oneshot(7).await?, "user 7"); // takes the only token
/// assert_eq!(users.clone().oneshot(7).await?, "user 7"); // stale
/// assert_eq!(users.oneshot(8).await.unwrap_err().kind(), ErrorKind::OverLimit);
/// # Ok(()) }
/// ```
#[must_use]
pub struct RateLimitFallbackLayer<P: Protocol>(Built<P, Bound<P>>);

impl_layer!(RateLimitFallbackLayer);

impl<P: Protocol> RateLimitFallbackLayer<P> {
    /// Lets `calls` through in each `period`, with a burst of as many and the default breaker.
    ///
    /// # Panics
    ///
    /// If either is zero.
    #[track_caller]
    pub fn new(shield: &Shield<P>, calls: u32, period: Duration) -> Self {
        Self::with_limit(shield, &Limit::new(calls, period))
    }

    /// Draws on a [`Limit`], which other layers may share. The breaker is this layer's own.
    pub fn with_limit(shield: &Shield<P>, limit: &Limit) -> Self {
        let mut bound = Bound::new(shield);
        bound.limit = Some(limit.clone());
        bound.set_breaker(Some(Breaker::default()), shield);
        Self(Built::new(shield, bound))
    }

    /// Replaces the breaker. `None` does without one.
    pub fn breaker(self, breaker: impl Into<Option<Breaker>>) -> Self {
        Self(self.0.with(|bound, shield| bound.set_breaker(breaker.into(), shield)))
    }

    /// How long past its TTL an answer may stand in. The default is one more TTL, or 60 s with no
    /// [`JitterTtlLayer`](crate::JitterTtlLayer) in the stack. Zero serves nothing stale.
    pub fn stale_window(self, window: Duration) -> Self {
        Self(self.0.with(|bound, _| bound.stale_window = Some(window)))
    }

    /// Makes the answer for a read that the origin can't serve and that has no stale copy, or
    /// declines with `None`. It is never stored, but callers who waited for the same failed load
    /// share it, unless it sets a cookie.
    ///
    /// For HTTP it takes the request and returns a `Response<Bytes>`; for a typed service it
    /// takes the key and returns a response.
    ///
    /// ```
    /// use std::time::Duration;
    /// use axum::http::Response;
    /// use tower_shield::{RateLimitFallbackLayer, Shield};
    ///
    /// let layer = RateLimitFallbackLayer::new(&Shield::http(), 500, Duration::from_secs(1))
    ///     .fallback(|request| {
    ///         (request.uri().path() == "/recommendations").then(|| Response::new("[]".into()))
    ///     });
    /// ```
    pub fn fallback(
        self,
        fallback: impl Fn(&P::Asked) -> Option<P::Fallback> + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.with(|bound, _| bound.set_fallback(fallback)))
    }
}
