//! How soon a write from the console shows, and whether the follower keeps up with a bulk UPDATE.

#[allow(dead_code)]
#[path = "../../../tests/binlog/database.rs"]
mod database;
#[allow(dead_code)]
#[path = "../../../tests/binlog/node.rs"]
mod node;
#[path = "../../../examples/support/redis.rs"]
mod redis_server;

use std::{
    fs,
    process::ExitCode,
    time::{Duration, Instant},
};

use database::Database;
use futures_util::future::join_all;
use mysql_async::prelude::Queryable;
use node::{Node, settle};
use redis_server::Server;
use shield_benches::{Table, block_on, run_groups};
use tokio::time::sleep;
use tower_shield::{Redis, binlog::Follower};

const WRITES: u64 = 1000;
/// A fleet follows the first row by row, and clears for the others.
const BULK_SIZES: [u64; 4] = [16_000, 100_000, 1_000_000, 2_000_000];

/// A statement for an id, and the names that some ids have after it.
type Write = fn(u64) -> (String, Vec<(u64, Option<&'static str>)>);

const KINDS: [(&str, Write); 4] = [
    ("INSERT of an id that was 404", |id| {
        (format!("INSERT INTO users VALUES ({id}, 'a', 1)"), vec![(id, Some("a"))])
    }),
    ("UPDATE", |id| {
        (format!("UPDATE users SET name = 'b' WHERE id = {id}"), vec![(id, Some("b"))])
    }),
    ("UPDATE of the primary key", |id| {
        let to = id + WRITES;
        (format!("UPDATE users SET id = {to} WHERE id = {id}"), vec![(id, None), (to, Some("b"))])
    }),
    ("DELETE", |id| {
        let id = id + WRITES;
        (format!("DELETE FROM users WHERE id = {id}"), vec![(id, None)])
    }),
];

fn main() -> ExitCode {
    run_groups(&[("latency", latency), ("bulk", bulk)])
}

/// The first node follows.
async fn nodes(database: &Database, redis: Option<&Server>) -> (Vec<Node>, Follower) {
    let url = database.url();
    let nodes = match redis.map(Server::url) {
        Some(redis) => {
            let node = |_| Node::in_fleet(&url, Redis::open(&redis, "bench").unwrap());
            join_all((0..3).map(node)).await
        }
        None => vec![Node::new(database)],
    };
    let follower = nodes[0].follow(database, nodes[0].binlog(&url)).await;
    join_all(nodes.iter().map(Node::gate_closes)).await;
    (nodes, follower)
}

/// Reads from every node at once, about every millisecond, until all give this name.
async fn shows(nodes: &[Node], id: u64, name: Option<&str>) {
    join_all(nodes.iter().map(async |node| {
        while node.name(id).await.as_deref() != name {
            sleep(Duration::from_micros(100)).await;
        }
    }))
    .await;
}

fn latency() {
    let header = ["Write", "p50", "p99", "Slowest"];
    let mut table = Table::new("From sending a write until all three nodes show it", header);
    block_on(async {
        let (database, redis) = (Database::start().await, Server::start());
        let (nodes, follower) = nodes(&database, Some(&redis)).await;
        let mut console = database.console().await;
        for (kind, write) in KINDS {
            let mut times = Vec::new();
            for (write, expected) in (1..=WRITES).map(write) {
                for node in &nodes {
                    for &(id, name) in &expected {
                        assert_ne!(node.name(id).await.as_deref(), name);
                    }
                }
                let sent = Instant::now();
                let readers = join_all(expected.iter().map(|&(id, name)| shows(&nodes, id, name)));
                tokio::join!(console.query_drop(write), readers).0.unwrap();
                times.push(sent.elapsed());
            }
            settle(&database, &follower).await;
            times.sort();
            let at = |percent: usize| times[times.len() * percent / 100 - 1].as_secs_f64() * 1e3;
            let cells = [50, 99, 100].map(|percent| format!("{:.1} ms", at(percent)));
            table.row([kind.to_owned()].into_iter().chain(cells));
        }
    });
    table.print();
}

fn bulk() {
    let header = ["Nodes", "Rows", "The UPDATE", "Shown", "Settled", "Clears", "Peak memory"];
    let mut table = Table::new("One UPDATE of many rows", header);
    block_on(async {
        let fastest = [
            "--innodb-buffer-pool-size=2G",
            "--loose-innodb-log-file-size=1G",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-doublewrite=0",
            "--sync-binlog=0",
        ];
        let database = Database::with(&fastest).await;
        database.add_users(BULK_SIZES[3]).await;
        database.run("UPDATE users SET name = 'a'").await;
        let mut names = ('b'..).map(String::from);
        for redis in [None, Some(Server::start())] {
            let (nodes, follower) = nodes(&database, redis.as_ref()).await;
            for (rows, name) in BULK_SIZES.into_iter().zip(&mut names) {
                // Each node has the last row cached.
                join_all(nodes.iter().map(|node| node.name(rows))).await;
                let (clears, idle) = (follower.status().clears, reset_peak_memory());

                let sent = Instant::now();
                database.run(&format!("UPDATE users SET name = '{name}' WHERE id <= {rows}")).await;
                let (writing, committed) = (sent.elapsed(), Instant::now());
                shows(&nodes, rows, Some(&name)).await;
                let following = committed.elapsed();
                settle(&database, &follower).await;
                let settling = committed.elapsed();

                let seconds = |time: Duration| format!("{:.2} s", time.as_secs_f64());
                let row = [
                    if redis.is_some() { "Three, on Redis" } else { "One" }.to_owned(),
                    rows.to_string(),
                    seconds(writing),
                    seconds(following),
                    seconds(settling),
                    (follower.status().clears - clears).to_string(),
                    format!("{:.0} MiB (from {idle:.0})", mebibytes("VmHWM:")),
                ];
                eprintln!("{}", row.join(", "));
                table.row(row);
                join_all(nodes.iter().map(Node::gate_closes)).await;
            }
        }
    });
    table.print();
}

/// Returns what the process holds now.
fn reset_peak_memory() -> f64 {
    fs::write("/proc/self/clear_refs", "5").expect("memory is measured on Linux");
    mebibytes("VmRSS:")
}

fn mebibytes(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}
