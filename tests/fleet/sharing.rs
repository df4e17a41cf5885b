//! One load and one cache for all nodes.

use std::time::Duration;

use futures_util::future::try_join_all;
use http::Request;
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder};
use tower_shield::{
    CoalesceLayer, JitterTtlLayer, NegativeCacheLayer, Outcome, RateLimitFallbackLayer, RedisLayer,
    ShieldLayer, Ttl,
};

use crate::{rig::*, servers::Server};

#[tokio::test]
async fn a_thousand_requests_over_four_nodes_make_one_origin_call() {
    for status in [200, 404, 500] {
        let (server, origin, nodes) = fleet::<4>().await;
        origin.answer_with(status);
        origin.hold(1);
        let reads: Vec<_> = (0..1000).map(|turn| nodes[turn % 4].spawn_get("/cold")).collect();
        until_waiting(&server, 3).await;
        origin.release();

        for read in try_join_all(reads).await.unwrap() {
            assert_eq!((read.status.as_u16(), read.version), (status, Some(0)));
        }
        assert_eq!(origin.calls(), 1, "for {status}");
    }
}

#[tokio::test]
async fn a_failure_is_not_stored() {
    let (server, origin, [a, b]) = fleet().await;
    origin.answer_with(500);
    assert_eq!(a.get("/row").await.status, 500);
    assert_eq!(values(&server).len(), 0);

    origin.answer_with(200);
    assert_eq!(b.get("/row").await.status, 200);
}

#[tokio::test]
async fn a_new_node_fills_from_redis_in_one_call_for_each_key() {
    let (server, origin, [old]) = fleet().await;
    let tags = || tower_shield::Tags::from_iter(["rows"]);
    origin.dress(move |request, response| match request.uri().path() {
        "/0" => response.status(404),
        _ => response.extension(tags()),
    });
    old.shield.invalidate_tag("rows").await.unwrap();
    for id in 0..50 {
        old.get(&format!("/{id}")).await;
    }

    // Its first request comes before it has connected.
    let shield = shield(steady(open(&server.url())));
    let new = Node::new(&shield, ShieldLayer::new(&shield, TTL).layer(origin.service()));
    assert_eq!(new.get("/0").await.served.outcome, Outcome::Absent);
    server.run("CONFIG RESETSTAT");
    for id in 1..50 {
        let read = new.get(&format!("/{id}")).await;
        assert!(read.served.outcome == Outcome::Hit && read.is_confirmed(), "{read:?}");
    }
    assert_eq!((origin.calls(), new.stats().hits, old.stats().loads), (50, 50, 50));
    assert!(server.info("cmdstat_evalsha").starts_with("calls=49,"));
}

#[tokio::test]
async fn a_private_answer_frees_the_waiters_and_never_reaches_redis() {
    let (server, origin, nodes) = fleet::<3>().await;
    origin.dress(|_, response| response.header("set-cookie", "session=secret"));
    origin.hold(1);
    let reads = nodes.each_ref().map(|node| node.spawn_get("/me"));
    until_waiting(&server, 2).await;
    origin.release();

    for read in try_join_all(reads).await.unwrap() {
        assert_eq!(read.served.outcome, Outcome::Loaded);
    }
    assert_eq!(origin.calls(), 3);
    server.run("CONFIG SET rdbcompression no");
    for key in keys(&server, "*") {
        let dump: Vec<u8> = server.ask(&format!("DUMP {key}"));
        assert!(!String::from_utf8_lossy(&dump).contains("secret"));
    }
}

#[tokio::test]
async fn requests_that_differ_share_nothing_and_keys_show_none_of_it() {
    let (server, origin, [a, b]) = fleet().await;
    let tenant = |name| Request::get("/%7Breport%7D?q={secret}").header("x-tenant", name);
    a.send(tenant("first-secret")).await;
    assert_eq!(b.send(tenant("second-secret")).await.served.outcome, Outcome::Loaded);
    assert_eq!(b.send(tenant("first-secret")).await.served.outcome, Outcome::Hit);
    assert_eq!((origin.calls(), values(&server).len()), (2, 2));
    assert!(
        keys(&server, "*").iter().all(|key| !key.contains("secret") && !key.contains("report"))
    );
}

