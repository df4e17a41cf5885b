//! Loads that no caller asked for: warming and pinning. Both go through the whole stack.

mod pin;
mod warm;

use std::{error::Error, fmt, time::Duration};

use tower::{Service, ServiceExt};

pub use self::{
    pin::Pinned,
    warm::{WarmProgress, WarmReport, Warmer},
};
use crate::{Bypass, Class, Outcome, Protocol, Shield, stack::Purpose};

/// Why a request sent to warm or pin a key left no fresh answer behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unfilled {
    /// The origin failed, panicked or was stuck.
    Failure,
    /// The limit or the breaker refused it.
    Refused {
        /// When the limit will have a token.
        retry_after: Option<Duration>,
    },
    /// A stale copy or the fallback stood in for the origin.
    StoodIn,
    /// The gate doesn't know its id.
    Gated,
    /// Its answer is private, too large or a stream.
    Private,
    /// It bypassed the cache.
    Bypassed(Bypass),
    /// It was a write, or never reached a layer of this shield.
    NotARead,
}

/// Says whether the fresh answer is found or absent.
async fn fill<P: Protocol, S: Service<Req>, Req>(
    shield: &Shield<P>,
    purpose: Purpose,
    service: S,
    request: Req,
) -> Result<Class, Unfilled> {
    let ((), report) = shield.errand(purpose, async { drop(service.oneshot(request).await) }).await;
    let (served, reply) = report.ok_or(Unfilled::NotARead)?;
    match (served.outcome, reply.class) {
        (Outcome::Hit, _) => Ok(Class::Found),
        (Outcome::Absent, _) => Ok(Class::Absent),
        (Outcome::Loaded | Outcome::Coalesced, class @ (Class::Found | Class::Absent)) => Ok(class),
        (Outcome::Loaded | Outcome::Coalesced, Class::Failure) => Err(Unfilled::Failure),
        (Outcome::Loaded | Outcome::Coalesced, _) => Err(Unfilled::Private),
        (Outcome::Stale | Outcome::Fallback, _) if reply.retry_after.is_none() => {
            Err(Unfilled::StoodIn)
        }
        (Outcome::Gated, _) => Err(Unfilled::Gated),
        (Outcome::Bypassed(why), _) => Err(Unfilled::Bypassed(why)),
        (Outcome::Write, _) => Err(Unfilled::NotARead),
        (Outcome::Refused | Outcome::Stale | Outcome::Fallback, _) => {
            Err(Unfilled::Refused { retry_after: reply.retry_after })
        }
    }
}

impl fmt::Display for Unfilled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failure => f.write_str("the origin failed"),
            Self::Refused { .. } => f.write_str("the limit or the breaker refused it"),
            Self::StoodIn => f.write_str("a stale copy or the fallback stood in for the origin"),
            Self::Gated => f.write_str("the gate doesn't know its id"),
            Self::Private => f.write_str("its answer can't be shared"),
            Self::Bypassed(why) => write!(f, "it bypassed the cache ({})", why.label()),
            Self::NotARead => f.write_str("it is no read through a layer of this shield"),
        }
    }
}

impl Error for Unfilled {}
