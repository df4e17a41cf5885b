//! Sentinel and Cluster.

use futures_util::future::try_join_all;
use tower_shield::{Outcome, Redis};

use crate::{
    rig::*,
    servers::{Cluster, Server, Watched},
};

/// Waits until a value that `a` loads is one that `b` finds in Redis.
async fn until_sharing(a: &Node, b: &Node) {
    let is_shared = async || {
        let path = format!("/{}", fastrand::u64(..));
        a.get(&path).await;
        let read = b.get(&path).await;
        read.served.outcome == Outcome::Hit && read.is_confirmed()
    };
    eventually("the nodes share values", is_shared).await;
}

async fn until_a_write_reaches(writer: &Node, reader: &Node, origin: &Origin) {
    reader.get("/row").await;
    let version = origin.write("/row");
    eventually("a write is confirmed", async || writer.shield.invalidate("/row").await.is_ok())
        .await;
    let read = reader.get("/row").await;
    assert!(read.version == Some(version) || !read.is_confirmed(), "{read:?}");
    reader.until_current(origin, "/row").await;
}

async fn watched_pair() -> (Watched, Origin, [Node; 2]) {
    let (servers, origin) = (Watched::start(), Origin::new());
    let redis = Redis::sentinel(servers.urls(), Watched::PRIMARY, NAMESPACE).unwrap();
    let nodes = join_all_of(&brisk(redis), &origin).await;
    (servers, origin, nodes)
}

#[tokio::test]
async fn nodes_leave_a_demoted_primary_while_it_still_takes_writes() {
    let (servers, origin, [a, b]) = watched_pair().await;
    until_sharing(&a, &b).await;
    // The Sentinels then have no way to make it a replica.
    servers.primary.run("ACL SETUSER default -slaveof -replicaof");
    servers.fail_over();
    eventually("both have moved", async || a.stats().gaps > 0 && b.stats().gaps > 0).await;

    until_a_write_reaches(&a, &b, &origin).await;
    let before = values(&servers.replica).len();
    until_sharing(&a, &b).await;
    assert!(values(&servers.replica).len() > before);
    assert!(servers.primary.is_primary() && servers.replica.is_primary());
}

#[tokio::test]
async fn the_fleet_outlives_a_sentinel_and_then_the_primary() {
    let (mut servers, origin, [a, b]) = watched_pair().await;
    servers.sentinels[0].kill();
    until_a_write_reaches(&a, &b, &origin).await;
    servers.primary.kill();
    until_a_write_reaches(&b, &a, &origin).await;
    until_sharing(&a, &b).await;
}

#[tokio::test]
async fn without_a_majority_of_sentinels_nothing_is_confirmed() {
    let (servers, origin, [a, b]) = watched_pair().await;
    servers.sentinels[..2].iter().for_each(Server::freeze);
    a.until_lapsed().await;
    soon(a.shield.invalidate("/row")).await.unwrap_err();
    servers.sentinels[0].thaw();
    until_a_write_reaches(&a, &b, &origin).await;
}

#[tokio::test]
async fn three_shards_braces_in_keys_and_flushed_scripts_trouble_no_caller() {
    let (cluster, origin) = (Cluster::start(), Origin::new());
    let redis = Redis::cluster(&cluster.urls()[..1], NAMESPACE).unwrap();
    let nodes: [_; 3] = join_all_of(&steady(redis), &origin).await;
    age_the_epoch(&cluster.primaries[cluster.shard_of(HEAD)]);

    for id in 0..60 {
        if id % 10 == 5 {
            cluster.servers().for_each(|server| server.run("SCRIPT FLUSH"));
        }
        let path = format!("/{{{id}}}/}}{{");
        for version in 0..2 {
            let reads = try_join_all(nodes.iter().map(|node| node.spawn_get(&path))).await;
            assert!(reads.unwrap().iter().all(|read| read.version == Some(version)));
            nodes[id % 3].write(&origin, &path).await;
        }
    }
    assert_eq!(origin.calls(), 120);
    assert!(cluster.primaries.iter().all(|shard| !values(shard).is_empty()));
    assert!(nodes.iter().all(|node| node.stats().last_error.is_none()));
}

#[tokio::test]
async fn a_shard_that_fails_over_puts_only_its_own_values_in_doubt() {
    let (mut cluster, origin) = (Cluster::start(), Origin::new());
    let redis =
        steady(Redis::cluster(cluster.urls(), NAMESPACE).unwrap()).deadline(2 * SHORT_LEASE);
    let [a, b] = join_all_of(&redis, &origin).await;
    let shard = (cluster.shard_of(HEAD) + 1) % 3;
    for id in 0..60 {
        a.get(&format!("/{id}")).await;
    }
    let at_stake = values(&cluster.primaries[shard]).len();
    let is_copied = async || values(&cluster.replicas[shard]).len() == at_stake;
    eventually("the replica has them", is_copied).await;

    cluster.primaries[shard].kill();
    // A client asks any server where a dead shard's keys are, and a replica may hear of it late.
    eventually("every server knows the new primary", async || cluster.has_failed_over(shard)).await;
    let before = values(&cluster.replicas[shard]).len();
    while values(&cluster.replicas[shard]).len() == before {
        until_sharing(&b, &a).await;
    }

    let mut doubted = 0;
    for id in 0..60 {
        let read = b.get(&format!("/{id}")).await;
        assert_eq!(read.served.outcome, Outcome::Hit);
        doubted += usize::from(!read.is_confirmed());
    }
    assert_eq!((doubted, b.stats().gaps), (at_stake, 0));
}

/// Reshards as `redis-cli --cluster reshard` does, and runs `check` at each stage.
async fn move_slot_of(key: &str, cluster: &Cluster, check: impl AsyncFn()) {
    let shard = cluster.shard_of(key);
    let [from, to, other] = [0, 1, 2].map(|step| &cluster.primaries[(shard + step) % 3]);
    let [from_id, to_id] = [from, to].map(|server| server.ask::<String>("CLUSTER MYID"));
    let slot: u16 = from.ask(&format!("CLUSTER KEYSLOT {key}"));

    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    check().await;
    let keys_left = || from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100"));
    while let keys @ [_, ..] = keys_left().as_slice() {
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg(("127.0.0.1", to.port, "", 0, PATIENCE.as_millis() as u64, "KEYS")).arg(keys);
        migrate.exec(&mut from.connect()).unwrap();
    }
    check().await;
    for server in [to, from, other] {
        server.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
    }
    check().await;
}

#[tokio::test]
async fn a_change_reaches_every_node_while_its_slot_or_the_logs_moves() {
    let (cluster, origin) = (Cluster::start(), Origin::new());
    let redis = brisk(Redis::cluster(cluster.urls(), NAMESPACE).unwrap());
    let [a, b] = join_all_of(&redis, &origin).await;
    let stored = || cluster.primaries.iter().flat_map(values).next();
    let is_stored = async || {
        let _ = a.shield.invalidate("/row").await;
        a.get("/row").await;
        stored().is_some()
    };
    eventually("the row is in Redis", is_stored).await;

    for key in [&*stored().unwrap(), HEAD] {
        move_slot_of(key, &cluster, async || until_a_write_reaches(&a, &b, &origin).await).await;
    }
    until_sharing(&a, &b).await;
    assert!(a.stats().gaps > 0 && b.stats().gaps > 0, "the log's new server opens an epoch");
}
