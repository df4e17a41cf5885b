//! Links that are cut, and a Redis that freezes, dies, forgets or fills up.

use std::{assert_matches, panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, future::join_all};
use http::Request;
use tower_shield::{BreakerState, InvalidateError, Outcome, Redis, Standing};

use crate::{
    cable::State,
    rig::*,
    servers::{Server, free_port},
};

#[tokio::test]
async fn a_node_that_was_cut_off_catches_up_and_hears_the_next_change_too() {
    for fault in [State::Cut, State::Stalled] {
        let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
        b.get("/row").await;
        b.get("/untouched").await;
        cable.set(fault);
        a.write(&origin, "/row").await;
        let cut_off = b.get("/row").await;
        assert!(cut_off.version == Some(0) && !cut_off.is_confirmed(), "{cut_off:?}");
        assert!(cut_off.headers["cache-status"].to_str().unwrap().contains("unconfirmed"));

        cable.set(State::Whole);
        soon(b.shield.joined()).await.unwrap();
        assert_eq!(b.get("/row").await.version, Some(1));
        b.until_current(&origin, "/untouched").await;
        assert_eq!((origin.calls(), b.stats().gaps), (3, 0), "only the changed row was reloaded");
        a.write(&origin, "/row").await;
        assert_eq!(b.get("/row").await.version, Some(2));
    }
}

#[tokio::test]
async fn a_strict_node_that_is_cut_off_reads_the_origin() {
    let (_server, origin, [a, b], cable) = cabled_pair(Redis::strict).await;
    b.get("/row").await;
    cable.set(State::Cut);
    a.write(&origin, "/row").await;
    assert_eq!(b.get("/row").await.summary(), (Some(1), Outcome::Loaded));
}

#[tokio::test]
async fn a_lapsed_node_opens_its_gate_and_shuts_it_with_the_ids_that_it_missed() {
    let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    let b = gated(&b, &origin, &no_ids());
    cable.set(State::Cut);
    soon(a.shield.batch().announce(7).announce(8).apply()).await.unwrap();
    assert_eq!(b.get("/7").await.status, 200);

    cable.set(State::Whole);
    let is_shut = async || b.get("/9").await.served.outcome == Outcome::Gated;
    eventually("the gate is shut", is_shut).await;
    assert_eq!(b.get("/8").await.status, 200);
}

#[tokio::test]
async fn a_change_made_while_cut_off_holds_locally_and_reaches_the_fleet_later() {
    let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    a.get("/row").await;
    b.get("/row").await;
    cable.set(State::Cut);
    origin.write("/row");
    let error = soon(b.shield.invalidate("/row")).await.unwrap_err();
    assert_matches!(error, InvalidateError::Unconfirmed { .. });
    assert!(error.to_string().contains("Redis is unreachable"), "{error}");
    assert_eq!(b.get("/row").await.version, Some(1));
    let written = b.send(Request::put("/other")).await;
    assert_eq!(written.status, 200, "a write's response leaves");
    assert!(!written.is_confirmed(), "and says that other nodes may not have heard of it");
    assert!(b.stats().queued >= 2);

    cable.set(State::Whole);
    a.until_current(&origin, "/row").await;
    eventually("the queue is empty", async || b.stats().queued == 0).await;
}

#[tokio::test]
async fn a_write_that_panics_still_waits_for_the_fleet_and_says_if_it_was_not_heard() {
    let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    let write_and_panic = async || {
        origin.write("/row");
        // There is no such status.
        origin.answer_with(0);
        let write = AssertUnwindSafe(b.call(Request::put("/row"))).catch_unwind();
        let (ending, served) = soon(b.shield.observe(write)).await;
        assert!(ending.is_err(), "the panic reaches its caller");
        origin.answer_with(200);
        served.unwrap().standing
    };
    a.get("/row").await;
    assert_eq!(write_and_panic().await, Standing::Confirmed);
    assert_eq!(a.get("/row").await.version, Some(1));

    cable.set(State::Cut);
    assert_eq!(write_and_panic().await, Standing::Unconfirmed);
}

