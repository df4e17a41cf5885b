//! A shield's metrics for Prometheus, and an incident switch behind an admin route.
//!
//! Try `curl localhost:3000/users/42`, then `curl localhost:3001/metrics`.

use std::time::Duration;

use axum::{
    Router,
    extract::{Path, State},
    routing::{get, put},
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_shield::{Http, Shield, ShieldLayer, Switch};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let buckets = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
    let prometheus = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    let shield = Shield::http();
    shield.export_metrics("users", Duration::from_secs(5));

    let app = Router::new()
        .route("/users/{id}", get(async |Path(id): Path<u64>| format!("user {id}\n")))
        .layer(ShieldLayer::new(&shield, Duration::from_secs(300)));

    // Outside the shield, and on a port that the public can't reach.
    let admin = Router::new()
        .route("/metrics", get(async move || prometheus.render()))
        .route("/stats", get(stats))
        .route("/prefer-stale", put(prefer_stale).delete(prefer_fresh))
        .with_state(shield);

    tokio::try_join!(
        axum::serve(TcpListener::bind("127.0.0.1:3000").await?, app).into_future(),
        axum::serve(TcpListener::bind("127.0.0.1:3001").await?, admin).into_future(),
    )?;
    Ok(())
}

async fn stats(State(shield): State<Shield<Http>>) -> String {
    format!("{:#?}\n", shield.stats())
}

async fn prefer_stale(State(shield): State<Shield<Http>>) {
    shield.switch_on(Switch::PreferStale);
}

async fn prefer_fresh(State(shield): State<Shield<Http>>) {
    shield.switch_off(Switch::PreferStale);
}
