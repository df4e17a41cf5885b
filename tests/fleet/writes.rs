//! Every kind of change reaches every node, and Redis too.

use std::{sync::Arc, time::Duration};

use axum::body::to_bytes;
use http::Request;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tower::Layer;
use tower_shield::{Http, Outcome, Shield, ShieldLayer, Tags};

use crate::{
    cable::{Cable, State},
    rig::*,
};

fn tag_everything(origin: &Origin) {
    origin.dress(|_, response| response.extension(Tags::from_iter(["rows"])));
}

#[tokio::test]
async fn a_write_to_several_ids_reaches_the_copies_of_other_nodes_and_of_redis() {
    let with_ids = |redis| Shield::builder(Http::new().id_param("id")).redis(redis).build();
    let (_server, origin, [writer, reader]) = fleet_with(with_ids, |preset| preset).await;
    reader.get("/rows?id=1").await;
    for count in [2, 1000] {
        assert_ne!(writer.get("/rows?id=1").await.served.outcome, Outcome::Loaded, "Redis has it");
        let version = origin.write("/rows");
        let ids: Vec<_> = (0..count).map(|id| format!("id={id}")).collect();
        writer.send(Request::post(format!("/rows?{}", ids.join("&")))).await;
        assert_eq!(reader.get("/rows?id=1").await.summary(), (Some(version), Outcome::Loaded));
    }
}

#[tokio::test]
async fn each_change_reaches_memory_redis_and_nodes_yet_to_join() {
    let (server, origin, [writer, reader]) = fleet().await;
    tag_everything(&origin);
    for change in 0..6 {
        reader.get("/row").await;
        let version = origin.write("/row");
        let batch = writer.shield.batch();
        let batch = match change {
            0 => batch.invalidate("/row"),
            1 => batch.invalidate_tag("rows"),
            2 => batch.expire("/row"),
            3 => batch.expire_tag("rows"),
            4 => batch.clear(),
            _ => (0..1000)
                .fold(batch, |batch, id| batch.invalidate(&*format!("/{id}")))
                .invalidate("/row"),
        };
        soon(batch.apply()).await.unwrap();

        let newcomer = Node::join(steady(open(&server.url())), &origin).await;
        assert_eq!(
            newcomer.get("/row").await.summary(),
            (Some(version), Outcome::Loaded),
            "{change}"
        );
        assert_eq!(reader.get("/row").await.summary(), (Some(version), Outcome::Hit), "{change}");
    }
}

#[tokio::test]
async fn an_invalidation_covers_every_variant_and_nothing_else() {
    let (_server, origin, [a, b, c]) = fleet().await;
    for path in ["/row?page=1", "/row?page=2", "/other"] {
        a.get(path).await;
    }
    b.write(&origin, "/row").await;
    assert_eq!(c.get("/row?page=1").await.summary(), (Some(1), Outcome::Loaded));
    assert_eq!(c.get("/row?page=2").await.summary(), (Some(1), Outcome::Loaded));
    assert_eq!(c.get("/other").await.summary(), (Some(0), Outcome::Hit));
}

#[tokio::test]
async fn a_write_through_the_layer_has_reached_all_nodes_when_it_answers() {
    let (_server, origin, [a, b]) = fleet().await;
    b.get("/row").await;
    origin.write("/row");
    assert!(a.send(Request::put("/row")).await.is_confirmed());
    assert_eq!(b.get("/row").await.version, Some(1));
}

#[tokio::test]
async fn a_load_that_a_change_overtook_serves_no_later_request_on_any_node() {
    let (server, origin, [slow, writer, reader]) = fleet().await;
    tag_everything(&origin);
    for (change, path) in ["/by-name", "/by-tag", "/by-clear"].into_iter().enumerate() {
        origin.hold(1);
        let calls = origin.calls();
        let overtaken = slow.spawn_get(path);
        origin.until_called(calls + 1).await;
        origin.write(path);
        let batch = writer.shield.batch();
        let batch = match change {
            0 => batch.invalidate(path),
            1 => batch.invalidate_tag("rows"),
            _ => batch.clear(),
        };
        soon(batch.apply()).await.unwrap();

        let later = reader.spawn_get(path);
        let has_asked = async || later.is_finished() || waiting(&server) == 1;
        eventually("the later read has asked Redis", has_asked).await;
        origin.release();
        assert_eq!(overtaken.await.unwrap().version, Some(0));
        assert_eq!(later.await.unwrap().version, Some(1), "{path}");
        assert_eq!(writer.get(path).await.version, Some(1), "{path}");
    }
}

