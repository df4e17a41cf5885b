//! What a shield asks of the nodes that it shares a cache with.

use std::any::Any;

use futures_util::future::BoxFuture;

use super::{BreakerState, Change, InvalidateError};

pub(crate) trait Fleet: Any + Send + Sync {
    /// Takes charge of changes that this node has applied. They reach the other nodes whether
    /// or not the future is polled; it ends, within a deadline, when all have confirmed these
    /// and all earlier ones.
    fn publish(&self, changes: Vec<Change>) -> BoxFuture<'static, Result<(), InvalidateError>>;

    fn stats(&self) -> FleetStats;
}

/// How this node stands with Redis and the rest of its fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FleetStats {
    /// Whether it holds its membership. If not, the copies that it serves are unconfirmed.
    pub member: bool,
    /// While the breaker in front of Redis is open, misses go straight to the origin.
    pub breaker: BreakerState,
    /// Misses that Redis answered, from a stored value or from another node's load.
    pub hits: u64,
    /// Misses for which this node took the fleet's lease and loaded.
    pub loads: u64,
    /// Changes that have yet to reach Redis.
    pub queued: usize,
    /// How often it found a new epoch or a gap in the log, and so doubted all that it held.
    pub gaps: u64,
    /// Calls to Redis that failed or timed out.
    pub errors: u64,
    /// Why the latest of those failed.
    pub last_error: Option<String>,
}
