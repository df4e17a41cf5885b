//! Nodes that come, go, and change version.

use std::{
    pin::pin,
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::body::to_bytes;
use http::Request;
use tokio::{sync::Notify, time::timeout};
use tower::Layer;
use tower_shield::{Http, InvalidateError, Outcome, Shield, ShieldLayer};

use crate::{cable::State, rig::*, servers::Server};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rolling_restart_fails_no_invalidation_and_mixes_no_versions() {
    let (server, origin) = (Server::start(), Origin::new());
    let start = async |version: &'static str| {
        let shield = shield(steady(open(&server.url())).version(version));
        soon(shield.joined()).await.unwrap();
        let stamped = tower::ServiceExt::map_response(origin.service(), move |mut response| {
            http::Response::headers_mut(&mut response)
                .insert("x-built-by", version.parse().unwrap());
            response
        });
        (version, Node::new(&shield, ShieldLayer::new(&shield, TTL).layer(stamped)))
    };
    let nodes = Arc::new(RwLock::new(futures_util::future::join_all(["1"; 4].map(start)).await));
    age_the_epoch(&server);

    let is_over = Arc::new(AtomicBool::new(false));
    let traffic = (0..4).map(|lane| {
        let (nodes, is_over, origin) = (Arc::clone(&nodes), Arc::clone(&is_over), origin.clone());
        tokio::spawn(async move {
            let path = format!("/{lane}");
            while !is_over.load(SeqCst) {
                let serving = nodes.read().unwrap().clone();
                let written = serving[lane].1.write(&origin, &path).await;
                for (version, node) in serving {
                    let read = node.get(&path).await;
                    assert_eq!(read.headers["x-built-by"], version);
                    assert!(read.version == Some(written) || !read.is_confirmed(), "{read:?}");
                }
            }
        })
    });
    let traffic: Vec<_> = traffic.collect();

    for index in 0..4 {
        let replacement = start("2").await;
        let (_, leaving) = std::mem::replace(&mut nodes.write().unwrap()[index], replacement);
        soon(leaving.shield.shutdown()).await.unwrap();
        origin.until_called(origin.calls() + 100).await;
    }
    is_over.store(true, SeqCst);
    futures_util::future::try_join_all(traffic).await.unwrap();
}

#[tokio::test]
async fn after_shutdown_nobody_waits_for_the_node_or_its_loads() {
    let (server, origin, [staying, leaving]) = fleet().await;
    leaving.get("/kept").await;
    origin.hold(1);
    let _unfinished = leaving.spawn_get("/row");
    origin.until_called(2).await;
    let waiter = staying.spawn_get("/row");
    until_waiting(&server, 1).await;

    soon(leaving.shield.shutdown()).await.unwrap();
    assert_eq!(waiter.await.unwrap().served.outcome, Outcome::Loaded);
    staying.write(&origin, "/kept").await;
    assert!(!leaving.get("/kept").await.is_confirmed());
    soon(leaving.shield.shutdown()).await.unwrap();
    soon(leaving.shield.joined()).await.unwrap();
}

/// Starts a write, and leaves while the origin holds it.
async fn abandon_a_write(node: &Node, origin: &Origin) {
    origin.hold(1);
    tokio::select! {
        _ = node.call(Request::put("/row")) => panic!("the origin holds it"),
        () = origin.until_called(origin.calls() + 1) => {}
    }
}

#[tokio::test]
async fn shutdown_waits_until_the_fleet_has_heard_of_an_abandoned_write() {
    let (_server, origin, [staying, leaving]) = fleet().await;
    staying.get("/row").await;
    abandon_a_write(&leaving, &origin).await;
    let mut shutdown = pin!(leaving.shield.shutdown());
    assert!(timeout(Duration::from_millis(300), &mut shutdown).await.is_err());

    origin.write("/row");
    origin.release();
    soon(shutdown).await.unwrap();
    assert_eq!(staying.get("/row").await.version, Some(1));
}

#[tokio::test]
async fn shutdown_waits_for_a_streamed_write_and_not_for_a_later_one() {
    let (_server, origin, [node]) = fleet().await;
    let end = Arc::new(Notify::new());
    let streaming = origin.streaming_until(&end);
    let streaming = Node::new(&node.shield, ShieldLayer::new(&node.shield, TTL).layer(streaming));
    let response = soon(streaming.call(Request::post("/row"))).await;
    let mut shutdown = pin!(node.shield.shutdown());
    assert!(timeout(Duration::from_millis(300), &mut shutdown).await.is_err());

    abandon_a_write(&node, &origin).await;
    end.notify_one();
    soon(to_bytes(response.into_body(), 100)).await.unwrap();
    soon(shutdown).await.unwrap();
}

#[tokio::test]
async fn shutdown_says_if_an_abandoned_write_is_stuck() {
    let impatient = |redis| {
        Shield::builder(Http::new()).stuck_after(Duration::from_millis(50)).redis(redis).build()
    };
    let (_server, origin, [node]) = fleet_with(impatient, |preset| preset).await;
    abandon_a_write(&node, &origin).await;
    assert_eq!(soon(node.shield.shutdown()).await, Err(InvalidateError::StillWriting));
    assert!(!node.stats().member);

    origin.release();
    eventually("shutdown succeeds", async || node.shield.shutdown().await.is_ok()).await;
}

#[tokio::test]
async fn shutdown_sends_what_is_queued_or_says_that_it_could_not() {
    let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    a.get("/row").await;
    cable.set(State::Cut);
    origin.write("/row");
    soon(b.shield.invalidate("/row")).await.unwrap_err();
    soon(b.shield.shutdown()).await.unwrap_err();

    cable.set(State::Whole);
    eventually("shutdown succeeds", async || b.shield.shutdown().await.is_ok()).await;
    drop(cable);
    a.until_current(&origin, "/row").await;
}

#[tokio::test]
async fn a_dropped_shield_leaves_and_closes_its_connection() {
    let (server, origin, [staying, dropped]) = fleet().await;
    dropped.get("/row").await;
    drop(dropped);
    staying.write(&origin, "/row").await;
    eventually("it has hung up", async || server.info("connected_clients") == "2").await;
}

#[tokio::test]
async fn a_writer_changes_the_fleet_and_is_never_waited_for() {
    let (server, origin, [node]) = fleet().await;
    let node = gated(&node, &origin, &no_ids());
    node.get("/row").await;

    let admin = shield(steady(open(&server.url())).writer_only());
    origin.write("/row");
    soon(admin.invalidate("/row")).await.unwrap();
    soon(admin.announce("/7", 7)).await.unwrap();
    assert_eq!(node.get("/row").await.version, Some(1));
    assert_eq!(node.get("/7").await.status, 200);

    let head: Vec<String> = server.ask(&format!("HKEYS {HEAD}"));
    assert_eq!(head.iter().filter(|field| field.starts_with("member:")).count(), 1);
}

#[test]
fn a_shield_built_outside_a_runtime_joins_when_it_is_first_used() {
    let (server, origin) = (Server::start(), Origin::new());
    let shield = shield(steady(open(&server.url())));
    let node = Node::new(&shield, ShieldLayer::new(&shield, TTL).layer(origin.service()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(node.get("/row"));
    assert_eq!(values(&server).len(), 1);
}

#[tokio::test]
async fn without_redis_there_is_nothing_to_join_or_leave() {
    let shield = Shield::http();
    soon(shield.joined()).await.unwrap();
    assert_eq!((shield.shutdown().await, shield.stats().fleet), (Ok(()), None));
}
