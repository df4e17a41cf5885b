//! How a request was served, in the words that headers, stats and logs share.

/// How one request was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// By a fresh copy of a found answer.
    Hit,
    /// By a remembered absence.
    Absent,
    /// By the origin, in a load of its own.
    Loaded,
    /// By another caller's load.
    Coalesced,
    /// By a copy past its TTL.
    Stale,
    /// By the user's fallback.
    Fallback,
    /// Turned away by the gate.
    Gated,
    /// Turned away by the limit, the breaker or its own deadline, or as a write to too many ids.
    Refused,
    /// Passed to the origin as a write.
    Write,
    /// Passed to the origin, with no cache involved.
    Bypassed(Bypass),
}

/// Why a request passed the cache by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bypass {
    /// Its method isn't cached: `OPTIONS`, a `HEAD` with no copy, an unlisted gRPC method.
    Method,
    /// It has an `Authorization` header.
    Authorization,
    /// It has a `Proxy-Authorization` header.
    ProxyAuthorization,
    /// It has a `Cookie` header.
    Cookie,
    /// It has an `X-Api-Key` header.
    ApiKey,
    /// It has a `Range` header.
    Range,
    /// It has an `Upgrade` header.
    Upgrade,
    /// It has `If-Match`, `If-Range` or `If-Unmodified-Since`.
    Precondition,
    /// It is a `GET` with a body, or a gRPC call whose body isn't one whole message.
    Body,
    /// Its key is over the size limit.
    KeyTooLarge,
    /// Its route is partitioned and it belongs to no partition.
    NoPartition,
    /// The cache is switched off.
    Switch,
}

impl Bypass {
    pub(crate) const ALL: [Self; 12] = [
        Self::Method,
        Self::Authorization,
        Self::ProxyAuthorization,
        Self::Cookie,
        Self::ApiKey,
        Self::Range,
        Self::Upgrade,
        Self::Precondition,
        Self::Body,
        Self::KeyTooLarge,
        Self::NoPartition,
        Self::Switch,
    ];

    /// The name used in `Cache-Status` and in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Method => "method",
            Self::Authorization => "authorization",
            Self::ProxyAuthorization => "proxy-authorization",
            Self::Cookie => "cookie",
            Self::ApiKey => "x-api-key",
            Self::Range => "range",
            Self::Upgrade => "upgrade",
            Self::Precondition => "precondition",
            Self::Body => "body",
            Self::KeyTooLarge => "key-too-large",
            Self::NoPartition => "no-partition",
            Self::Switch => "switch",
        }
    }
}

impl Outcome {
    const UNBYPASSED: [Self; 9] = [
        Self::Hit,
        Self::Absent,
        Self::Loaded,
        Self::Coalesced,
        Self::Stale,
        Self::Fallback,
        Self::Gated,
        Self::Refused,
        Self::Write,
    ];
    pub(crate) const COUNT: usize = Self::UNBYPASSED.len() + Bypass::ALL.len();

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::UNBYPASSED.into_iter().chain(Bypass::ALL.map(Self::Bypassed))
    }

    /// In the order in which the compiler lays them out, so that this takes no instruction.
    #[inline]
    pub(crate) fn index(self) -> usize {
        const FIRST: usize = Bypass::ALL.len();
        match self {
            Self::Bypassed(why) => why as usize,
            Self::Hit => FIRST,
            Self::Absent => FIRST + 1,
            Self::Loaded => FIRST + 2,
            Self::Coalesced => FIRST + 3,
            Self::Stale => FIRST + 4,
            Self::Fallback => FIRST + 5,
            Self::Gated => FIRST + 6,
            Self::Refused => FIRST + 7,
            Self::Write => FIRST + 8,
        }
    }

    /// The name used in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Absent => "absent",
            Self::Loaded => "loaded",
            Self::Coalesced => "coalesced",
            Self::Stale => "stale",
            Self::Fallback => "fallback",
            Self::Gated => "gated",
            Self::Refused => "refused",
            Self::Write => "write",
            Self::Bypassed(_) => "bypassed",
        }
    }
}

/// Whether a node can vouch that no invalidation has overtaken an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// It can. Without Redis, it always can.
    Confirmed,
    /// It has lost touch with its fleet, now or since the answer was loaded.
    Unconfirmed,
}

/// What [`Shield::observe`](crate::Shield::observe) learned of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Where the answer came from.
    pub outcome: Outcome,
    /// Whether the answer is known to be current.
    pub standing: Standing,
}

impl Served {
    pub(crate) const fn confirmed(outcome: Outcome) -> Self {
        Self { outcome, standing: Standing::Confirmed }
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome;

    #[test]
    fn each_outcome_has_its_own_index() {
        let mut indices: Vec<_> = Outcome::all().map(Outcome::index).collect();
        indices.sort_unstable();
        assert!(indices.into_iter().eq(0..Outcome::COUNT));
    }
}
