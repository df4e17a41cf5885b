//! One node, whose database or link fails.

use std::time::{Duration, Instant};

use tower_shield::binlog::{Follower, Role};

use crate::{
    database::{Database, is_mysql, url_at},
    node::{Node, eventually, followed, settle},
    relay::{Link, Relay},
};

const REWRITE: &str = "UPDATE users SET name = CONCAT(name, '!')";

/// A node that has all `users` and one more cached, and follows through a relay.
async fn relayed(users: u64) -> (Database, Node, Follower, Relay) {
    let database = Database::start().await;
    database.add_users(users).await;
    let (node, relay) = (Node::new(&database), Relay::to(database.port).await);
    let follower = node.follow(&database, node.binlog(&url_at(relay.port))).await;
    node.assert_agrees(&database, 1..=users + 1).await;
    (database, node, follower, relay)
}

fn reset() -> &'static str {
    if is_mysql() { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" }
}

#[tokio::test]
async fn a_link_cut_inside_a_transaction_resumes_at_its_start() {
    let (database, node, follower, relay) = relayed(5000).await;
    let before = follower.status().position;
    relay.set(Link::CutsAfter(100_000));
    database.run(REWRITE).await;
    eventually("the link is cut", async || follower.status().last_error.is_some()).await;
    let cut = follower.status();
    relay.set(Link::Up);
    assert!((1..5000).contains(&cut.rows), "{cut:?}");
    assert_eq!(cut.position, before);

    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=5000).await;
    let status = follower.status();
    assert!(status.rows >= cut.rows + 5000, "{status:?}");
    assert_eq!(status.clears, 1);
}

#[tokio::test]
async fn a_transaction_that_never_gets_through_is_replaced_by_a_clear() {
    let (database, node, follower, relay) = relayed(1000).await;
    relay.set(Link::CutsAfter(20_000));
    database.run(REWRITE).await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=1000).await;
    assert_eq!(follower.status().clears, 2);
}

#[tokio::test]
async fn a_link_that_goes_silent_is_replaced() {
    let (database, node, follower, relay) = relayed(3).await;
    relay.set(Link::Blackholed);
    database.run(REWRITE).await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=3).await;
    assert_eq!(follower.status().last_error.unwrap(), "the server stopped answering");
}

#[tokio::test]
async fn the_lag_grows_in_an_outage_and_falls_after_it() {
    let (_database, _node, follower, relay) = relayed(3).await;
    eventually("it has a lag", async || follower.status().lag.is_some()).await;
    let lag = || follower.status().lag.unwrap();
    relay.set(Link::Down);
    eventually("it notices", async || follower.status().role == Role::Connecting).await;
    let noticed = Instant::now();
    eventually("a second passes", async || noticed.elapsed() > Duration::from_secs(1)).await;
    assert!(lag() > Duration::from_secs(1));

    relay.set(Link::Up);
    let restored = Instant::now();
    eventually("it catches up", async || lag() < restored.elapsed()).await;
    // The lag is probed on a connection of its own, so it can fall before the first event comes.
    eventually("it follows", async || follower.status().role == Role::Following).await;
}

#[tokio::test]
async fn a_restart_or_a_crash_of_the_database_loses_nothing() {
    let (mut database, node, follower) = followed(&[]).await;
    for last_words in ["DO 1", "SHUTDOWN"] {
        database.run(REWRITE).await;
        database.run(last_words).await;
        if last_words == "SHUTDOWN" {
            eventually("it is down", async || !database.is_running()).await;
        }
        database.kill();
        database.boot().await;
        database.run("DELETE FROM users LIMIT 1").await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=4).await;
    }
    assert_eq!(follower.status().clears, 1);
}

#[tokio::test]
async fn a_purged_log_ends_in_right_answers() {
    let (database, node, follower, relay) = relayed(3).await;
    relay.set(Link::Down);
    database.run(REWRITE).await;
    database.run("INSERT INTO users VALUES (4, 'unannounced', 1); FLUSH BINARY LOGS").await;
    let purge = format!("PURGE BINARY LOGS TO '{}'", database.end_of_log().await.0);
    eventually("the old log is gone", async || {
        database.run(&purge).await;
        database.rows::<mysql_async::Row>("SHOW BINARY LOGS").await.len() == 1
    })
    .await;

    relay.set(Link::Up);
    settle(&database, &follower).await;
    node.gate_closes().await;
    node.assert_agrees(&database, 1..=4).await;
    assert_eq!(follower.status().clears, 2);
}

#[tokio::test]
async fn a_log_that_is_reset_under_the_follower_ends_in_right_answers() {
    let (database, node, follower) = followed(&[]).await;
    for rewrites in [1, 50] {
        let rewrite = "UPDATE users SET name = CRC32(name);";
        database.run(&format!("{}; {} DO 1", reset(), rewrite.repeat(rewrites))).await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=4).await;
    }
}

#[tokio::test]
async fn a_new_log_with_a_border_at_the_old_position_is_not_taken_for_the_old() {
    let (database, node, follower, relay) = relayed(3).await;
    let rewind_and_set = async |name: &str| {
        database.run(&format!("{}; UPDATE users SET name = '{name}'", reset())).await;
    };
    database.run("UPDATE users SET name = 'a'").await;
    rewind_and_set("b").await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=3).await;
    let (position, clears) = (database.end_of_log().await, follower.status().clears);

    relay.set(Link::Down);
    // A log's birth is noted in whole seconds.
    database.run("DO SLEEP(1)").await;
    rewind_and_set("c").await;
    assert_eq!(database.end_of_log().await, position);
    relay.set(Link::Up);
    eventually("it clears", async || follower.status().clears > clears).await;
    eventually("the new name shows", async || node.name(1).await.unwrap() == "c").await;
}

#[tokio::test]
async fn a_primary_demoted_to_a_replica_that_logs_nothing_is_reported_and_costs_a_clear() {
    let (database, node, follower) = followed(&["--log-slave-updates=OFF"]).await;
    database.run(&format!("SET GLOBAL read_only = ON; SET sql_log_bin = 0; {REWRITE}")).await;
    eventually("it notices", async || follower.status().role == Role::Connecting).await;
    assert!(follower.status().last_error.unwrap().contains("_updates` is \"OFF\""));

    database.run("SET GLOBAL read_only = OFF").await;
    eventually("the write shows", async || node.name(1).await.unwrap() == "user 1!").await;
}
