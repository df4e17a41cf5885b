//! Nobody is stranded by the holder of a lease.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use tower_shield::{Http, Outcome, Shield};

use crate::{cable::State, rig::*, servers::Server};

#[tokio::test]
async fn one_waiter_takes_over_from_a_holder_that_died() {
    let (server, origin, [first, doomed], cable) = cabled_pair(|redis| redis).await;
    let [second, third] = join_all_of(&brisk(open(&server.url())), &origin).await;
    origin.hold(1);
    let _never = doomed.spawn_get("/row");
    origin.until_called(1).await;
    let waiters = [first, second, third].map(|node| node.spawn_get("/row"));
    until_waiting(&server, 3).await;

    cable.set(State::Cut);
    let left: u64 = server.ask(&format!("PTTL {}", keys(&server, "*:lease")[0]));
    assert!(Duration::from_millis(left) <= SHORT_LEASE);
    for read in try_join_all(waiters).await.unwrap() {
        assert_eq!(read.status, 200);
    }
    assert_eq!(origin.calls(), 2);
}

#[tokio::test]
async fn a_slow_load_keeps_its_lease() {
    let (server, origin) = (Server::start(), Origin::new());
    let lease = 2 * SHORT_LEASE;
    let [a, b] = join_all_of(&steady(open(&server.url())).lease(lease), &origin).await;
    origin.hold(1);
    let reads = [a.spawn_get("/row"), b.spawn_get("/row")];
    until_waiting(&server, 1).await;
    sleep(lease + SHORT_LEASE).await;
    origin.release();
    try_join_all(reads).await.unwrap();
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_stuck_holder_neither_ends_its_successors_lease_nor_overwrites_its_answer() {
    let (server, origin) = (Server::start(), Origin::new());
    let redis = steady(open(&server.url()));
    let soon_stuck = Shield::builder(Http::new()).stuck_after(Duration::from_millis(100));
    let soon_stuck = soon_stuck.redis(redis.clone().lease(SHORT_LEASE)).build();
    let stuck = Node::join_with(soon_stuck, &origin, |preset| preset).await;
    let [successor, reader] = join_all_of(&redis, &origin).await;
    let slow_origin = Origin::new();
    let stuck = Node::join_with(stuck.shield, &slow_origin, |preset| preset).await;

    for (path, successor_ends_first) in [("/first", true), ("/second", false)] {
        origin.write(path);
        slow_origin.hold(1);
        origin.hold(1);
        let (calls, old) = (origin.calls(), stuck.spawn_get(path));
        slow_origin.until_called(calls + 1).await;
        let new = successor.spawn_get(path);
        origin.until_called(calls + 1).await;

        if successor_ends_first {
            origin.release();
            eventually("the successor has stored", async || new.is_finished()).await;
        }
        slow_origin.release();
        assert_eq!(old.await.unwrap().version, Some(0));
        assert_eq!(keys(&server, "*:lease").len(), usize::from(!successor_ends_first));
        origin.release();
        new.await.unwrap();
        assert_eq!(reader.get(path).await.summary(), (Some(1), Outcome::Hit));
    }
}

#[tokio::test]
async fn a_holder_whose_caller_leaves_still_loads_for_the_fleet() {
    let (server, origin, [a, b]) = fleet().await;
    origin.hold(1);
    let leaver = a.spawn_get("/row");
    origin.until_called(1).await;
    let waiter = b.spawn_get("/row");
    until_waiting(&server, 1).await;
    leaver.abort();
    assert!(leaver.await.is_err());
    origin.release();
    assert_eq!(waiter.await.unwrap().served.outcome, Outcome::Coalesced);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_holder_that_panics_gives_up_its_lease_at_once() {
    let (_server, origin, [a, b]) = fleet().await;
    let broken = Origin::new();
    broken.answer_with(500);
    let panics = |_: &_| panic!("the fallback panics, as this test wants");
    let a = Node::join_with(a.shield, &broken, |preset| preset.fallback(panics)).await;
    assert!(a.spawn_get("/row").await.is_err());
    assert_eq!(b.get("/row").await.served.outcome, Outcome::Loaded);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_waiter_on_another_node_takes_a_panic_as_a_failure() {
    let (server, origin, [a, b]) = fleet().await;
    // There is no such status, so the origin panics once it is released.
    origin.answer_with(0);
    origin.hold(1);
    let reads = [a.spawn_get("/row"), b.spawn_get("/row")];
    until_waiting(&server, 1).await;
    origin.release();

    let mut statuses = Vec::new();
    for read in reads {
        statuses.push(read.await.ok().map(|read| read.status.as_u16()));
    }
    statuses.sort();
    assert_eq!((statuses, origin.calls()), (vec![None, Some(502)], 1));
}

#[tokio::test]
async fn a_waiter_whose_wake_up_is_lost_polls_and_still_gets_the_failure() {
    let (server, origin, [a, b]) = fleet().await;
    origin.answer_with(500);
    origin.hold(1);
    let reads = [a.spawn_get("/row"), b.spawn_get("/row")];
    until_waiting(&server, 1).await;
    let lease = &keys(&server, "*:lease")[0];
    let fields: Vec<String> = server.ask(&format!("HKEYS {lease}"));
    let waiter = fields.iter().find(|field| field.starts_with("waiter:")).unwrap();
    server.run(&format!("HDEL {lease} {waiter}"));
    server.run(&format!("HSET {lease} waiter:0/0 1"));
    origin.release();

    assert!(try_join_all(reads).await.unwrap().iter().all(|read| read.status == 500));
    assert_eq!(origin.calls(), 1);
}
