//! A node of the fleet: a process of its own, with a shield in front of the origin.

use std::{env, net::SocketAddr, process::Stdio};

use axum::{Router, body::Body, extract::Request, http::StatusCode, routing::any};
use tokio::{
    io::{self, AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tower::BoxError;
use tower_shield::{Http, Redis, Shield};

use super::NODES;
use crate::{
    contenders::shield_layer,
    rig::{client::connect, service::Server},
    scenes::LONG_TTL,
};

/// The drill's hold on a node. Dropping it kills the process.
pub struct Node {
    pub address: SocketAddr,
    _process: Child,
}

impl Node {
    pub async fn start(origin: SocketAddr, redis_url: Option<String>) -> Result<Self, BoxError> {
        let mut process = Command::new(env::current_exe()?)
            .args(["node".to_owned(), origin.to_string()].into_iter().chain(redis_url))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(process.stdout.take().ok_or("a node has no output")?);
        let address = output.lines().next_line().await?.ok_or("a node failed to start")?;
        Ok(Self { address: address.parse()?, _process: process })
    }
}

/// The node's own side. It prints its address when it is ready.
pub async fn serve(origin: &str, redis_url: Option<&str>) -> Result<(), BoxError> {
    let shield = match redis_url {
        Some(url) => Shield::builder(Http::new()).redis(Redis::open(url, "drill")?).build(),
        None => Shield::http(),
    };
    let origin = connect(origin.parse()?).await?;
    let forward = move |request: Request| {
        let response = origin.clone().send_request(request);
        async { response.await.map(|it| it.map(Body::new)).map_err(|_| StatusCode::BAD_GATEWAY) }
    };
    let app = Router::new().route("/users/{id}", any(forward));
    let server = Server::start(app.layer(shield_layer(&shield, LONG_TTL, NODES))).await?;

    shield.joined().await?;
    // A new Redis confirms nothing for one lease. This keeps that wait out of the scenes.
    shield.invalidate("/").await?;
    println!("{}", server.address);

    // The pipe closes when the drill ends, however it ends.
    io::copy(&mut io::stdin(), &mut io::sink()).await?;
    Ok(shield.shutdown().await?)
}
