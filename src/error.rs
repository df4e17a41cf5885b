//! The ways in which a call can end without an answer.

use std::{error::Error as StdError, fmt, num::NonZeroU64, sync::Arc, time::Duration};

use tower::BoxError;

/// Why a typed service behind a shield gave no answer.
///
/// The rule is the same for one caller as for a thousand, and for any stack of layers: the
/// origin's error is wrapped once and shared, so it need not be `Clone`. HTTP and gRPC services
/// never return this type; for them a refusal is a response.
///
/// ```
/// # use std::io;
/// # use tower::{Layer, ServiceExt, service_fn};
/// # use tower_shield::{CoalesceLayer, ErrorKind, Shield};
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let origin = service_fn(|_: u64| async { Err::<String, _>(io::Error::other("disk full")) });
/// let users = CoalesceLayer::new(&Shield::keyed(|id: &u64| *id)).layer(origin);
///
/// let error = users.oneshot(7).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Origin);
/// assert_eq!(error.downcast_ref::<io::Error>().unwrap().to_string(), "disk full");
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Error(Cause);

/// Small, since every typed hit returns a `Result` that has room for one.
#[derive(Clone, Debug)]
enum Cause {
    Shield { kind: ErrorKind, retry_nanos: Option<NonZeroU64> },
    Origin(Arc<BoxError>),
}

/// The cause of an [`Error`]. In brackets: the status that HTTP callers get instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The origin returned an error, or another node's load failed (502 for those who waited).
    Origin,
    /// The load that this caller waited for panicked on this node (502).
    Lost,
    /// The gate has never seen this id, and no value stands for absence (404).
    Absent,
    /// The gate's validator refused the request (400).
    Malformed,
    /// An HTTP write names more resources than the shield will invalidate for one request (414).
    TooManyIds,
    /// The origin is at its rate or its cap on concurrency (429).
    OverLimit,
    /// The circuit breaker is open (503).
    BreakerOpen,
    /// The caller's own deadline passed (504).
    DeadlineExceeded,
}

impl ErrorKind {
    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::Origin => "the origin failed",
            Self::Lost => "the shared load ended without an answer",
            Self::Absent => "not found",
            Self::Malformed => "the id is malformed",
            Self::TooManyIds => "the URL names too many ids for one write; send fewer at a time",
            Self::OverLimit => "the origin is at its limit; try again shortly",
            Self::BreakerOpen => "the origin is failing; try again shortly",
            Self::DeadlineExceeded => "the deadline passed",
        }
    }
}

impl Error {
    pub(crate) const fn new(kind: ErrorKind) -> Self {
        Self(Cause::Shield { kind, retry_nanos: None })
    }

    pub(crate) fn retry(kind: ErrorKind, after: Duration) -> Self {
        let nanos = u64::try_from(after.as_nanos()).unwrap_or(u64::MAX);
        Self(Cause::Shield { kind, retry_nanos: NonZeroU64::new(nanos) })
    }

    /// Wraps an inner service's error, unless an inner layer already has.
    pub(crate) fn from_inner(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(wrapped) => *wrapped,
            Err(error) => Self(Cause::Origin(Arc::new(error))),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        match self.0 {
            Cause::Shield { kind, .. } => kind,
            Cause::Origin(_) => ErrorKind::Origin,
        }
    }

    /// For a refusal by the limit or the breaker: how long to wait before trying again.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.0 {
            Cause::Shield { retry_nanos, .. } => Some(Duration::from_nanos(retry_nanos?.get())),
            Cause::Origin(_) => None,
        }
    }

    /// The origin's own error, if that is the cause.
    pub fn origin(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        match &self.0 {
            Cause::Shield { .. } => None,
            Cause::Origin(error) => Some(&***error),
        }
    }

    /// The origin's own error, if that is the cause and it is an `E`. In a fleet, only the node
    /// that made the call has it.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.origin()?.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin() {
            Some(origin) => fmt::Display::fmt(origin, f),
            None => f.write_str(self.kind().message()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.origin()?.source()
    }
}
