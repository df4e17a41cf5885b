//! Four nodes, each a process with a shield, in front of one origin: without Redis, then with it.

pub mod node;
mod scenes;
#[path = "../../support/redis.rs"]
mod servers;

use std::sync::Arc;

use futures_util::future::try_join_all;
use tower::BoxError;

use self::{node::Node, scenes::SCENES};
use crate::{
    report::Report,
    rig::{
        Rig,
        database::Database,
        service::{self, Server},
    },
};

const NODES: u32 = 4;

pub async fn run() -> Result<(), BoxError> {
    eprintln!("{NODES} nodes, each a process with a shield, share one origin.");
    eprintln!("Without Redis, each has only its own cache.\n");

    let mut report = Report::default();
    for (number, scene) in (1..).zip(&SCENES) {
        eprintln!("[{number}/{}] {}: {}", SCENES.len(), scene.name, scene.story);
        report.add(scene.name, "no Redis", (scene.play)(&mut Fleet::start(None).await?).await?);

        let shared = (scene.play)(&mut Fleet::start(Some(servers::Server::start())).await?).await?;
        report.check(scene.name, scene.promises, &shared);
        report.add(scene.name, "Redis", shared);
    }
    report.finish()
}

struct Fleet {
    nodes: Vec<Node>,
    redis: Option<servers::Server>,
    origin: Server,
    database: Arc<Database>,
}

impl Fleet {
    async fn start(redis: Option<servers::Server>) -> Result<Self, BoxError> {
        let database = Database::create()?;
        let origin = Server::start(service::users(&database)).await?;
        let mut fleet = Self { nodes: Vec::new(), redis, origin, database };
        fleet.nodes = try_join_all((0..NODES).map(|_| fleet.start_node())).await?;
        Ok(fleet)
    }

    async fn start_node(&self) -> Result<Node, BoxError> {
        Node::start(self.origin.address, self.redis.as_ref().map(servers::Server::url)).await
    }

    /// Sends requests to all the nodes in turn.
    async fn rig(&self) -> Result<Rig, BoxError> {
        let addresses: Vec<_> = self.nodes.iter().map(|node| node.address).collect();
        Rig::aimed_at(&addresses, &self.database).await
    }
}
