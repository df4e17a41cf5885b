//! What a write does to the cache, in the form that a fleet's log carries.

use std::{error::Error, fmt, time::Duration};

use super::{Digest, Fingerprint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Resource(Digest),
    Tag(Digest),
}

impl Subject {
    pub(crate) fn digest(self) -> Digest {
        let (Self::Resource(digest) | Self::Tag(digest)) = self;
        digest
    }
}

/// Tells one write guard from the others on a resource, on any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GuardId(pub(crate) u64);

/// Applying a change twice is as good as applying it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Invalidate(Subject),
    Expire(Subject),
    Clear,
    /// This id now exists.
    Announce(Fingerprint),
    /// Ids may have appeared unannounced: gates open until they have loaded again.
    ReloadGates,
    OpenGuard {
        resource: Digest,
        guard: GuardId,
        lease: Duration,
    },
    CloseGuard {
        resource: Digest,
        guard: GuardId,
    },
}

/// Why an invalidation didn't return `Ok`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidateError {
    /// The target names no resource, so nothing was done for it.
    BadTarget {
        /// The target, less any query, which may hold a credential.
        target: String,
        /// What a target looks like.
        expected: &'static str,
    },
    /// It holds on this node, but other nodes may not have it yet. It is retried in the background.
    Unconfirmed {
        /// What kept the fleet from confirming.
        cause: String,
    },
    /// The fleet could not confirm a write guard, so none is open, and it is not retried. Its
    /// opening and closing stay queued for the fleet, where they amount to an invalidation.
    GuardNotOpened {
        /// What kept the fleet from confirming.
        cause: String,
    },
    /// The shield has shut down, and a write through it has yet to end and invalidate.
    StillWriting,
}

impl fmt::Display for InvalidateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadTarget { target, expected } => {
                write!(f, "can't invalidate {target:?}: expected {expected}")
            }
            Self::Unconfirmed { cause } => {
                write!(f, "applied on this node, but not yet confirmed by the fleet: {cause}")
            }
            Self::GuardNotOpened { cause } => {
                write!(f, "no write guard is open, as the fleet could not confirm it: {cause}")
            }
            Self::StillWriting => {
                f.write_str("a write is still running, and has yet to invalidate")
            }
        }
    }
}

impl Error for InvalidateError {}
