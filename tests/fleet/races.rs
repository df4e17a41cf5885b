//! Reads race writes over four nodes, in health and through faults.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use tokio::{
    runtime::Runtime,
    sync::oneshot,
    task::{JoinHandle, block_in_place, yield_now},
    time::sleep,
};
use tower_shield::{InvalidateError, Redis, Tags};

use crate::{
    cable::{Cable, State},
    rig::*,
    servers::{Cluster, Server, Watched},
};

const ROWS: [&str; 6] = ["/0", "/1", "/2", "/3", "/4", "/5"];
const BURST: u64 = 16;

#[derive(Default)]
struct Score {
    /// For each row, the latest version whose change has returned `Ok`.
    floors: [AtomicU64; ROWS.len()],
    reads: AtomicU64,
    writes: AtomicU64,
    failed_writes: AtomicU64,
    old_but_marked: AtomicU64,
    old_and_unmarked: AtomicU64,
    is_over: AtomicBool,
}

struct Race {
    nodes: Vec<Node>,
    origin: Origin,
    score: Arc<Score>,
    runners: Vec<JoinHandle<()>>,
}

async fn read(node: Node, score: Arc<Score>, mut random: fastrand::Rng) {
    while !score.is_over.load(SeqCst) {
        // Rows change so often that the first read misses. The others race the changes as hits.
        let row = random.usize(..ROWS.len());
        for _ in 0..BURST {
            let floor = score.floors[row].load(SeqCst);
            let read = node.get(ROWS[row]).await;
            if read.version.unwrap() < floor {
                let old = if read.is_confirmed() {
                    &score.old_and_unmarked
                } else {
                    &score.old_but_marked
                };
                old.fetch_add(1, SeqCst);
            }
        }
        score.reads.fetch_add(BURST, SeqCst);
        yield_now().await;
    }
}

async fn write(node: Node, origin: Origin, score: Arc<Score>, mut random: fastrand::Rng) {
    while !score.is_over.load(SeqCst) {
        let row = random.usize(..ROWS.len());
        let (shield, path, way) = (&node.shield, ROWS[row], random.u8(..16));
        let change = async {
            let guard = if way == 0 { Some(shield.guard(path).await?) } else { None };
            let version = origin.write(path);
            match (guard, way) {
                (Some(guard), _) => guard.close().await?,
                (_, 1) => shield.clear().await?,
                (_, 2..6) => shield.invalidate_tag(path).await?,
                _ => shield.invalidate(path).await?,
            }
            Ok::<_, InvalidateError>(version)
        };
        if let Ok(version) = soon(change).await {
            score.floors[row].fetch_max(version, SeqCst);
            score.writes.fetch_add(1, SeqCst);
        } else {
            score.failed_writes.fetch_add(1, SeqCst);
        }
        sleep(Duration::from_millis(random.u64(1..10))).await;
    }
}

impl Race {
    fn start(nodes: &[Node], origin: &Origin) -> Self {
        origin
            .dress(|request, response| response.extension(Tags::from_iter([request.uri().path()])));
        let (score, mut random) = (Arc::<Score>::default(), fastrand::Rng::with_seed(5));
        let mut runners = Vec::new();
        for node in nodes {
            let writer = write(node.clone(), origin.clone(), Arc::clone(&score), random.fork());
            runners.push(tokio::spawn(writer));
            let reader = |_| tokio::spawn(read(node.clone(), Arc::clone(&score), random.fork()));
            runners.extend((0..2).map(reader));
        }
        Self { nodes: nodes.to_vec(), origin: origin.clone(), score, runners }
    }

    /// Patience is for each write, so a slow machine only takes longer.
    async fn run_for(&self, writes: u64) {
        let done = || self.score.writes.load(SeqCst);
        let first = done();
        for write in first..first + writes {
            eventually("a write succeeds", async || done() > write).await;
        }
    }

    /// Checks that no read was wrong without saying so, and that all nodes come to agree.
    async fn finish(self) -> Arc<Score> {
        while self.score.reads.load(SeqCst) < 100_000 {
            self.run_for(20).await;
        }
        self.score.is_over.store(true, SeqCst);
        try_join_all(self.runners).await.unwrap();
        assert_eq!(self.score.old_and_unmarked.load(SeqCst), 0);
        for node in &self.nodes {
            for path in ROWS {
                node.until_current(&self.origin, path).await;
            }
        }
        self.score
    }
}

