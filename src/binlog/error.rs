//! Why a follower didn't start, and why it lost its connection.

use std::{error::Error, fmt};

/// Why [`Binlog::start`](super::Binlog::start) refused. None of these holds the URL's password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartError {
    /// The URL is malformed.
    Url {
        /// What is wrong with it.
        cause: String,
    },
    /// No table was given.
    NoTables,
    /// The server could not be reached, refused the login, or failed a query.
    Server {
        /// What the server or the network said.
        cause: String,
    },
    /// A setting of the server hides changes from the follower.
    Setting {
        /// The server's name for it.
        name: &'static str,
        /// Its value now.
        found: String,
        /// A value that works.
        needed: String,
    },
    /// The user lacks a privilege.
    Grant {
        /// What to grant, such as `REPLICATION SLAVE ON *.*`.
        needed: String,
    },
    /// A table is missing or the user may not read it. The server doesn't say which.
    UnseenTable {
        /// Its name.
        table: String,
        /// What to grant, if the name is right.
        needed: String,
    },
    /// A table can't be followed as it is mapped.
    Table {
        /// Its name.
        table: String,
        /// What stands in the way.
        problem: String,
    },
    /// More than one check failed. None of these is itself a list.
    Several(Vec<StartError>),
}

impl StartError {
    /// `Ok` if there are none.
    pub(super) fn of_all(mut errors: Vec<Self>) -> Result<(), Self> {
        if errors.len() > 1 { Err(Self::Several(errors)) } else { errors.pop().map_or(Ok(()), Err) }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url { cause } => write!(f, "the URL is malformed: {cause}"),
            Self::NoTables => f.write_str("no table was given"),
            Self::Server { cause } => f.write_str(cause),
            Self::Setting { name, found, needed } => {
                write!(f, "the server's `{name}` is {found:?}, and must be {needed}")
            }
            Self::Grant { needed } => write!(f, "the user needs GRANT {needed}"),
            Self::UnseenTable { table, needed } => {
                write!(f, "table {table:?} does not exist, or else the user needs GRANT {needed}")
            }
            Self::Table { table, problem } => write!(f, "table {table:?} {problem}"),
            Self::Several(errors) => {
                write!(f, "{} checks failed", errors.len())?;
                errors.iter().try_for_each(|error| {
                    f.write_str("\n- ")?;
                    error.describe(f)
                })
            }
        }
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("can't follow the binlog: ")?;
        self.describe(f)
    }
}

impl Error for StartError {}

/// What ends a connection.
#[derive(Debug)]
pub(super) enum Fault {
    Database(mysql_async::Error),
    /// The server said nothing for too long, or closed the stream.
    Silent,
    /// The log can't be read on from the follower's position.
    Lost(&'static str),
    /// The log has begun to leave writes out.
    Incomplete(StartError),
}

impl Fault {
    const CANT_READ_BINLOG: u16 = 1236;
    /// For a database, a table, a global privilege, and a login (which MariaDB also uses for a
    /// replica's registration).
    const ACCESS_DENIED: [u16; 4] = [1044, 1142, 1227, 1045];

    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Database(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }

    pub(super) fn loses_position(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Incomplete(_))
            || self.code() == Some(Self::CANT_READ_BINLOG)
    }

    pub(super) fn is_denial(&self) -> bool {
        self.code().is_some_and(|code| Self::ACCESS_DENIED.contains(&code))
    }

    /// Names the grant, if its lack is the cause.
    pub(super) fn or_missing(self, grant: &str) -> StartError {
        if self.is_denial() {
            return StartError::Grant { needed: grant.to_owned() };
        }
        self.into()
    }
}

impl From<mysql_async::Error> for Fault {
    fn from(error: mysql_async::Error) -> Self {
        Self::Database(error)
    }
}

impl From<Fault> for StartError {
    fn from(fault: Fault) -> Self {
        Self::Server { cause: fault.to_string() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(error) => error.fmt(f),
            Self::Silent => f.write_str("the server stopped answering"),
            Self::Lost(cause) => f.write_str(cause),
            Self::Incomplete(error) => error.fmt(f),
        }
    }
}

/// Why some rows can't be mapped. It names columns and types, never a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unreadable(pub(super) String);

impl Unreadable {
    pub(super) fn column(name: &str, problem: impl fmt::Display) -> Self {
        Self(format!("has a column {name:?} that {problem}"))
    }
}
