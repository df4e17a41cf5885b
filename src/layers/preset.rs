//! The usual stack in one layer.

use std::{sync::Arc, time::Duration};

use super::{
    Breaker, Built, KnownIds, Limit, Stages, Ttl,
    bloom_gate::Gate,
    coalesce::Coalesce,
    impl_layer,
    rate_limit_fallback::Bound,
    read_through::{ReadThrough, Refresh},
};
use crate::{Class, Id, Protocol, Shield, setting::above_zero};

pub(crate) const ABSENT_TTL: Duration = Duration::from_secs(10);

/// The usual stack in one line: jittered TTL, negative cache, coalescing, and stale on error.
///
/// It behaves as those layers stacked by hand, and is faster. The gate and the limit need your own
/// figures, so they are methods. If the shield has Redis, that layer is in it too.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use tower_shield::{KnownIds, Shield, ShieldLayer};
///
/// let shield = Shield::http();
/// let known = KnownIds::<u64>::new(1_000_000);
/// known.load(1..=1000);
///
/// let app: Router = Router::new().route("/users/{id}", get("a user")).layer(
///     ShieldLayer::new(&shield, Duration::from_secs(300))
///         .gate(&known, |request| request.path_param("/users/{id}")?.parse().ok())
///         .rate_limit(500, Duration::from_secs(1)),
/// );
/// ```
#[must_use]
pub struct ShieldLayer<P: Protocol>(Built<P, Preset<P>>);

impl_layer!(ShieldLayer);

struct Preset<P: Protocol> {
    gate: Gate<P>,
    found: ReadThrough<P>,
    absent: ReadThrough<P>,
    coalesce: Coalesce,
    bound: Bound<P>,
    /// Until the user chooses, the default breaker comes with a limit.
    breaker_chosen: bool,
}

impl<P: Protocol> Preset<P> {
    fn stages(&self, shield: &Shield<P>) -> Stages<P> {
        let mut stages = Stages::new();
        if self.gate.has_work() {
            stages.push(Arc::new(self.gate.clone()));
        }
        stages.push(Arc::new(self.found.clone()));
        stages.push(Arc::new(self.absent.clone()));
        stages.push(Arc::new(self.coalesce.clone()));
        if let Some(fleet_stage) = shield.core().fleet_stage.get() {
            let (found, absent) = (self.found.clone(), self.absent.clone());
            stages.push(fleet_stage(Arc::new(move |call, answer| {
                let keeper = if answer.class == Class::Absent { &absent } else { &found };
                keeper.term(call, answer, None)
            })));
        }
        stages.push(Arc::new(self.bound.clone()));
        stages
    }
}

impl<P: Protocol> Clone for Preset<P> {
    fn clone(&self) -> Self {
        Self {
            gate: self.gate.clone(),
            found: self.found.clone(),
            absent: self.absent.clone(),
            coalesce: self.coalesce.clone(),
            bound: self.bound.clone(),
            breaker_chosen: self.breaker_chosen,
        }
    }
}

impl<P: Protocol> ShieldLayer<P> {
    /// Keeps found answers for `ttl`: a `Duration` (80% to 100% of it), or [a range](Ttl). Absence
    /// is kept for 10 s, or `ttl` if that is less.
    ///
    /// # Panics
    ///
    /// If the TTL is zero.
    #[track_caller]
    pub fn new(shield: &Shield<P>, ttl: impl Into<Ttl>) -> Self {
        let found = ReadThrough::new(shield, Class::Found, ttl.into());
        let mut absent =
            ReadThrough::new(shield, Class::Absent, ABSENT_TTL.min(found.ttl.longest()).into());
        // A key is found or absent, never both, so one lookup serves the two.
        absent.layer = found.layer;
        let preset = Preset {
            gate: Gate::new(shield),
            found,
            absent,
            coalesce: Coalesce::new(shield),
            bound: Bound::new(shield),
            breaker_chosen: false,
        };
        Self(Built::of_stages(shield, preset, Preset::stages))
    }