#[tokio::test]
async fn a_guard_that_the_fleet_cannot_confirm_says_that_it_is_not_open() {
    let (mut server, _origin, [node]) = fleet().await;
    server.kill();
    let error = soon(node.shield.guard("/row")).await.unwrap_err();
    assert_matches!(error, InvalidateError::GuardNotOpened { .. });
    let text = error.to_string();
    assert!(text.starts_with("no write guard is open") && text.contains("unreachable"), "{text}");
}

#[tokio::test]
async fn a_gap_in_the_log_makes_copies_unconfirmed_and_opens_the_gate() {
    let (server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    let known = no_ids();
    let b = gated(&b, &origin, &known);
    b.get("/row").await;
    cable.set(State::Cut);
    a.write(&origin, "/row").await;
    soon(a.shield.announce("/7", 7)).await.unwrap();
    server.run(&format!("DEL {LOG}"));

    cable.set(State::Whole);
    soon(b.shield.joined()).await.unwrap();
    assert!(!b.get("/row").await.is_confirmed());
    assert!(b.stats().gaps == 1 && !known.stats().live);
    b.until_current(&origin, "/row").await;
}

#[tokio::test]
async fn a_frozen_redis_costs_one_request_one_deadline_and_later_ones_nothing() {
    let (server, origin) = (Server::start(), Origin::new());
    let deadline = Duration::from_secs(2);
    let node = Node::join(steady(open(&server.url())).deadline(deadline), &origin).await;
    node.get("/kept").await;
    server.freeze();

    // From here the clock moves only when all tasks wait, so it measures waits and not work.
    tokio::time::pause();
    let start = tokio::time::Instant::now();
    assert_eq!(node.get("/first").await.served.outcome, Outcome::Loaded);
    assert!((deadline..deadline + Duration::from_millis(5)).contains(&start.elapsed()));
    assert_eq!(node.stats().breaker, BreakerState::Open);

    let start = tokio::time::Instant::now();
    for id in 0..100 {
        assert_eq!(node.get(&format!("/{id}")).await.served.outcome, Outcome::Loaded);
        assert_eq!(node.get("/kept").await.served.outcome, Outcome::Hit);
    }
    assert_eq!(start.elapsed(), Duration::ZERO);

    tokio::time::resume();
    server.thaw();
    eventually("a probe succeeds", async || node.stats().breaker == BreakerState::Closed).await;
    node.get("/later").await;
    assert_eq!(node.stats().loads, 2);
}

#[tokio::test]
async fn the_limit_holds_while_redis_is_frozen_and_then_dead() {
    let (mut server, origin) = (Server::start(), Origin::new());
    let strict = shield(brisk(open(&server.url())).strict());
    let node = Node::join_with(strict, &origin, |preset| preset.rate_limit(50, 100 * TTL)).await;
    let flood = async |from: u32| {
        let reads = (from..from + 200).map(|id| node.spawn_get(&format!("/{id}")));
        let is_answered = |read: Read| matches!(read.status.as_u16(), 200 | 429);
        assert!(join_all(reads).await.into_iter().all(|read| is_answered(read.unwrap())));
    };
    server.freeze();
    flood(0).await;
    server.kill();
    flood(100).await;
    assert!((1..=50).contains(&origin.calls()), "{} calls", origin.calls());
}

#[tokio::test]
async fn after_redis_returns_empty_copies_are_renewed_a_few_at_a_time() {
    let (mut server, origin) = (Server::start(), Origin::new());
    let node = Node::join(brisk(open(&server.url())), &origin).await;
    let paths: Vec<_> = (0..200).map(|id| format!("/{id}")).collect();
    let read_all = async || join_all(paths.iter().map(|path| node.get(path))).await;
    read_all().await;
    server.kill();
    node.until_lapsed().await;
    assert!(read_all().await.iter().all(|read| read.served.outcome == Outcome::Hit));

    server.restart();
    soon(node.shield.joined()).await.unwrap();
    origin.hold(200);
    assert!(read_all().await.iter().all(|read| !read.is_confirmed()));
    origin.until_called(204).await;
    read_all().await;
    assert_eq!(origin.calls(), 204);

    origin.release();
    eventually("all are renewed", async || read_all().await.iter().all(Read::is_confirmed)).await;
    assert_eq!(origin.calls(), 400);
}

#[tokio::test]
async fn a_value_from_an_older_snapshot_is_unconfirmed_and_a_miss_if_strict() {
    let (mut server, origin, [first]) = fleet().await;
    for path in ["/lax", "/strict"] {
        first.get(path).await;
    }
    server.run("SAVE");
    for path in ["/lax", "/strict"] {
        first.write(&origin, path).await;
    }
    server.restart();

    let redis = steady(open(&server.url()));
    let lax = Node::join(redis.clone(), &origin).await;
    let read = lax.get("/lax").await;
    assert!(read.version == Some(0) && !read.is_confirmed(), "{read:?}");
    lax.until_current(&origin, "/lax").await;

    let strict = Node::join(redis.strict(), &origin).await;
    assert_eq!(strict.get("/strict").await.summary(), (Some(1), Outcome::Loaded));
}

#[tokio::test]
async fn a_writer_waits_out_members_that_redis_has_forgotten() {
    let (server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    b.get("/row").await;
    cable.set(State::Stalled);
    server.run("FLUSHALL");
    a.write(&origin, "/row").await;
    assert!(!b.get("/row").await.is_confirmed());
}

#[tokio::test]
async fn an_evicted_resource_record_makes_its_values_misses() {
    let (server, _origin, [a, b]) = fleet().await;
    a.get("/row").await;
    server.run(&format!("DEL {}", keys(&server, "test:{*}")[0]));
    assert_eq!(b.get("/row").await.served.outcome, Outcome::Loaded);
}

#[tokio::test]
async fn a_full_redis_fails_no_read_and_says_why_it_fails_a_write() {
    let (server, origin, [a, b]) = fleet().await;
    b.get("/row").await;
    server.run("CONFIG SET maxmemory 1");
    assert_eq!(a.get("/new").await.status, 200);
    origin.write("/row");
    let error = soon(a.shield.invalidate("/row")).await.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");

    server.run("CONFIG SET maxmemory 0");
    b.until_current(&origin, "/row").await;
}

#[tokio::test]
async fn a_node_that_starts_while_redis_is_full_joins_when_it_has_room() {
    let server = Server::start();
    server.run("CONFIG SET maxmemory 1");
    let shield = shield(brisk(open(&server.url())));
    let make_room = async {
        let is_refused = async || stats(&shield).last_error.is_some_and(|it| it.contains("OOM"));
        eventually("Redis has refused", is_refused).await;
        server.run("CONFIG SET maxmemory 0");
    };
    tokio::join!(soon(shield.joined()), make_room).0.unwrap();
}

#[tokio::test]
async fn redis_being_down_at_the_start_is_an_outage_and_not_an_error() {
    let (port, origin) = (free_port(), Origin::new());
    let shield = shield(brisk(open(&format!("redis://127.0.0.1:{port}"))));
    let known = no_ids();
    let node = gated(&Node::new(&shield, origin.service()), &origin, &known);
    assert_eq!(node.get("/1").await.served.outcome, Outcome::Loaded);
    assert!(!node.get("/1").await.is_confirmed());
    assert!(node.stats().last_error.is_some());

    tokio::time::sleep(SHORT_LEASE).await;
    let _server = Server::start_with(&format!("port {port}"));
    soon(shield.joined()).await.unwrap();
    node.until_current(&origin, "/1").await;
    assert!(!known.stats().live, "ids may have been announced to a Redis that has since died");
}

#[tokio::test]
async fn a_request_that_joined_an_old_load_during_a_lapse_is_not_confirmed_by_the_return() {
    let (_server, origin, [a, b], cable) = cabled_pair(|redis| redis).await;
    origin.hold(1);
    let _old_load = b.spawn_get("/row");
    origin.until_called(1).await;
    cable.set(State::Cut);
    a.write(&origin, "/row").await;
    let later = b.spawn_get("/row");
    tokio::task::yield_now().await;

    cable.set(State::Whole);
    soon(b.shield.joined()).await.unwrap();
    origin.release();
    let read = later.await.unwrap();
    assert!(read.version == Some(1) || !read.is_confirmed(), "{read:?}");
}
