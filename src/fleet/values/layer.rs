//! The shared cache as a layer of its own, for stacks that are made by hand.

use std::sync::Arc;

use super::{Portable, Shared};
use crate::{
    Class, Protocol, Shield, Ttl,
    fleet::node::Node,
    layers::{ABSENT_TTL, Built, impl_layer},
    stack::Call,
    store::{Answer, Term},
};

/// Keeps answers in the shield's Redis, and lets one node load a key for the whole fleet.
///
/// [`ShieldLayer`](crate::ShieldLayer) has it already. By hand, put one under coalescing, so that
/// a node asks Redis once for all its callers, and above the limit, so that a value from Redis
/// spends no token. Invalidation reaches the fleet with or without this layer.
///
/// ```
/// use std::time::Duration;
/// use tower::ServiceBuilder;
/// use tower_shield::*;
///
/// # fn main() -> Result<(), OpenError> {
/// let shield = Shield::builder(Http::new()).redis(Redis::open("redis://127.0.0.1", "api")?).build();
/// let layers = ServiceBuilder::new()
///     .layer(JitterTtlLayer::new(&shield, Duration::from_secs(30)))
///     .layer(CoalesceLayer::new(&shield))
///     .layer(RedisLayer::new(&shield, Duration::from_secs(300)))
///     .layer(RateLimitFallbackLayer::new(&shield, 500, Duration::from_secs(1)));
/// # Ok(()) }
/// ```
#[must_use]
pub struct RedisLayer<P: Protocol>(Built<P, Shared<P>>);

impl_layer!(RedisLayer);

impl<P: Portable> RedisLayer<P> {
    /// Keeps found answers for `ttl`, and absence for 10 s, or `ttl` if that is less.
    ///
    /// # Panics
    ///
    /// If the TTL is zero, or the shield was built without [Redis](crate::ShieldBuilder::redis).
    #[track_caller]
    pub fn new(shield: &Shield<P>, ttl: impl Into<Ttl>) -> Self {
        let ttl = ttl.into();
        let Some(node) = Node::of(shield) else {
            panic!("tower-shield: `RedisLayer` needs a shield that was built with `redis`");
        };
        let term_of = Arc::new(move |call: &Call<P>, answer: &Answer<P>| draw(ttl, call, answer));
        let layer = Self(Built::new(shield, Shared::new(Arc::clone(node), term_of)));
        layer.absent_ttl(ABSENT_TTL.min(ttl.longest()))
    }

    /// How long absence is kept.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn absent_ttl(self, ttl: impl Into<Ttl>) -> Self {
        let ttl = ttl.into();
        Self(self.0.with(|stage, _| {
            let otherwise = Arc::clone(&stage.term_of);
            stage.term_of = Arc::new(move |call, answer| match answer.class {
                Class::Absent => draw(ttl, call, answer),
                _ => otherwise(call, answer),
            });
        }))
    }
}

fn draw<P: Protocol>(ttl: Ttl, call: &Call<P>, answer: &Answer<P>) -> Term {
    let life = ttl.draw(answer.limits.shorten(ttl.longest()), &mut call.hub().random.lock());
    Term { until: answer.deadline(life), ttl: ttl.longest() }
}
