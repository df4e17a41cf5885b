//! The test rig: a database, a server in front of it, and a client that sends traffic.

pub mod client;
pub mod database;
mod record;
pub mod service;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use futures_util::{StreamExt, stream};
use tokio::{task::JoinSet, time::sleep_until};
use tower::BoxError;

use self::{client::Client, database::Database, service::Server};
pub use self::{
    client::{Ask, Sample, Verdict},
    database::{Condition, Query, USERS},
    record::Record,
};

/// The thing under test.
#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    /// Puts it in front of the user service, keeping answers for the given TTL.
    pub wrap: fn(Router, Duration) -> Router,
}

pub struct Rig {
    pub database: Arc<Database>,
    client: Arc<Client>,
    _server: Option<Server>,
}

impl Rig {
    /// A new database, with `wrap` round its service.
    pub async fn start(wrap: impl FnOnce(Router) -> Router) -> Result<Self, BoxError> {
        let database = Database::create()?;
        let server = Server::start(wrap(service::users(&database))).await?;
        let rig = Self::aimed_at(&[server.address], &database).await?;
        Ok(Self { _server: Some(server), ..rig })
    }

    /// For servers that are already running in front of this database.
    pub async fn aimed_at(
        servers: &[SocketAddr],
        database: &Arc<Database>,
    ) -> Result<Self, BoxError> {
        let client = Arc::new(Client::connect(servers).await?);
        Ok(Self { database: Arc::clone(database), client, _server: None })
    }

    /// Reads each user once, as a bulk job would: from a database that answers at once.
    pub async fn warm(&self, users: impl IntoIterator<Item = u64>) {
        self.database.set(Condition::INSTANT);
        let reads = stream::iter(users).map(|id| self.client.send(Ask::Read(id)));
        reads.buffer_unordered(32).count().await;
        self.database.set(Condition::NORMAL);
    }

    /// Sends `rate` requests a second for this long, however slowly they are answered. `ask` makes
    /// each from its number.
    pub async fn steady(&self, rate: u32, span: Duration, ask: impl Fn(u64) -> Ask) -> Record {
        let count = (f64::from(rate) * span.as_secs_f64()) as u32;
        self.send((0..count).map(|n| (span * n / count, ask(n.into())))).await
    }

    /// Sends this many requests all at once.
    pub async fn burst(&self, count: usize, ask: Ask) -> Record {
        self.send(std::iter::repeat_n((Duration::ZERO, ask), count)).await
    }

    async fn send(&self, timetable: impl Iterator<Item = (Duration, Ask)>) -> Record {
        self.database.take_log();
        let (began, timeouts_before) = (Instant::now(), self.database.timeouts());
        let mut requests = JoinSet::new();
        for (due, ask) in timetable {
            if began.elapsed() < due {
                sleep_until((began + due).into()).await;
            }
            let client = Arc::clone(&self.client);
            requests.spawn(async move { client.send(ask).await });
        }
        let samples = requests.join_all().await;
        let queries = self.database.take_log();
        let timeouts = self.database.timeouts() - timeouts_before;
        Record { began, ended: Instant::now(), samples, queries, timeouts }
    }
}
