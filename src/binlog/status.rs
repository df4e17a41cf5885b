//! What a follower reports of itself.

use std::{fmt, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};

use super::Position;

/// How often a fault that lasts is logged.
const REMINDER: Duration = Duration::from_secs(10);

/// A snapshot of a [`Follower`](super::Follower).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub role: Role,
    /// Whatever was committed longer ago than this has been applied. It is under about 250 ms
    /// while all is well, and grows in an outage. `None` on standby, and until it has caught up.
    pub lag: Option<Duration>,
    /// Everything before this has been applied for the last time. `None` on standby, and at first.
    pub position: Option<Position>,
    /// Changed rows of the followed tables that this node has read.
    pub rows: u64,
    /// How often this node has cleared the shield because it couldn't tell which rows changed.
    pub clears: u64,
    /// Why it last did.
    pub last_clear: Option<String>,
    /// Its latest fault, which may be over.
    pub last_error: Option<String>,
}

/// What a [`Follower`](super::Follower) is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Another node follows, or Redis can't say which should.
    #[default]
    Standby,
    /// It is this node's turn, but it has no connection to the database.
    Connecting,
    /// It is reading the binlog.
    Following,
}

#[derive(Default)]
pub(super) struct Report {
    books: Mutex<Books>,
    start_is_over: SetOnce<()>,
}

#[derive(Default)]
struct Books {
    status: Status,
    complete_at: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Report {
    pub(super) fn status(&self) -> Status {
        let books = self.books.lock();
        Status { lag: books.complete_at.map(|at| at.elapsed()), ..books.status.clone() }
    }

    pub(super) fn role(&self, role: Role) {
        let mut books = self.books.lock();
        books.status.role = role;
        if role == Role::Standby {
            (books.complete_at, books.status.position) = (None, None);
        }
    }

    /// It has applied its first clear or resumed, or has found that it can't yet.
    pub(super) fn end_start(&self) {
        let _ = self.start_is_over.set(());
    }

    pub(super) async fn start_is_over(&self) {
        self.start_is_over.wait().await;
    }

    /// All that was committed before `at` has been applied.
    pub(super) fn complete_at(&self, at: Instant) {
        self.books.lock().complete_at = Some(at);
    }

    pub(super) fn settled(&self, position: Position) {
        self.books.lock().status.position = Some(position);
    }

    pub(super) fn rows(&self, rows: u64) {
        self.books.lock().status.rows += rows;
    }

    pub(super) fn clear(&self, cause: String) {
        tracing::warn!(cause, "the binlog follower clears the shield");
        let status = &mut self.books.lock().status;
        status.clears += 1;
        status.last_clear = Some(cause);
    }

    pub(super) fn error(&self, error: impl fmt::Display) {
        let error = error.to_string();
        let now = Instant::now();
        let mut books = self.books.lock();
        let is_same = books.status.last_error.replace(error.clone()).as_ref() == Some(&error);
        if !is_same || books.warned_at.is_none_or(|at| now - at > REMINDER) {
            books.warned_at = Some(now);
            drop(books);
            tracing::warn!(error, "the binlog follower met a fault");
        }
        self.end_start();
    }
}