    fn with(self, change: impl FnOnce(&mut Preset<P>, &Shield<P>)) -> Self {
        Self(self.0.with(change))
    }

    /// Adds the gate. See [`BloomGateLayer::new`](crate::BloomGateLayer::new).
    pub fn gate<T: Id>(
        self,
        known: &KnownIds<T>,
        id: impl for<'a> Fn(P::Head<'a>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.with(|preset, shield| preset.gate.set_ids(shield, known, id))
    }

    /// See [`BloomGateLayer::validate`](crate::BloomGateLayer::validate).
    pub fn validate(
        self,
        is_valid: impl for<'a> Fn(P::Head<'a>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|preset, _| preset.gate.set_validator(is_valid))
    }

    /// See [`BloomGateLayer::audit`](crate::BloomGateLayer::audit).
    #[track_caller]
    pub fn audit(
        self,
        interval: Duration,
        report: impl Fn(&P::Asked) + Send + Sync + 'static,
    ) -> Self {
        let interval = above_zero("interval", interval);
        self.with(|preset, _| preset.gate.set_audit(interval, report))
    }

    /// See [`JitterTtlLayer::ttl_by`](crate::JitterTtlLayer::ttl_by).
    pub fn ttl_by(
        self,
        choose: impl Fn(&P::Answer) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.with(|preset, _| preset.found.ttl_by = Some(Arc::new(choose)))
    }

    /// See [`JitterTtlLayer::without_refresh`](crate::JitterTtlLayer::without_refresh).
    pub fn without_refresh(self) -> Self {
        self.with(|preset, _| preset.found.refresh = Refresh::Off)
    }

    /// See [`JitterTtlLayer::soft_timeout`](crate::JitterTtlLayer::soft_timeout).
    pub fn soft_timeout(self, patience: Duration) -> Self {
        self.with(|preset, _| preset.found.soft_timeout = Some(patience))
    }

    /// How long absence is kept. See [`NegativeCacheLayer`](crate::NegativeCacheLayer).
    #[track_caller]
    pub fn absent_ttl(self, ttl: impl Into<Ttl>) -> Self {
        let ttl = ttl.into();
        self.with(|preset, _| preset.absent.ttl = ttl)
    }

    /// Adds a rate and the default breaker. See
    /// [`RateLimitFallbackLayer::new`](crate::RateLimitFallbackLayer::new).
    #[track_caller]
    pub fn rate_limit(self, calls: u32, period: Duration) -> Self {
        self.limit(&Limit::new(calls, period))
    }

    /// Adds a [`Limit`], which other layers may share, and the default breaker.
    pub fn limit(self, limit: &Limit) -> Self {
        self.with(|preset, shield| {
            preset.bound.limit = Some(limit.clone());
            if !preset.breaker_chosen {
                preset.bound.set_breaker(Some(Breaker::default()), shield);
            }
        })
    }

    /// Adds or replaces the [`Breaker`]. `None` does without one.
    pub fn breaker(self, breaker: impl Into<Option<Breaker>>) -> Self {
        self.with(|preset, shield| {
            preset.breaker_chosen = true;
            preset.bound.set_breaker(breaker.into(), shield);
        })
    }

    /// See [`RateLimitFallbackLayer::stale_window`](crate::RateLimitFallbackLayer::stale_window).
    /// It holds for the soft timeout too.
    pub fn stale_window(self, window: Duration) -> Self {
        self.with(|preset, _| {
            preset.found.stale_window = Some(window);
            preset.bound.stale_window = Some(window);
        })
    }

    /// See [`RateLimitFallbackLayer::fallback`](crate::RateLimitFallbackLayer::fallback).
    pub fn fallback(
        self,
        fallback: impl Fn(&P::Asked) -> Option<P::Fallback> + Send + Sync + 'static,
    ) -> Self {
        self.with(|preset, _| preset.bound.set_fallback(fallback))
    }
}
