//! Builds the service that a script describes.

use std::time::Duration;

use futures_util::TryFutureExt;
use tower::{BoxError, service_fn, util::BoxCloneSyncService};
use tower_shield::{
    BloomGateLayer, Breaker, CoalesceLayer, InnerService, JitterTtlLayer, KnownIds, Limit,
    NegativeCacheLayer, Protocol, RateLimitFallbackLayer, Shield, ShieldLayer, ShieldService,
};

use crate::{
    dialect::{Boxed, Dialect},
    middleware,
    origin::Origin,
    script::{ABSENT_TTL, Bound, Id, Layer, Part, STALE_WINDOW, TTL},
};

pub enum AnyLayer<P: Protocol> {
    Gate(BloomGateLayer<P>),
    Ttl(JitterTtlLayer<P>),
    Negative(NegativeCacheLayer<P>),
    Coalesce(CoalesceLayer<P>),
    Limit(RateLimitFallbackLayer<P>),
    Preset(Box<ShieldLayer<P>>),
}

impl<P: Protocol, S: InnerService> tower::Layer<S> for AnyLayer<P> {
    type Service = ShieldService<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        match self {
            Self::Gate(layer) => layer.layer(inner),
            Self::Ttl(layer) => layer.layer(inner),
            Self::Negative(layer) => layer.layer(inner),
            Self::Coalesce(layer) => layer.layer(inner),
            Self::Limit(layer) => layer.layer(inner),
            Self::Preset(layer) => layer.layer(inner),
        }
    }
}

pub fn build<D: Dialect>(
    parts: &[Part],
    shield: &Shield<D::P>,
    known: &KnownIds<Id>,
    origin: &Origin,
) -> Boxed<D> {
    let mut service = service_of::<D>(origin.clone());
    let mut adjacent = Vec::new();
    for (place, &part) in parts.iter().enumerate().rev() {
        match part {
            Part::Layer(layer) => adjacent.insert(0, make::<D>(layer, shield, known)),
            Part::Between(it) => {
                service = middleware::wrap::<D>(it, place, origin, D::adjoin(&adjacent, service));
                adjacent.clear();
            }
        }
    }
    D::adjoin(&adjacent, service)
}

fn service_of<D: Dialect>(origin: Origin) -> Boxed<D> {
    BoxCloneSyncService::new(service_fn(move |request| {
        let (caller, ask) = D::read_request(&request);
        let load = origin.serve(caller, ask).map_err(BoxError::from);
        load.map_ok(move |(seen, ending)| D::response(ask.id, seen, ending))
    }))
}

fn make<D: Dialect>(layer: Layer, shield: &Shield<D::P>, known: &KnownIds<Id>) -> AnyLayer<D::P> {
    match layer {
        Layer::Gate => AnyLayer::Gate(BloomGateLayer::new(shield, known, D::id)),
        Layer::Ttl { soft_timeout } => AnyLayer::Ttl(
            soft_timeout
                .into_iter()
                .fold(JitterTtlLayer::new(shield, TTL), JitterTtlLayer::soft_timeout),
        ),
        Layer::Negative => AnyLayer::Negative(NegativeCacheLayer::new(shield, ABSENT_TTL)),
        Layer::Coalesce => AnyLayer::Coalesce(CoalesceLayer::new(shield)),
        Layer::Limit(bound) => AnyLayer::Limit(
            RateLimitFallbackLayer::with_limit(shield, &limit(bound))
                .breaker(breaker(bound))
                .stale_window(STALE_WINDOW)
                .fallback(move |_| bound.fallback.then(D::fallback)),
        ),
        Layer::Preset { gate, soft_timeout, bound } => {
            let mut preset =
                ShieldLayer::new(shield, TTL).absent_ttl(ABSENT_TTL).stale_window(STALE_WINDOW);
            if gate {
                preset = preset.gate(known, D::id);
            }
            if let Some(bound) = bound {
                preset = preset
                    .limit(&limit(bound))
                    .breaker(breaker(bound))
                    .fallback(move |_| bound.fallback.then(D::fallback));
            }
            let preset = soft_timeout.into_iter().fold(preset, ShieldLayer::soft_timeout);
            AnyLayer::Preset(Box::new(preset))
        }
    }
}

fn limit(bound: Bound) -> Limit {
    Limit::new(bound.per_second, Duration::from_secs(1)).concurrency(bound.concurrency)
}

fn breaker(bound: Bound) -> Option<Breaker> {
    bound.breaker.then(|| Breaker::default().min_calls(3).open_for(Duration::from_millis(500)))
}
