//! One node of the fleet under test: the user service behind a shield of its own, on its own port.

use std::{
    convert::Infallible,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header::AUTHORIZATION},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{get, post},
};
use futures_util::stream;
use tower::BoxError;
use tower_shield::{Breaker, Http, InvalidateError, KnownIds, Limit, Redis, Shield, ShieldLayer};

use crate::rig::{
    USERS,
    database::{Database, Found, User},
    service::{self, Server, user_id},
};

pub const TTL: Duration = Duration::from_secs(5);
pub const RATE: u32 = 300;
pub const BURST: u32 = 100;
/// A header that says when the origin began on an answer, in microseconds since [`EPOCH`].
pub const LOADED_AT: &str = "x-loaded-at";
pub static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Small enough to be full, and evicting, after the first minute.
const BUDGET: u64 = 1024 * 1024;

/// The highest id that has been handed out.
pub static LAST_ID: AtomicU64 = AtomicU64::new(*USERS.end());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Out of touch with the fleet, it serves what it has, marked unconfirmed.
    Lenient,
    Strict,
}

pub struct Node {
    pub mode: Mode,
    pub server: Server,
    pub app: Arc<App>,
}

pub struct App {
    pub shield: Shield<Http>,
    /// Calls that the limit has let through.
    pub admitted: AtomicU64,
    database: Arc<Database>,
}

impl Node {
    pub async fn start(url: &str, database: &Arc<Database>, mode: Mode) -> Result<Self, BoxError> {
        let redis = Redis::open(url, "soak")?;
        let shield = Shield::builder(Http::new())
            .found_budget(BUDGET)
            .absent_budget(BUDGET / 4)
            .redis(if mode == Mode::Strict { redis.strict() } else { redis })
            .build();
        let app = Arc::new(App { shield, admitted: 0.into(), database: Arc::clone(database) });
        Ok(Self { mode, server: Server::start(routes(&app)).await?, app })
    }
}

fn routes(app: &Arc<App>) -> Router {
    let known = KnownIds::<u64>::new(2 * USERS.count());
    known.rebuild_every(Duration::from_secs(45), || {
        stream::iter((1..=LAST_ID.load(SeqCst)).map(Ok::<_, Infallible>))
    });
    let second = Duration::from_secs(1);
    let layer = ShieldLayer::new(&app.shield.per_credential(), TTL)
        .gate(&known, user_id)
        .limit(&Limit::new(RATE, second).burst(BURST).concurrency(64))
        .breaker(Breaker::default().window(2 * second).open_for(second));

    let shielded = service::users(&app.database)
        .route("/me", get(me))
        .layer(from_fn_with_state(Arc::clone(app), count_and_stamp))
        .layer(layer);
    // These writes tell the shield themselves, so they learn whether the fleet has confirmed.
    let admin = Router::new()
        .route("/admin/users", post(create))
        .route("/admin/users/{id}", post(update))
        .with_state(Arc::clone(app));
    shielded.merge(admin)
}

async fn count_and_stamp(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    app.admitted.fetch_add(1, SeqCst);
    let began = EPOCH.elapsed().as_micros() as u64;
    let mut response = next.run(request).await;
    response.headers_mut().insert(LOADED_AT, HeaderValue::from(began));
    response
}

/// Answers with the caller's own credential.
async fn me(headers: HeaderMap) -> Vec<u8> {
    headers.get(AUTHORIZATION).map(|token| token.as_bytes().to_vec()).unwrap_or_default()
}

type Written = Result<(StatusCode, Json<User>), StatusCode>;

async fn create(State(app): State<Arc<App>>) -> Written {
    let id = LAST_ID.fetch_add(1, SeqCst) + 1;
    let sql = "INSERT INTO users VALUES (?, 'new user', 0) RETURNING *";
    let user = committed(Arc::clone(&app.database).query(sql, id).await)?;
    Ok((status(app.shield.announce(format!("/users/{id}"), id).await), user))
}

async fn update(State(app): State<Arc<App>>, Path(id): Path<u64>) -> Written {
    let user = committed(Arc::clone(&app.database).update(id).await)?;
    Ok((status(app.shield.invalidate(format!("/users/{id}")).await), user))
}

fn committed(row: Found) -> Result<Json<User>, StatusCode> {
    row.ok().flatten().map(Json).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// 200 if the fleet has confirmed a write, and 202 if it is yet to.
fn status(confirmation: Result<(), InvalidateError>) -> StatusCode {
    confirmation.map_or(StatusCode::ACCEPTED, |()| StatusCode::OK)
}