#[tokio::test]
async fn vary_keeps_variants_apart_across_nodes() {
    let (_server, origin, [a, b, c]) = fleet().await;
    origin.dress(|request, response| {
        response.header("vary", "user-agent").header("x-for", &request.headers()["user-agent"])
    });
    let from = |agent| Request::get("/page").header("user-agent", agent);
    a.send(from("phone")).await;
    for (node, outcome) in [(&b, Outcome::Loaded), (&c, Outcome::Hit), (&c, Outcome::Hit)] {
        let read = node.send(from("desktop")).await;
        assert_eq!(
            (read.headers["x-for"].as_bytes(), read.served.outcome),
            (&b"desktop"[..], outcome)
        );
    }
    assert_eq!(c.stats().hits, 1, "its second read was from memory");
    assert_eq!(origin.calls(), 2);
    assert_eq!(c.send(from("phone")).await.headers["x-for"], "phone");
}

#[tokio::test]
async fn head_takes_a_value_but_never_the_lease() {
    let (server, origin, [a, b]) = fleet().await;
    a.send(Request::head("/row")).await;
    assert_eq!(keys(&server, "*").len(), 2, "only the log is there");
    a.get("/row").await;
    assert_eq!(b.send(Request::head("/row")).await.served.outcome, Outcome::Hit);
    assert_eq!(origin.calls(), 2);
}

#[tokio::test]
async fn age_counts_from_the_start_of_the_original_load() {
    let life = Duration::from_secs(4);
    let by_answer = |preset: ShieldLayer<_>| preset.ttl_by(move |_| Some(life)).without_refresh();
    let (_server, origin, [a, b]) = fleet_with(shield, by_answer).await;
    origin.hold(1);
    let slow = a.spawn_get("/row");
    origin.until_called(1).await;
    let ends = tokio::time::Instant::now() + life;
    sleep(Duration::from_millis(1100)).await;
    origin.release();
    slow.await.unwrap();

    let copy = b.get("/row").await;
    assert_eq!(copy.served.outcome, Outcome::Hit);
    assert_ne!(copy.headers["age"], "0");
    tokio::time::sleep_until(ends).await;
    assert_eq!(b.get("/row").await.served.outcome, Outcome::Loaded);
}

#[tokio::test]
async fn one_refresh_serves_the_whole_fleet() {
    let (server, origin, [a, b]) = fleet().await;
    let with_ttl = |node: &Node| {
        let preset = ShieldLayer::new(&node.shield, Ttl::fixed(Duration::from_secs(6)));
        Node::new(&node.shield, preset.layer(origin.service()))
    };
    let (a, b) = (with_ttl(&a), with_ttl(&b));
    // A slow load brings the refresh forward, to half of the TTL.
    origin.hold(1);
    let first = [a.spawn_get("/row"), b.spawn_get("/row")];
    until_waiting(&server, 1).await;
    sleep(Duration::from_secs(1)).await;
    origin.release();
    try_join_all(first).await.unwrap();

    origin.write("/row");
    for node in [a, b] {
        node.until_current(&origin, "/row").await;
        assert!(node.shield.stats().requests.count(Outcome::Loaded) <= 1, "no reader missed");
    }
    assert_eq!(origin.calls(), 2);
}

#[tokio::test]
async fn waiters_get_the_stale_copy_that_the_holder_serves() {
    let (server, origin, [a, b]) = fleet().await;
    a.get("/row").await;
    a.shield.expire("/row").await.unwrap();
    origin.answer_with(500);
    origin.hold(1);
    let holder = a.spawn_get("/row");
    origin.until_called(2).await;
    let waiter = b.spawn_get("/row");
    until_waiting(&server, 1).await;
    origin.release();

    for read in [holder.await.unwrap(), waiter.await.unwrap()] {
        assert_eq!((read.status.as_u16(), read.served.outcome), (200, Outcome::Stale));
    }
    assert_eq!(origin.calls(), 2);
    origin.answer_with(200);
    assert_eq!(b.get("/row").await.served.outcome, Outcome::Loaded);
}

