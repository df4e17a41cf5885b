#![doc = include_str!("../README.md")]

mod error;
mod function;
mod layers;
mod outcome;
mod protocol;
mod random;
mod setting;
mod shield;
mod stack;
mod store;
mod sync;
mod time;
mod upkeep;

#[cfg(feature = "binlog")]
pub mod binlog;
#[cfg(feature = "redis")]
mod fleet;

#[cfg(feature = "redis")]
pub use crate::fleet::{JoinError, OpenError, Portable, Redis, RedisLayer};
#[cfg(feature = "grpc")]
pub use crate::protocol::grpc;
pub use crate::{
    error::{Error, ErrorKind},
    function::ShieldedFn,
    layers::{
        BloomGateLayer, Breaker, CoalesceLayer, JitterTtlLayer, KnownIds, Limit, LoadError,
        NegativeCacheLayer, RateLimitFallbackLayer, ShieldLayer, Ttl,
    },
    outcome::{Bypass, Outcome, Served, Standing},
    protocol::{
        Accepts, Body, Class, Head, Http, HttpAnswer, Key, Keyed, OnWrite, Protocol, Returns,
        Shareable, Tags, Target,
    },
    shield::{
        Batch, BreakerState, Fingerprint, FleetStats, GateStats, Id, InvalidateError, Latency,
        Requests, Shield, ShieldBuilder, Stats, Switch, WriteGuard,
    },
    stack::{InnerService, ResponseFuture, ShieldService},
    upkeep::{Pinned, Unfilled, WarmProgress, WarmReport, Warmer},
};
