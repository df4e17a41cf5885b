//! The origin: an axum user service that knows nothing of caches.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
    serve::ListenerExt,
};
use tokio::{net::TcpListener, task::JoinSet};
use tower_shield::Head;

use super::database::{Database, Found, User};

type Answer = Result<Json<User>, StatusCode>;

pub fn users(database: &Arc<Database>) -> Router {
    Router::new().route("/users/{id}", get(read).put(update)).with_state(Arc::clone(database))
}

/// The id in a request, parsed as the handlers parse it.
pub fn user_id(request: Head<'_>) -> Option<u64> {
    request.path_param("/users/{id}")?.parse().ok()
}

async fn read(State(database): State<Arc<Database>>, Path(id): Path<u64>) -> Answer {
    answer(database.find(id).await)
}

async fn update(State(database): State<Arc<Database>>, Path(id): Path<u64>) -> Answer {
    answer(database.update(id).await)
}

fn answer(row: Found) -> Answer {
    row.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// An app on a free loopback port. It stops accepting connections when this is dropped.
pub struct Server {
    pub address: SocketAddr,
    _task: JoinSet<io::Result<()>>,
}

impl Server {
    pub async fn start(app: Router) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let mut task = JoinSet::new();
        task.spawn(axum::serve(listener, app).into_future());
        Ok(Self { address, _task: task })
    }
}
