//! The fleet's times, with one Redis on loopback and all nodes in this process.

#[path = "../../../examples/support/redis.rs"]
mod servers;

use std::{
    convert::Infallible,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::body::Body;
use futures_util::future::{join_all, try_join_all};
use http::{Request, Response};
use shield_benches::*;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_shield::{BreakerState, Http, Redis, Shield, ShieldLayer};

use crate::servers::Server;

type Stack = BoxCloneSyncService<Request<Body>, (), Infallible>;

fn main() -> ExitCode {
    run_groups(&[("waiters", waiters), ("invalidate", invalidate), ("outage", outage)])
}

/// Answers with the status that the path starts with, and notes when.
#[derive(Clone)]
struct Origin {
    calls: Calls,
    delay: Duration,
    answered: Arc<Mutex<Instant>>,
}

impl Origin {
    fn new(delay: Duration) -> Self {
        Self { calls: Calls::default(), delay, answered: Arc::new(Mutex::new(Instant::now())) }
    }

    fn behind(&self, shield: &Shield<Http>) -> Stack {
        let origin = self.clone();
        let origin = service_fn(move |request: Request<Body>| {
            let (origin, status) = (origin.clone(), request.uri().path()[1..4].to_owned());
            async move {
                origin.calls.record();
                if !origin.delay.is_zero() {
                    sleep(origin.delay).await;
                }
                *origin.answered.lock().unwrap() = Instant::now();
                Ok(Response::builder().status(&*status).body(Body::from(vec![b'x'; 1024])).unwrap())
            }
        });
        let preset = ShieldLayer::new(shield, Duration::from_secs(600));
        Stack::new(preset.layer(origin).map_response(drop))
    }
}

async fn get(node: &Stack, path: &str) {
    let Ok(()) = node.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await;
}

async fn join(server: &Server, nodes: usize) -> Vec<Shield<Http>> {
    let redis = Redis::open(&server.url(), "bench").unwrap();
    let build = |_| Shield::builder(Http::new()).redis(redis.clone()).build();
    let shields: Vec<_> = (0..nodes).map(build).collect();
    join_all(shields.iter().map(Shield::joined)).await;
    shields
}

/// Runs on the runtime's workers, as a server's requests do.
fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    block_on(async { tokio::spawn(work).await.unwrap() })
}

fn p50_and_p99(mut times: Vec<Duration>) -> [String; 2] {
    times.sort();
    [50, 99].map(|rank| Nanos::from(times[times.len() * rank / 100]).to_string())
}

/// Origin calls for each key, and the waits of requests that weren't on the first of four lanes.
async fn waits(shields: &[Shield<Http>], requests: usize, status: u16) -> (f64, Vec<Duration>) {
    const ROUNDS: u32 = 40;
    let origin = Origin::new(Duration::from_millis(40));
    let nodes: Vec<_> = shields.iter().map(|shield| origin.behind(shield)).collect();
    let mut waits = Vec::new();
    for round in 0..ROUNDS {
        let ask = |turn: usize| {
            let (node, path) = (nodes[turn % nodes.len()].clone(), format!("/{status}/{round}"));
            tokio::spawn(async move {
                get(&node, &path).await;
                (turn % 4, Instant::now())
            })
        };
        let (calls, holder) = (origin.calls.count(), ask(0));
        while origin.calls.count() == calls {
            sleep(Duration::from_millis(1)).await;
        }
        let ends = try_join_all((1..requests).map(ask).chain([holder])).await.unwrap();
        let answered = *origin.answered.lock().unwrap();
        waits.extend(ends.iter().filter(|end| end.0 != 0).map(|end| end.1 - answered));
    }
    (origin.calls.count() as f64 / f64::from(ROUNDS), waits)
}

fn waiters() {
    let mut table = Table::new(
        "A cold key: from the origin's answer to a waiter's, on another node if there is one",
        ["Scene", "Origin calls for each key", "p50", "p99"],
    );
    for (nodes, requests, status) in
        [(4, 1000, 200), (4, 1000, 404), (4, 1000, 500), (4, 4, 200), (1, 1000, 200)]
    {
        let (calls, times) = run(async move {
            let server = Server::start();
            let shields = if nodes > 1 { join(&server, nodes).await } else { vec![Shield::http()] };
            waits(&shields, requests, status).await
        });
        let fleet = if nodes > 1 { format!("{nodes} nodes") } else { "no Redis".to_owned() };
        let [p50, p99] = p50_and_p99(times);
        table.row([format!("{requests} requests, {fleet}, {status}"), calls.to_string(), p50, p99]);
    }
    table.print();
}

