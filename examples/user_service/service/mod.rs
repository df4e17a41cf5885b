//! The shield around the handlers.

mod password;
mod users;

use std::time::Duration;

use axum::{
    Router,
    http::Uri,
    routing::{get, post},
};
use futures_util::{Stream, TryFutureExt, TryStreamExt, stream};
use mysql_async::{Opts, Pool, prelude::Query};
use tower::{BoxError, ServiceBuilder};
use tower_shield::{
    Batch, BloomGateLayer, CoalesceLayer, Http, JitterTtlLayer, KnownIds, NegativeCacheLayer,
    RateLimitFallbackLayer, Redis, RedisLayer, Shield,
    binlog::{Binlog, Follower},
};

use self::users::Users;

const TTL: Duration = Duration::from_secs(300);

pub struct Addresses {
    pub database: String,
    /// The same database, as a user who may read its binlog.
    pub binlog: String,
    pub redis: String,
}

pub struct Service {
    users: Users,
    /// Ids and names. A name starts with a letter, so it is never taken for an id.
    known: KnownIds<String>,
    follower: Follower,
}

impl Service {
    pub async fn start(addresses: &Addresses) -> Result<Self, BoxError> {
        let pool = Pool::new(Opts::from_url(&addresses.database)?);
        include_str!("../schema.sql").ignore(&pool).await?;

        let redis = Redis::open(&addresses.redis, "users")?;
        let shield = Shield::builder(Http::new()).redis(redis).build();

        // Every node starts a follower. One follows, and the others stand by.
        let follower = Binlog::new(&shield, &addresses.binlog)
            .table("users", ["id", "name"], |(id, name): (u64, String), batch| {
                user_changed(batch, id, &name)
            })
            .start()
            .await?;

        let known = KnownIds::new(1_000_000);
        let source = pool.clone();
        known.rebuild_every(Duration::from_secs(3600), move || ids_and_names(source.clone()));
        Ok(Self { users: Users { pool, shield }, known, follower })
    }

    pub fn router(&self) -> Router {
        // Profiles are public, and no header changes them.
        let shield = &self.users.shield.public(&[], &["name"]);
        let gate = BloomGateLayer::new(shield, &self.known, |request| key(request.uri()))
            .validate(|request| key(request.uri()).is_some());
        let layers = ServiceBuilder::new()
            .layer(gate)
            .layer(JitterTtlLayer::new(shield, TTL))
            .layer(NegativeCacheLayer::new(shield, Duration::from_secs(10)))
            .layer(CoalesceLayer::new(shield))
            .layer(RedisLayer::new(shield, TTL))
            .layer(RateLimitFallbackLayer::new(shield, 500, Duration::from_secs(1)));
        Router::new()
            .route("/users", post(users::add))
            .route("/users/{id}", get(users::by_id).put(users::update).delete(users::delete))
            .route("/names/{name}", get(users::by_name))
            .route_layer(layers)
            .with_state(self.users.clone())
    }

    pub async fn stop(self) -> Result<(), BoxError> {
        self.follower.stop().await;
        Ok(self.users.shield.shutdown().await?)
    }
}

/// All that depends on one row. The handlers and the follower both use it.
fn user_changed<'a>(batch: Batch<'a, Http>, id: u64, name: &str) -> Batch<'a, Http> {
    batch
        .announce(id)
        .announce(name)
        .invalidate(format!("/users/{id}"))
        .invalidate(format!("/names/{name}"))
}

/// The id or the name in a path, if it is well formed. Each has one spelling: `042` is refused.
fn key(uri: &Uri) -> Option<String> {
    let (is_valid, key) = match uri.path().rsplit_once('/')? {
        ("/users", id) => (id.parse::<u64>().is_ok_and(|number| number.to_string() == id), id),
        ("/names", name) => (users::is_valid_name(name), name),
        _ => return None,
    };
    is_valid.then(|| key.to_owned())
}

fn ids_and_names(pool: Pool) -> impl Stream<Item = mysql_async::Result<String>> {
    let rows = "SELECT id, name FROM users".stream(pool).try_flatten_stream();
    rows.map_ok(|(id, name): (u64, String)| stream::iter([Ok(id.to_string()), Ok(name)]))
        .try_flatten()
}