/// A runtime for one node's own tasks, so that they can be frozen while it goes on serving.
struct Island(Option<Runtime>);

impl Island {
    async fn join(redis: Redis, origin: &Origin) -> (Self, Node) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let island = Self(Some(runtime.unwrap()));
        let shield = island.0.as_ref().unwrap().spawn(async { shield(redis) }).await.unwrap();
        (island, Node::join_with(shield, origin, |preset| preset).await)
    }

    async fn freeze_during(&self, scene: impl Future<Output = ()>) {
        let ((frozen, is_frozen), (thaw, is_thawed)) = (oneshot::channel(), mpsc::channel());
        self.0.as_ref().unwrap().spawn(async move {
            frozen.send(()).unwrap();
            is_thawed.recv()
        });
        is_frozen.await.unwrap();
        scene.await;
        thaw.send(()).unwrap();
    }
}

impl Drop for Island {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_change_that_has_returned() {
    let (_server, origin, nodes) = fleet::<4>().await;
    let race = Race::start(&nodes, &origin);
    race.run_for(500).await;
    let score = race.finish().await;
    assert_eq!((score.old_but_marked.load(SeqCst), score.failed_writes.load(SeqCst)), (0, 0));
}

/// Returns how many reads were old, and marked so.
async fn race_through_cuts_freezes_and_an_old_snapshot(mode: fn(Redis) -> Redis) -> u64 {
    let (mut server, origin) = (Server::start(), Origin::new());
    let cables = join_all([(); 4].map(|()| Cable::to(&server))).await;
    let join = |cable: &Cable| Island::join(mode(brisk(open(&cable.url))), &origin);
    let (islands, nodes): (Vec<_>, Vec<_>) =
        join_all(cables.iter().map(join)).await.into_iter().unzip();
    let race = Race::start(&nodes, &origin);
    race.run_for(50).await;
    server.run("SAVE");

    for (cable, fault) in cables.iter().zip([State::Cut, State::Stalled]) {
        cable.set(fault);
        race.run_for(100).await;
        cable.set(State::Whole);
    }
    islands[2].freeze_during(race.run_for(50)).await;
    race.run_for(50).await;

    // The snapshot doesn't know how long this node's lease runs.
    cables[3].set(State::Stalled);
    block_in_place(|| server.restart());
    race.run_for(100).await;
    cables[3].set(State::Whole);
    race.run_for(50).await;
    race.finish().await.old_but_marked.load(SeqCst)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_faults_every_old_read_is_marked() {
    assert!(race_through_cuts_freezes_and_an_old_snapshot(|redis| redis).await > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_faults_no_strict_read_is_old() {
    assert_eq!(race_through_cuts_freezes_and_an_old_snapshot(Redis::strict).await, 0);
}

/// Four lax nodes and four strict ones, each with an origin of their own.
async fn race_through(redis: Redis, fault: impl AsyncFnOnce()) {
    let (lax_origin, strict_origin) = (Origin::new(), Origin::new());
    let lax: [_; 4] = join_all_of(&redis, &lax_origin).await;
    let strict: [_; 4] = join_all_of(&redis.strict().version("strict"), &strict_origin).await;
    let races = [Race::start(&lax, &lax_origin), Race::start(&strict, &strict_origin)];
    races[0].run_for(50).await;
    fault().await;
    let has_moved = |node: &Node| node.stats().gaps > 0;
    eventually("all nodes have moved", async || lax.iter().chain(&strict).all(has_moved)).await;
    races[1].run_for(100).await;
    let scores = join_all(races.map(Race::finish)).await;
    assert_eq!(scores[1].old_but_marked.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sentinel_failover_with_two_live_primaries_lets_no_old_read_pass() {
    let servers = Watched::start();
    let redis = Redis::sentinel(servers.urls(), Watched::PRIMARY, NAMESPACE).unwrap();
    race_through(brisk(redis), async || block_in_place(|| servers.fail_over())).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_death_of_a_cluster_primary_lets_no_old_read_pass() {
    let mut cluster = Cluster::start();
    let redis = Redis::cluster(cluster.urls(), NAMESPACE).unwrap();
    let shard = cluster.shard_of(HEAD);
    race_through(brisk(redis), async || cluster.primaries[shard].kill()).await;
}
