//! The gate of a node that joins refuses no id that was announced since its scan.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::stream;
use tower_shield::{KnownIds, Outcome};

use crate::{rig::*, servers::Server};

const MINUTE: Duration = Duration::from_secs(60);

async fn newcomer(server: &Server, origin: &Origin, scanned: &KnownIds<u64>) -> Node {
    gated(&Node::join(steady(open(&server.url())), origin).await, origin, scanned)
}

async fn announce_id_0_and_lose_its_entry(writer: &Node, server: &Server) {
    for id in 0..2 {
        soon(writer.shield.announce(&*format!("/{id}"), id)).await.unwrap();
    }
    server.run(&format!("XTRIM {LOG} MAXLEN 1"));
}

#[tokio::test]
async fn a_node_that_joins_learns_of_ids_announced_since_its_scan() {
    let (server, origin, [writer]) = fleet().await;
    let scanned = no_ids();
    // More than a page of the log.
    for id in 0..600 {
        soon(writer.shield.announce(&*format!("/{id}"), id)).await.unwrap();
    }
    let newcomer = newcomer(&server, &origin, &scanned).await;
    assert!((0..600).all(|id| scanned.may_contain(&id)));
    assert_eq!(newcomer.get("/600").await.served.outcome, Outcome::Gated);
}

#[tokio::test]
async fn a_node_that_joins_opens_its_gate_if_recent_entries_are_gone() {
    let (server, origin, [writer]) = fleet().await;
    let scanned = no_ids();
    announce_id_0_and_lose_its_entry(&writer, &server).await;
    assert_eq!(newcomer(&server, &origin, &scanned).await.get("/0").await.status, 200);
}

#[tokio::test]
async fn a_gate_that_is_made_before_the_node_joins_opens_too() {
    let (server, origin, [writer]) = fleet().await;
    let scanned = no_ids();
    announce_id_0_and_lose_its_entry(&writer, &server).await;
    let shield = shield(steady(open(&server.url())));
    let newcomer = gated(&Node::new(&shield, origin.service()), &origin, &scanned);
    soon(shield.joined()).await.unwrap();
    assert_eq!(newcomer.get("/0").await.status, 200);
}

#[tokio::test]
async fn an_old_announcement_opens_only_the_gates_that_were_loaded_before_it() {
    let (server, origin) = (Server::start(), Origin::new());
    let early = no_ids();
    tokio::time::pause();
    tokio::time::advance(10 * MINUTE).await;
    tokio::time::resume();
    let late = no_ids();

    let (id, (now, _)) = (server.info("master_replid"), server.ask::<(u64, u64)>("TIME"));
    server.run(&format!("HSET {HEAD} server {id} epoch 1 last 2 since 0"));
    for (number, age, body) in [(1, 60 * MINUTE, "-"), (2, 5 * MINUTE, "0/0 announce:7")] {
        let entry = format!("1 {number} {}000000 {body}", now - age.as_secs());
        let fields = [LOG, &format!("{number}-0"), "entry", &entry];
        redis::cmd("XADD").arg(&fields).exec(&mut server.connect()).unwrap();
    }
    assert_eq!(newcomer(&server, &origin, &early).await.get("/7").await.status, 200);
    let with_late_scan = newcomer(&server, &origin, &late).await;
    assert_eq!(with_late_scan.get("/8").await.served.outcome, Outcome::Gated);
}

#[tokio::test]
async fn a_node_that_joins_opens_its_gate_if_a_restart_has_lost_the_end_of_the_log() {
    let (mut server, origin, [writer]) = fleet().await;
    let scanned = no_ids();
    server.run("SAVE");
    soon(writer.shield.announce("/7", 7)).await.unwrap();
    server.restart();
    assert_eq!(newcomer(&server, &origin, &scanned).await.get("/7").await.status, 200);
}

#[tokio::test]
async fn a_node_that_joins_scans_again_if_the_log_is_younger_than_its_scan() {
    let (server, origin, [writer]) = fleet().await;
    let (scanned, rows) = (KnownIds::new(1000), Arc::new(AtomicU64::new(0)));
    let table = Arc::clone(&rows);
    scanned
        .rebuild_every(TTL, move || stream::iter((0..table.load(SeqCst)).map(Ok::<_, Infallible>)));
    eventually("the ids are loaded", async || scanned.stats().live).await;
    rows.store(1, SeqCst);
    soon(writer.shield.announce("/0", 0)).await.unwrap();
    server.run("FLUSHALL");

    let newcomer = newcomer(&server, &origin, &scanned).await;
    assert_eq!(newcomer.get("/0").await.status, 200);
    let is_shut = async || newcomer.get("/1").await.served.outcome == Outcome::Gated;
    eventually("the gate is shut", is_shut).await;
}
