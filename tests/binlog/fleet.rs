//! Several nodes on one Redis, each of which has started a follower.

use std::{ops::Range, time::Duration};

use mysql_async::prelude::Queryable;
use tokio::runtime::Runtime;
use tower_shield::{
    Http, Redis,
    binlog::{Binlog, Follower, Role},
};

use crate::{
    database::{Database, PASSWORD, url_at},
    node::{Node, eventually, has_settled, settle},
    redis_server::Server,
    relay::{Link, Relay},
};

const TRANSACTIONS: u64 = 500;
const ROWS_EACH: u64 = 200;

/// With a deadline that a busy machine can meet.
fn patient(redis: &Server) -> Redis {
    Redis::open(&redis.url(), "test").unwrap().deadline(Duration::from_secs(1))
}

struct Fleet {
    nodes: Vec<Node>,
    followers: Vec<Follower>,
}

impl Fleet {
    async fn join(database: &Database, redis: &Server, size: usize) -> Self {
        let (mut nodes, mut followers) = (Vec::new(), Vec::new());
        for _ in 0..size {
            let node = Node::in_fleet(&database.url(), patient(redis)).await;
            // A clear would hide a lost change.
            followers.push(node.binlog(&database.url()).without_shedding().start().await.unwrap());
            nodes.push(node);
        }
        Self { nodes, followers }
    }

    async fn settle(&self, database: &Database) {
        eventually("a follower settles", async || {
            for follower in &self.followers {
                if has_settled(database, follower).await {
                    return true;
                }
            }
            false
        })
        .await;
    }

    async fn assert_agrees(&self, database: &Database, ids: impl Iterator<Item = u64> + Clone) {
        for node in &self.nodes {
            node.shield.joined().await.unwrap();
            node.gate_closes().await;
            node.assert_agrees(database, ids.clone()).await;
        }
    }

    fn clears(&self) -> u64 {
        self.followers.iter().map(|follower| follower.status().clears).sum()
    }

    /// Runs these transactions of the 100,000 changes. Each changes rows of its own, so that no
    /// later one can hide its loss, and races with readers of them.
    async fn change(&self, database: &Database, transactions: Range<u64>) {
        let mut console = database.console().await;
        for transaction in transactions {
            let first = first_id(transaction);
            let rows = format!("id BETWEEN {first} AND {}", first + ROWS_EACH - 1);
            let write = match transaction % 10 {
                0 => format!("DELETE FROM users WHERE {rows}"),
                1 => format!("UPDATE users SET id = id + {MOVED} WHERE {rows}"),
                2 => format!(
                    "INSERT INTO users SELECT id + {MOVED}, 'new', 1 FROM users WHERE {rows}"
                ),
                _ => format!("UPDATE users SET name = 'changed' WHERE {rows}"),
            };
            let reader = &self.nodes[transaction as usize % self.nodes.len()];
            let (written, _) = tokio::join!(console.query_drop(write), reader.try_name(first + 1));
            written.unwrap();
        }
    }
}

/// What is added to the id of a row that is moved or copied.
const MOVED: u64 = 1_000_000;

fn first_id(transaction: u64) -> u64 {
    1 + transaction * ROWS_EACH
}

/// A few ids from every transaction.
fn watched() -> impl Iterator<Item = u64> + Clone {
    (0..TRANSACTIONS).map(first_id).flat_map(|id| [id + ROWS_EACH - 1, id + MOVED])
}

fn raced() -> impl Iterator<Item = u64> + Clone {
    (0..TRANSACTIONS).map(|transaction| first_id(transaction) + 1)
}

async fn servers() -> (Database, Server) {
    let database = Database::start().await;
    database.add_users(TRANSACTIONS * ROWS_EACH).await;
    (database, Server::start())
}

