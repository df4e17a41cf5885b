//! The peers and the shield, through the failure scenes of the drill. Arguments name scenes.

#![allow(dead_code, reason = "the drill's modules hold more than this program needs")]

#[path = "../../../examples/drill/contenders.rs"]
mod contenders;
#[path = "../../../examples/drill/rig/mod.rs"]
mod rig;
#[path = "../../../examples/drill/scenes.rs"]
mod scenes;
#[path = "../../../examples/drill/table.rs"]
mod table;

use std::{env, time::Duration};

use shield_benches::{
    Race,
    peers::{self, AXUM_RESPONSE_CACHE, HAND_WRITTEN, HITBOX, Keep, TOWER_HTTP_CACHE},
    workload::OURS,
};
use tower::BoxError;

use crate::{contenders::SHIELD, rig::Contender, scenes::SCENES, table::Row};

const CONTENDERS: [Contender; 5] = [
    Contender { name: OURS, ..SHIELD },
    Contender {
        name: AXUM_RESPONSE_CACHE,
        wrap: |app, ttl| peers::axum_response_cache(app, keep(ttl)),
    },
    Contender { name: TOWER_HTTP_CACHE, wrap: |app, ttl| peers::tower_http_cache(app, keep(ttl)) },
    Contender { name: HITBOX, wrap: |app, ttl| peers::hitbox(app, keep(ttl)) },
    Contender { name: HAND_WRITTEN, wrap: |app, ttl| peers::hand_written(app, keep(ttl)) },
];

fn keep(ttl: Duration) -> Keep {
    Keep { ttl, entries: 1_000_000 }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let asked: Vec<String> = env::args().skip(1).collect();
    let names = SCENES.map(|scene| scene.name);
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("there is no scene {unknown}; choose from {}", names.join(" ")).into());
    }
    let mut rows = Vec::new();
    for scene in SCENES.iter().filter(|it| asked.is_empty() || asked.iter().any(|n| n == it.name)) {
        for contender in CONTENDERS.into_iter().filter(|contender| Race::admits(contender.name)) {
            let record = scene.run(contender).await?;
            rows.push(Row { scene: scene.name, contender: contender.name, record });
        }
    }
    println!("### The drill's scenes\n\n{}", table::render(&rows));
    Ok(())
}
