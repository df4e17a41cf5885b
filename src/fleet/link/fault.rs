//! Why a call to Redis brought no answer.

use std::{error::Error, fmt, time::Duration};

use redis::{ErrorKind, RedisError, ServerErrorKind};

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The server is gone, silent, or no longer the primary. This opens the breaker.
    Unreachable(String),
    /// The server is there and said no, and will again until somebody changes a setting.
    Rejected(String),
    /// The server is there and said no for now, as it does when it is out of memory.
    Deferred(String),
}

impl Fault {
    pub(in crate::fleet) fn unreachable(cause: impl fmt::Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub(in crate::fleet) fn late(deadline: Duration) -> Self {
        Self::Unreachable(format!("no answer within {deadline:?}"))
    }
}

/// A Cluster's client passes a failed login on only as the text of an I/O error.
pub(super) fn is_denial(error: &RedisError) -> bool {
    let text = error.to_string();
    error.code() == Some("NOPERM") || ["WRONGPASS", "NOAUTH"].iter().any(|code| text.contains(code))
}

fn will_pass(error: &RedisError) -> bool {
    matches!(error.code(), Some("OOM" | "TRYAGAIN" | "MISCONF" | "NOREPLICAS"))
        || error.detail().is_some_and(|detail| detail.contains("max number of clients"))
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        use ServerErrorKind::ResponseError;
        match error.kind() {
            // The error's own text would quote the reply, which may be somebody's answer.
            ErrorKind::Parse | ErrorKind::UnexpectedReturnType => {
                Self::Rejected("a reply had an unexpected form".to_owned())
            }
            _ if will_pass(&error) => Self::Deferred(error.to_string()),
            ErrorKind::Server(ResponseError) => Self::Rejected(error.to_string()),
            ErrorKind::Extension if error.code() != Some("BUSY") => {
                Self::Rejected(error.to_string())
            }
            _ if is_denial(&error) => Self::Rejected(error.to_string()),
            _ => Self::unreachable(error),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) => write!(f, "Redis is unreachable: {cause}"),
            Self::Rejected(cause) | Self::Deferred(cause) => {
                write!(f, "Redis rejected a call: {cause}")
            }
        }
    }
}

impl Error for Fault {}
