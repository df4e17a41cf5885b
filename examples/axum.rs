//! The smallest useful server. Try `curl -i localhost:3000/users/42`, twice.

use std::time::Duration;

use axum::{Router, extract::Path, routing::get};
use tower_shield::{Shield, ShieldLayer};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let shield = Shield::http();
    let app = Router::new()
        .route("/users/{id}", get(user).put(update_user))
        .layer(ShieldLayer::new(&shield, Duration::from_secs(300)));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, app).await
}

/// Runs once for a thousand concurrent callers, and not again for about four minutes.
async fn user(Path(id): Path<u64>) -> String {
    format!("user {id}\n")
}

/// Invalidates `/users/{id}` before its response leaves.
async fn update_user() {}
