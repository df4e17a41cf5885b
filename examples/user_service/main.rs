//! A user service on axum, MariaDB and Redis, behind all five layers and a binlog follower.
//!
//! `examples/user_service/run` starts the servers and two nodes, and prints things to try.

mod service;

use std::env;

use service::{Addresses, Service};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tower::BoxError;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let setting =
        |name| env::var(name).map_err(|_| format!("set {name}, or use examples/user_service/run"));
    let service = Service::start(&Addresses {
        database: setting("DATABASE_URL")?,
        binlog: setting("BINLOG_URL")?,
        redis: setting("REDIS_URL")?,
    })
    .await?;

    let listener = TcpListener::bind(setting("LISTEN")?).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let mut terminate = signal(SignalKind::terminate())?;
    let stopped = async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    };
    axum::serve(listener, service.router()).with_graceful_shutdown(stopped).await?;
    service.stop().await
}