async fn warm_fleet(database: &Database, redis: &Server, size: usize) -> Fleet {
    let fleet = Fleet::join(database, redis, size).await;
    fleet.settle(database).await;
    fleet.assert_agrees(database, watched()).await;
    fleet
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_node_follows_for_all_and_hands_on_its_position_when_it_stops() {
    let (database, redis) = (Database::start().await, Server::start());
    database.add_users(3).await;
    let mut fleet = Fleet::join(&database, &redis, 3).await;
    fleet.settle(&database).await;
    for write in [
        "UPDATE users SET name = 'Ada' WHERE id = 1; INSERT INTO users VALUES (4, 'was 404', 1)",
        "DELETE FROM users WHERE id = 2; UPDATE users SET id = 5 WHERE id = 3",
    ] {
        fleet.assert_agrees(&database, 1..=5).await;
        let follows = |follower: &Follower| follower.status().role == Role::Following;
        let (leaders, others): (Vec<_>, _) = fleet.followers.into_iter().partition(follows);
        let [leader] = leaders.try_into().unwrap();
        fleet.followers = others;
        leader.stop().await;

        database.run(write).await;
        fleet.settle(&database).await;
        fleet.assert_agrees(&database, 1..=5).await;
        assert_eq!(fleet.clears(), 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn followers_of_different_tables_do_not_stand_in_for_each_other() {
    let (database, redis) = (Database::start().await, Server::start());
    database.run("CREATE TABLE teams (id INT PRIMARY KEY)").await;
    let node = Node::in_fleet(&database.url(), patient(&redis)).await;
    let teams =
        Binlog::new(&node.shield, &database.url())
            .table("teams", ["id"], |id: u32, batch| batch.invalidate_tag(&format!("team:{id}")));
    let teams = node.follow(&database, teams).await;
    let users = node.follow(&database, node.binlog(&database.url())).await;
    assert_eq!([teams.status().role, users.status().role], [Role::Following; 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_when_the_following_node_dies_during_100_000_changes() {
    let (database, redis) = servers().await;
    // A node on a runtime of its own can be ended without a word to anyone.
    let process = Runtime::new().unwrap();
    let (url, settings) = (database.url(), patient(&redis));
    let doomed = process.spawn(async move {
        let node = Node::in_fleet(&url, settings).await;
        node.binlog(&url).without_shedding().start().await.unwrap()
    });
    let doomed = doomed.await.unwrap();
    settle(&database, &doomed).await;
    let fleet = Fleet::join(&database, &redis, 2).await;
    fleet.assert_agrees(&database, watched()).await;

    fleet.change(&database, 0..250).await;
    process.shutdown_background();
    fleet.change(&database, 250..TRANSACTIONS).await;

    fleet.settle(&database).await;
    fleet.assert_agrees(&database, watched().chain(raced())).await;
    assert_eq!(fleet.clears(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_when_the_database_crashes_during_100_000_changes() {
    let (mut database, redis) = servers().await;
    let fleet = warm_fleet(&database, &redis, 3).await;

    fleet.change(&database, 0..250).await;
    database.kill();
    database.boot().await;
    fleet.change(&database, 250..TRANSACTIONS).await;

    fleet.settle(&database).await;
    fleet.assert_agrees(&database, watched().chain(raced())).await;
    assert_eq!(fleet.clears(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_when_redis_is_down_during_100_000_changes() {
    let (database, mut redis) = servers().await;
    let fleet = warm_fleet(&database, &redis, 3).await;

    fleet.change(&database, 0..100).await;
    redis.kill();
    fleet.change(&database, 100..400).await;
    let stands_by = |follower: &Follower| follower.status().role == Role::Standby;
    eventually("the lease runs out", async || fleet.followers.iter().all(stands_by)).await;
    redis.restart();
    fleet.change(&database, 400..TRANSACTIONS).await;

    fleet.settle(&database).await;
    fleet.assert_agrees(&database, watched().chain(raced())).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_position_stays_behind_changes_that_redis_has_not_confirmed() {
    let (database, redis) = (Database::start().await, Server::start());
    database.add_users(3).await;
    let fleet = Fleet::join(&database, &redis, 1).await;
    fleet.settle(&database).await;
    fleet.assert_agrees(&database, 1..=3).await;
    let [follower] = fleet.followers.try_into().unwrap();

    redis.freeze();
    database.run("UPDATE users SET name = 'changed'").await;
    eventually("the lease runs out", async || follower.status().role == Role::Standby).await;
    let rows = follower.status().rows;
    let queued = fleet.nodes[0].shield.stats().fleet.unwrap().queued;
    assert!(queued <= 3 * 2, "a retry must not queue the changes again: {queued}");
    redis.thaw();

    settle(&database, &follower).await;
    let status = follower.status();
    assert_eq!((status.rows - rows, status.clears), (3, 1));
    fleet.nodes[0].assert_agrees(&database, 1..=3).await;
}

/// Follows with 512 changes for each row.
fn wordy(node: &Node, database: &Database) -> Binlog<Http> {
    node.binlog(&database.url())
        .table("users", ["id"], |id: u64, batch| (0..510).fold(batch, |all, _| all.announce(id)))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_transaction_becomes_one_clear_only_above_32_768_changes() {
    let (database, redis) = (Database::start().await, Server::start());
    database.add_users(100).await;
    let node = Node::in_fleet(&database.url(), patient(&redis)).await;
    let follower = node.follow(&database, wordy(&node, &database)).await;
    for (write, clears) in [
        ("UPDATE users SET name = 'a' WHERE id <= 64", 1),
        ("UPDATE users SET name = 'b' WHERE id <= 65", 2),
        ("UPDATE users SET name = 'c'; UPDATE users SET id = id + 100", 4),
    ] {
        node.assert_agrees(&database, 1..=200).await;
        database.run(write).await;
        settle(&database, &follower).await;
        node.shield.joined().await.unwrap();
        node.assert_agrees(&database, 1..=200).await;
        assert_eq!(follower.status().clears, clears, "{write}");
    }
    assert!(follower.status().last_clear.unwrap().contains("too many rows"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_backlog_becomes_one_clear() {
    let (database, redis) = (Database::start().await, Server::start());
    database.add_users(750).await;
    let node = Node::in_fleet(&database.url(), patient(&redis)).await;
    // Nothing leaves the backlog for this long.
    let wordy = wordy(&node, &database).settle_time(Duration::from_secs(10));
    let follower = node.follow(&database, wordy).await;
    let sample = || (0..=750).step_by(10);
    node.assert_agrees(&database, sample()).await;

    let rewrite = "UPDATE users SET name = 'changed' WHERE name != 'changed' LIMIT 50;";
    database.run(&format!("{} INSERT INTO users VALUES (0, 'new', 1)", rewrite.repeat(15))).await;
    settle(&database, &follower).await;
    node.shield.joined().await.unwrap();
    node.assert_agrees(&database, sample()).await;
    let status = follower.status();
    assert_eq!(status.clears, 2);
    assert!(status.last_clear.unwrap().contains("faster than the fleet"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_holder_cut_off_from_the_database_lets_another_follow() {
    let (database, redis) = (Database::start().await, Server::start());
    database.run(&format!("CREATE USER follower@localhost IDENTIFIED BY '{PASSWORD}'")).await;
    database.run("GRANT ALL ON *.* TO follower@localhost").await;
    let node = Node::in_fleet(&database.url(), patient(&redis)).await;
    let relay = Relay::to(database.port).await;
    let url = url_at(relay.port);
    // The same address, and so the same lease, but a way round the relay.
    let direct = format!("{url}?socket={}", database.socket().display());
    let _holder = node.follow(&database, node.binlog(&url)).await;
    let other = node.binlog(&direct).start().await.unwrap();
    assert_eq!(node.name(1).await, None);

    relay.set(Link::Down);
    database.add_users(1).await;
    settle(&database, &other).await;
    node.assert_agrees(&database, [1]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_resumes_from_its_own_position_when_redis_comes_back_empty() {
    let (database, mut redis) = (Database::start().await, Server::start());
    let fleet = Fleet::join(&database, &redis, 1).await;
    fleet.settle(&database).await;
    redis.kill();
    eventually("the lease runs out", async || fleet.followers[0].status().role == Role::Standby)
        .await;
    database.add_users(1).await;
    redis.restart();
    fleet.settle(&database).await;
    fleet.assert_agrees(&database, 1..2).await;
    assert_eq!(fleet.clears(), 1);
}