#[tokio::test]
async fn a_read_between_the_local_drop_and_the_redis_delete_leaves_no_old_copy() {
    let (_server, origin, [node]) = fleet().await;
    node.get("/row").await;
    origin.write("/row");
    // Both are polled before the queue's task runs, so the read gets to Redis first.
    let (invalidated, between) = tokio::join!(node.shield.invalidate("/row"), node.get("/row"));
    invalidated.unwrap();
    assert_eq!(between.summary(), (Some(0), Outcome::Hit));
    assert_eq!(node.get("/row").await.version, Some(1));
}

#[tokio::test]
async fn invalidate_waits_for_a_slow_member() {
    let (server, origin, [writer]) = fleet().await;
    let cable = Cable::to(&server).await;
    let slow = Node::join(steady(open(&cable.url)), &origin).await;
    slow.get("/row").await;
    cable.set(State::Stalled);

    let mut write = Box::pin(writer.write(&origin, "/row"));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut write).await.is_err());
    cable.set(State::Whole);
    write.await;
    assert_eq!(slow.get("/row").await.version, Some(1));
}

#[tokio::test]
async fn the_end_of_a_writes_streamed_response_waits_for_a_slow_member() {
    let (server, origin, [writer]) = fleet().await;
    let cable = Cable::to(&server).await;
    let slow = Node::join(steady(open(&cable.url)), &origin).await;
    let end = Arc::new(Notify::new());
    let streaming = origin.streaming_until(&end);
    let writer = Node::new(&writer.shield, ShieldLayer::new(&writer.shield, TTL).layer(streaming));
    let response = soon(writer.call(Request::post("/row"))).await;
    slow.get("/row").await;
    cable.set(State::Stalled);

    origin.write("/row");
    end.notify_one();
    let mut body = Box::pin(to_bytes(response.into_body(), 100));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut body).await.is_err());
    cable.set(State::Whole);
    assert_eq!(soon(body).await.unwrap(), "done");
    assert_eq!(slow.get("/row").await.version, Some(1));
}

#[tokio::test]
async fn a_load_stays_joinable_through_an_expire_but_is_not_fresh_afterwards() {
    let (server, origin, [a, b]) = fleet().await;
    origin.hold(1);
    let holder = a.spawn_get("/row");
    origin.until_called(1).await;
    origin.write("/row");
    soon(a.shield.expire("/row")).await.unwrap();
    let waiter = b.spawn_get("/row");
    until_waiting(&server, 1).await;
    origin.release();

    holder.await.unwrap();
    assert_eq!(waiter.await.unwrap().summary(), (Some(0), Outcome::Coalesced));
    assert_eq!(b.get("/row").await.summary(), (Some(1), Outcome::Loaded));
}

#[tokio::test]
async fn under_a_guard_every_node_reads_the_origin_even_one_that_joins() {
    let (server, origin, [writer, reader]) = fleet().await;
    reader.get("/row").await;
    let guard = soon(writer.shield.guard("/row")).await.unwrap();
    let newcomer = Node::join(steady(open(&server.url())), &origin).await;
    for node in [&reader, &newcomer, &reader, &newcomer] {
        let version = origin.write("/row");
        assert_eq!(node.get("/row").await.summary(), (Some(version), Outcome::Loaded));
    }

    soon(guard.close()).await.unwrap();
    assert_eq!(reader.get("/row").await.summary(), (Some(4), Outcome::Loaded));
    assert_eq!(newcomer.get("/row").await.summary(), (Some(4), Outcome::Hit));
}

#[tokio::test]
async fn a_guard_that_is_never_closed_ends_with_its_lease() {
    let lease = Duration::from_millis(300);
    let build = |redis| Shield::builder(Http::new()).guard_lease(lease).redis(redis).build();
    let (_server, origin, [writer, reader]) = fleet_with(build, |preset| preset).await;
    let _open = soon(writer.shield.guard("/row")).await.unwrap();
    origin.write("/row");
    let is_cached = async || reader.get("/row").await.summary() == (Some(1), Outcome::Hit);
    eventually("the row is cached again", is_cached).await;
}