/// Redis's time on the CPU, and the calls that clients have made.
fn load_on(server: &Server) -> (f64, f64) {
    let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
    let calls = |command| {
        let line = server.info(&format!("cmdstat_{command}"));
        number(line.trim_start_matches("calls=").split(',').next().unwrap())
    };
    // Of the scripts in this benchmark, only the one that appends publishes, and once.
    let all_calls = calls("evalsha") + calls("publish") - calls("xadd");
    (number(&server.info("used_cpu_user")) + number(&server.info("used_cpu_sys")), all_calls)
}

fn invalidate() {
    const WRITES: u32 = 2000;
    const REST: Duration = Duration::from_secs(2);
    let mut table = Table::new(
        "`invalidate`, one at a time, until every node has applied it",
        [
            "Nodes",
            "p50",
            "p99",
            "Redis calls for each",
            "Redis CPU for each",
            "Calls a second when idle",
        ],
    );
    for nodes in [1, 2, 4, 8, 16, 32] {
        table.row(run(async move {
            let server = Server::start();
            let shields = join(&server, nodes).await;
            shields[0].invalidate("/warm-up").await.unwrap();
            let (before, mut times) = (load_on(&server), Vec::new());
            for turn in 0..WRITES as usize {
                let start = Instant::now();
                shields[turn % nodes].invalidate(&*format!("/{turn}")).await.unwrap();
                times.push(start.elapsed());
            }
            let after = load_on(&server);
            sleep(REST).await;
            let idle = (load_on(&server).1 - after.1) / REST.as_secs_f64();
            let ([p50, p99], calls) =
                (p50_and_p99(times), (after.1 - before.1) / f64::from(WRITES));
            let cpu = Nanos::each(Duration::from_secs_f64(after.0 - before.0), WRITES.into());
            [
                nodes.to_string(),
                p50,
                p99,
                format!("{calls:.1}"),
                cpu.to_string(),
                format!("{idle:.0}"),
            ]
        }));
    }
    table.print();
}

/// The two nodes' hits, timed in turns.
fn hit_times(nodes: [&Stack; 2], origin: &Origin) -> [String; 2] {
    const NAMES: [&str; 2] = ["tower-shield", "tower-shield, no Redis"];
    let mut race = Race::new();
    for (name, node) in NAMES.into_iter().zip(nodes) {
        let hit = move |_| {
            let node = node.clone();
            async move |_| get(&node, "/200/hot").await
        };
        race.enter(Contender::new(name, hit).never_calling(&origin.calls));
    }
    let timings = race.run(Threads::One);
    NAMES.map(|name| timings.of(name).unwrap().to_string())
}

fn miss_times(node: &Stack, name: &'static str, misses: u32) -> String {
    let node = node.clone();
    let [p50, _] = p50_and_p99(run(async move {
        let mut times = Vec::new();
        for id in 0..misses {
            let (path, start) = (format!("/200/{name}/{id}"), Instant::now());
            get(&node, &path).await;
            times.push(start.elapsed());
        }
        times
    }));
    p50
}

fn outage() {
    let (mut server, origin) = (Server::start(), Origin::new(Duration::ZERO));
    let shields = block_on(join(&server, 2));
    let (node, other) = (origin.behind(&shields[0]), origin.behind(&shields[1]));
    let alone = origin.behind(&Shield::http());
    block_on(join_all([&node, &alone].map(|node| get(node, "/200/hot"))));

    let mut table = Table::new(
        "One node as Redis fails, before an origin that answers at once",
        ["Redis", "Miss", "Hit in memory", "Hit in a shield with no Redis"],
    );
    let mut row = |state: &str, node, miss| {
        let [hit, hit_alone] = hit_times([node, &alone], &origin);
        table.row([state.to_owned(), miss, hit, hit_alone]);
    };
    row("none", &alone, miss_times(&alone, "none", 2000));
    miss_times(&other, "stored", 2000);
    row("up, and has the value", &node, miss_times(&node, "stored", 2000));
    row("up, and lacks it", &node, miss_times(&node, "new", 2000));
    server.freeze();
    row("just frozen", &node, miss_times(&node, "first", 1));
    std::thread::sleep(Duration::from_secs(2));
    let fleet = shields[0].stats().fleet.unwrap();
    assert!(fleet.breaker == BreakerState::Open && !fleet.member);
    row("frozen, the breaker open", &node, miss_times(&node, "frozen", 2000));
    server.kill();
    row("killed", &node, miss_times(&node, "killed", 2000));
    table.print();
}
