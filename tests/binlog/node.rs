//! A service whose answers would outlast any test, so that only a follower can put them right.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::Path,
    http::{Request, StatusCode},
    routing::get,
};
use futures_util::{StreamExt, TryFutureExt, stream};
use http_body_util::BodyExt;
use mysql_async::{
    Pool,
    prelude::{Query, Queryable},
};
use tower::ServiceExt;
use tower_shield::{
    Http, KnownIds, Redis, Shield, ShieldLayer, Tags,
    binlog::{Binlog, Follower},
};

use crate::database::Database;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Node {
    pub shield: Shield<Http>,
    pub known: KnownIds<u64>,
    app: Router,
    loads: Arc<AtomicU64>,
}

impl Node {
    pub fn new(database: &Database) -> Self {
        Self::on(Shield::http(), &database.url())
    }

    pub async fn in_fleet(database_url: &str, redis: Redis) -> Self {
        let shield = Shield::builder(Http::new()).redis(redis).build();
        shield.joined().await.unwrap();
        Self::on(shield, database_url)
    }

    fn on(shield: Shield<Http>, url: &str) -> Self {
        let pool = Pool::new(&*format!("{url}?prefer_socket=false&reset_connection=false"));
        let known = KnownIds::new(200_000).seed(1);
        let ids = pool.clone();
        known.rebuild_every(HOUR, move || {
            "SELECT id FROM users".stream(ids.clone()).try_flatten_stream()
        });

        let loads = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&loads);
        let user = async move |Path(id): Path<u64>| {
            counter.fetch_add(1, Ordering::SeqCst);
            let query = format!("SELECT name, team FROM users WHERE id = {id}");
            let row = pool.get_conn().and_then(async |mut conn| conn.query_first(query).await);
            let row: Option<(String, i32)> = row.await.map_err(|_| StatusCode::BAD_GATEWAY)?;
            let (name, team) = row.ok_or(StatusCode::NOT_FOUND)?;
            Ok::<_, StatusCode>((axum::Extension(Tags::from_iter([format!("team:{team}")])), name))
        };
        let layer = ShieldLayer::new(&shield, HOUR)
            .absent_ttl(HOUR)
            .gate(&known, |request| request.uri().path().strip_prefix("/users/")?.parse().ok());
        let app = Router::new().route("/users/{id}", get(user)).layer(layer);
        Self { shield, known, app, loads }
    }

    pub fn binlog(&self, url: &str) -> Binlog<Http> {
        Binlog::new(&self.shield, url).table("users", ["id"], |id: u64, batch| {
            batch.announce(id).invalidate(format!("/users/{id}"))
        })
    }

    /// Starts a follower, and waits until it has caught up and the gate is closed.
    pub async fn follow(&self, database: &Database, binlog: Binlog<Http>) -> Follower {
        let follower = binlog.start().await.unwrap();
        settle(database, &follower).await;
        self.gate_closes().await;
        follower
    }

    pub async fn gate_closes(&self) {
        eventually("the gate loads", async || self.known.stats().live).await;
    }

    /// The user's name, or the status if there is no answer.
    pub async fn try_name(&self, id: u64) -> Result<Option<String>, StatusCode> {
        let request = Request::get(format!("/users/{id}")).body(Body::empty()).unwrap();
        let response = self.app.clone().oneshot(request).await.unwrap();
        match response.status() {
            StatusCode::OK => {
                let body = response.into_body().collect().await.unwrap().to_bytes();
                Ok(Some(String::from_utf8(body.into()).unwrap()))
            }
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(status),
        }
    }

    pub async fn name(&self, id: u64) -> Option<String> {
        self.try_name(id).await.unwrap()
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Ordering::SeqCst)
    }

    /// Reads these users, which also leaves them cached, and compares them with the table.
    pub async fn assert_agrees(&self, database: &Database, ids: impl IntoIterator<Item = u64>) {
        let table: HashMap<u64, String> =
            database.rows("SELECT id, name FROM users").await.into_iter().collect();
        let check = async |id| assert_eq!(self.name(id).await.as_ref(), table.get(&id), "{id}");
        stream::iter(ids).for_each_concurrent(8, check).await;
    }
}

/// A database with three users, and a node that follows it and has 1 to 4 cached.
pub async fn followed(options: &[&str]) -> (Database, Node, Follower) {
    let database = Database::with(options).await;
    database.add_users(3).await;
    let node = Node::new(&database);
    let follower = node.follow(&database, node.binlog(&database.url())).await;
    node.assert_agrees(&database, 1..=4).await;
    (database, node, follower)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed().as_secs() < 180, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn has_settled(database: &Database, follower: &Follower) -> bool {
    let end = database.end_of_log().await;
    follower.status().position.is_some_and(|at| (at.file, at.offset) == end)
}

/// Waits until the follower has applied the whole log for the last time.
pub async fn settle(database: &Database, follower: &Follower) {
    eventually("the follower settles", async || has_settled(database, follower).await).await;
}