#[tokio::test]
async fn an_answer_from_a_lagging_replica_ends_with_the_lag_on_every_node() {
    let lag = Duration::from_millis(500);
    let build = |redis| Shield::builder(Http::new()).replica_lag(lag).redis(redis).build();
    let (_server, origin, [a, b, c]) = fleet_with(build, |preset| preset).await;
    tag_everything(&origin);
    for path in ["/by-name", "/by-tag"] {
        // A machine that stalls can miss the lag, and then tries again.
        let loads_within_the_lag = async || {
            let (began, batch) = (Instant::now(), a.shield.batch());
            let batch = if path == "/by-tag" {
                batch.invalidate_tag("rows")
            } else {
                batch.invalidate(path)
            };
            batch.apply().await.unwrap();
            a.get(path).await;
            b.get(path).await;
            began.elapsed() < lag
        };
        eventually("the row is loaded within the lag", loads_within_the_lag).await;
        origin.write(path);
        sleep(lag).await;
        for node in [&c, &b, &a] {
            assert_eq!(node.get(path).await.version, Some(1), "{path}");
        }
    }
}

#[tokio::test]
async fn a_new_id_passes_every_gate_once_announce_returns() {
    let (_server, origin, nodes) = fleet::<4>().await;
    let nodes = nodes.map(|node| gated(&node, &origin, &no_ids()));
    for id in 0..100 {
        let path = format!("/{id}");
        assert_eq!(nodes[(id + 1) % 4].get(&path).await.served.outcome, Outcome::Gated);
        soon(nodes[id % 4].shield.announce(&*path, id)).await.unwrap();
        for node in &nodes {
            assert_eq!(node.get(&path).await.status, 200);
        }
    }
}

#[tokio::test]
async fn announce_drops_the_absence_that_the_fleet_remembers() {
    let (_server, origin, [a, b, c]) = fleet().await;
    origin.answer_with(404);
    a.get("/7").await;
    assert_eq!(b.get("/7").await.served.outcome, Outcome::Absent);
    origin.answer_with(200);
    soon(c.shield.announce("/7", 7)).await.unwrap();
    for node in [b, a, c] {
        assert_eq!(node.get("/7").await.status, 200);
    }
}

#[tokio::test]
async fn a_batch_too_large_for_the_queue_becomes_a_clear_and_a_reload() {
    let (server, origin, [writer, reader]) = fleet().await;
    let reader = gated(&reader, &origin, &no_ids());
    reader.get("/row").await;
    origin.write("/row");
    let batch = (0..70_000).fold(writer.shield.batch(), |batch, id| batch.announce(id));
    soon(batch.invalidate("/row").apply()).await.unwrap();

    assert_eq!(server.ask::<u64>(&format!("XLEN {LOG}")), 2);
    assert_eq!(reader.get("/row").await.version, Some(1));
    assert_eq!(reader.get("/69999").await.status, 200);
}

#[tokio::test]
async fn a_change_holds_for_a_node_that_joins_after_its_entry_is_trimmed() {
    let (server, origin, [writer]) = fleet().await;
    for path in ["/cleared", "/invalidated"] {
        writer.get(path).await;
        origin.write(path);
        let batch = writer.shield.batch();
        let batch = if path == "/cleared" { batch.clear() } else { batch.invalidate(path) };
        soon(batch.apply()).await.unwrap();
        writer.write(&origin, "/other").await;
        server.run(&format!("XTRIM {LOG} MAXLEN 1"));

        let newcomer = Node::join(steady(open(&server.url())), &origin).await;
        assert_eq!(newcomer.get(path).await.summary(), (Some(1), Outcome::Loaded), "{path}");
    }
}

#[tokio::test]
async fn a_change_that_fails_holds_on_its_node_despite_a_read_in_between() {
    let (server, origin, [node]) = fleet().await;
    node.get("/row").await;
    origin.write("/row");
    server.run("CONFIG SET maxmemory 1");
    let (invalidated, between) = tokio::join!(node.shield.invalidate("/row"), node.get("/row"));
    invalidated.unwrap_err();
    assert_eq!(between.summary(), (Some(0), Outcome::Hit));
    assert_eq!(node.get("/row").await.version, Some(1));
}
