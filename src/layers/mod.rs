//! The layers, from the outside in. They know the shield and the protocol, never each other.

mod bloom_gate;
mod coalesce;
mod jitter_ttl;
mod negative_cache;
mod preset;
mod rate_limit_fallback;
mod read_through;
mod ttl;

use std::sync::Arc;

#[cfg(feature = "redis")]
pub(crate) use self::preset::ABSENT_TTL;
pub use self::{
    bloom_gate::{BloomGateLayer, KnownIds, LoadError},
    coalesce::CoalesceLayer,
    jitter_ttl::JitterTtlLayer,
    negative_cache::NegativeCacheLayer,
    preset::ShieldLayer,
    rate_limit_fallback::{Breaker, Limit, RateLimitFallbackLayer},
    ttl::Ttl,
};
use crate::{
    Shield,
    protocol::Protocol,
    stack::{Stack, Stage},
};

type Stages<P> = Vec<Arc<dyn Stage<P>>>;

/// A layer's settings with their stack, built at once: `Layer::layer` may run for every request.
pub(crate) struct Built<P: Protocol, B> {
    settings: B,
    stages: fn(&B, &Shield<P>) -> Stages<P>,
    pub(crate) stack: Arc<Stack<P>>,
}

impl<P: Protocol, B> Built<P, B> {
    /// A layer of one stage.
    pub(crate) fn new(shield: &Shield<P>, stage: B) -> Self
    where
        B: Stage<P> + Clone,
    {
        Self::of_stages(shield, stage, |stage, _| vec![Arc::new(stage.clone())])
    }

    fn of_stages(shield: &Shield<P>, settings: B, stages: fn(&B, &Shield<P>) -> Stages<P>) -> Self {
        Self { stack: Stack::new(shield, stages(&settings, shield)), settings, stages }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut B, &Shield<P>)) -> Self {
        change(&mut self.settings, self.stack.shield());
        Self::of_stages(self.stack.shield(), self.settings, self.stages)
    }
}

impl<P: Protocol, B: Clone> Clone for Built<P, B> {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            stages: self.stages,
            stack: Arc::clone(&self.stack),
        }
    }
}

/// Implements `Layer`, `Clone` and `Debug` for a newtype of [`Built`].
macro_rules! impl_layer {
    ($name:ident) => {
        impl<P: $crate::Protocol, S: $crate::InnerService> tower_layer::Layer<S> for $name<P> {
            type Service = $crate::ShieldService<P, S>;

            fn layer(&self, inner: S) -> Self::Service {
                $crate::ShieldService::new(&self.0.stack, inner)
            }
        }

        impl<P: $crate::Protocol> Clone for $name<P> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<P: $crate::Protocol> std::fmt::Debug for $name<P> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use impl_layer;