#[tokio::test]
async fn a_waiter_with_a_stale_copy_serves_it_rather_than_the_holders_failure() {
    let (server, origin, [a, b]) = fleet().await;
    b.get("/row").await;
    b.shield.expire("/row").await.unwrap();
    origin.answer_with(500);
    origin.hold(1);
    let holder = a.spawn_get("/row");
    origin.until_called(2).await;
    let waiter = b.spawn_get("/row");
    until_waiting(&server, 1).await;
    origin.release();

    assert_eq!(holder.await.unwrap().status, 500);
    assert_eq!(waiter.await.unwrap().summary(), (Some(0), Outcome::Stale));
}

#[tokio::test]
async fn a_stack_made_by_hand_shares_too_and_a_value_spends_no_token() {
    let (_server, origin, nodes) = fleet().await;
    let [a, b] = nodes.map(|Node { shield, .. }| {
        let stack = ServiceBuilder::new()
            .layer(JitterTtlLayer::new(&shield, TTL))
            .layer(NegativeCacheLayer::new(&shield, TTL))
            .layer(CoalesceLayer::new(&shield))
            .layer(RedisLayer::new(&shield, TTL))
            .layer(RateLimitFallbackLayer::new(&shield, 1, TTL));
        Node::new(&shield, stack.service(origin.service()))
    });
    assert_eq!(a.get("/first").await.served.outcome, Outcome::Loaded);
    assert_eq!(a.get("/second").await.served.outcome, Outcome::Refused);
    assert_eq!(b.get("/first").await.served.outcome, Outcome::Hit);
    assert_eq!(b.get("/second").await.served.outcome, Outcome::Loaded);
    assert_eq!(a.get("/second").await.served.outcome, Outcome::Hit);
}

#[tokio::test]
async fn the_redis_layer_works_alone() {
    let (_server, origin, nodes) = fleet().await;
    let [a, b] = nodes.map(|Node { shield, .. }| {
        Node::new(&shield, RedisLayer::new(&shield, TTL).layer(origin.service()))
    });
    a.get("/row").await;
    assert_eq!(b.get("/row").await.summary(), (Some(0), Outcome::Hit));
    a.write(&origin, "/row").await;
    assert_eq!(b.get("/row").await.summary(), (Some(1), Outcome::Loaded));
}

#[tokio::test]
async fn every_key_expires_even_with_a_ttl_of_a_millisecond() {
    let (server, origin, [node]) = fleet().await;
    for (path, ttl) in [("/second", Duration::from_secs(1)), ("/milli", Duration::from_millis(1))] {
        let preset = ShieldLayer::new(&node.shield, ttl);
        let node = Node::new(&node.shield, preset.layer(origin.service()));
        for id in 0..100 {
            assert_eq!(node.get(&format!("{path}/{id}")).await.status, 200);
        }
        node.shield.expire(&*format!("{path}/1")).await.unwrap();
        node.shield.invalidate(&*format!("{path}/2")).await.unwrap();
        let _open = node.shield.guard(path).await.unwrap();
        for key in keys(&server, "*") {
            assert_ne!(server.ask::<i64>(&format!("PTTL {key}")), -1, "{key} never expires");
        }
    }
    assert_eq!(node.stats().last_error, None);
}

#[tokio::test]
async fn values_in_redis_have_jittered_lives() {
    let (server, _origin, [node]) = fleet().await;
    for id in 0..100 {
        node.get(&format!("/{id}")).await;
    }
    let life = |key| Duration::from_millis(server.ask(&format!("PTTL {key}")));
    let mut lives: Vec<_> = values(&server).into_iter().map(life).collect();
    lives.sort();
    assert!(lives[99] <= TTL && lives[99] - lives[0] > TTL / 10, "{lives:?}");
}

#[tokio::test]
async fn namespaces_share_nothing() {
    let (server, origin) = (Server::start(), Origin::new());
    for namespace in ["one", "two"] {
        let redis = steady(tower_shield::Redis::open(&server.url(), namespace).unwrap());
        let node = Node::join(redis, &origin).await;
        assert_eq!(node.get("/row").await.served.outcome, Outcome::Loaded);
    }
}

#[tokio::test]
async fn two_presets_on_one_path_take_one_lease() {
    let (_server, origin, [Node { shield, .. }]) = fleet().await;
    let preset = || ShieldLayer::new(&shield, TTL);
    let node = Node::new(&shield, preset().layer(preset().layer(origin.service())));
    assert_eq!(node.get("/row").await.summary(), (Some(0), Outcome::Loaded));
    assert_eq!(node.stats().loads, 1);
}
