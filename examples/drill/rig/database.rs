//! The origin's database: embedded SQLite behind a small pool, with a log of what it was asked.

use std::{
    mem,
    ops::RangeInclusive,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tower::BoxError;

/// The ids that exist.
pub const USERS: RangeInclusive<u64> = 1..=100_000;
pub const POOL_SIZE: usize = 4;
/// A query that has waited this long for a connection fails.
const POOL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct User {
    pub id: u64,
    pub name: String,
    /// Each write adds one, which is how a client can tell an outdated answer.
    pub version: u64,
}

pub type Found = Result<Option<User>, BoxError>;

/// How the database behaves. A scene may change it as it runs.
#[derive(Clone, Copy)]
pub enum Condition {
    /// SQLite answers in microseconds, so each query holds its connection for a random time with
    /// this mean. That stands for the network and the disk of a database server.
    Takes(Duration),
    /// Every query fails.
    Down,
}

impl Condition {
    pub const NORMAL: Self = Self::Takes(Duration::from_millis(4));
    pub const INSTANT: Self = Self::Takes(Duration::ZERO);
}

/// One call on the database, logged on arrival, whether or not it then gets a connection.
#[derive(Clone, Copy)]
pub struct Query {
    pub at: Instant,
    pub user: u64,
}

pub struct Database {
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
    condition: Mutex<Condition>,
    log: Mutex<Vec<Query>>,
    timeouts: Mutex<usize>,
    _folder: TempDir,
}

impl Database {
    pub fn create() -> Result<Arc<Self>, BoxError> {
        let folder = tempfile::tempdir()?;
        let connect = |_| {
            let connection = Connection::open(folder.path().join("users.db"))?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")?;
            Ok(connection)
        };
        let pool = (0..POOL_SIZE).map(connect).collect::<rusqlite::Result<Vec<_>>>()?;
        pool[0].execute_batch(&format!(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, version INTEGER);
             WITH RECURSIVE ids(id) AS (SELECT {} UNION ALL SELECT id + 1 FROM ids WHERE id < {})
             INSERT INTO users SELECT id, 'user ' || id, 0 FROM ids",
            USERS.start(),
            USERS.end(),
        ))?;
        Ok(Arc::new(Self {
            idle: Mutex::new(pool),
            turns: Arc::new(Semaphore::new(POOL_SIZE)),
            condition: Mutex::new(Condition::NORMAL),
            log: Mutex::default(),
            timeouts: Mutex::default(),
            _folder: folder,
        }))
    }

    pub fn set(&self, condition: Condition) {
        *self.condition.lock() = condition;
    }

    /// The queries since this was last called, oldest first.
    pub fn take_log(&self) -> Vec<Query> {
        mem::take(&mut self.log.lock())
    }

    /// How many queries have given up waiting for a connection.
    pub fn timeouts(&self) -> usize {
        *self.timeouts.lock()
    }

    pub async fn find(self: Arc<Self>, id: u64) -> Found {
        self.query("SELECT * FROM users WHERE id = ?", id).await
    }

    pub async fn update(self: Arc<Self>, id: u64) -> Found {
        self.query("UPDATE users SET version = version + 1 WHERE id = ? RETURNING *", id).await
    }

    /// Runs a statement that takes a user's id and returns that user.
    pub async fn query(self: Arc<Self>, sql: &'static str, id: u64) -> Found {
        self.note(id);
        let Condition::Takes(mean) = *self.condition.lock() else {
            return Err("the database is down".into());
        };
        let turn = timeout(POOL_TIMEOUT, Arc::clone(&self.turns).acquire_owned()).await;
        let turn = turn.inspect_err(|_| *self.timeouts.lock() += 1)??;
        let travel = move || thread::sleep(mean.mul_f64(fastrand::f64()));
        spawn_blocking(move || {
            let connection = self.idle.lock().pop().ok_or("a turn without a connection")?;
            travel();
            let user = connection.query_one(sql, [id.cast_signed()], user_from).optional();
            travel();
            self.idle.lock().push(connection);
            drop(turn);
            Ok(user?)
        })
        .await?
    }

    fn note(&self, user: u64) {
        // The clock is read under the lock, which keeps the log in order.
        let mut log = self.log.lock();
        log.push(Query { at: Instant::now(), user });
    }
}

fn user_from(row: &Row<'_>) -> rusqlite::Result<User> {
    let number = |column| row.get(column).map(i64::cast_unsigned);
    Ok(User { id: number("id")?, name: row.get("name")?, version: number("version")? })
}
