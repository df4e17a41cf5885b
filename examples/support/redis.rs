//! Real Redis servers on loopback, for tests, examples and benchmarks. Each ends when it is dropped.
//!
//! Set `REDIS_SERVER` to run another binary, such as `valkey-server`.
#![allow(dead_code, reason = "each program that includes this uses a part of it")]

use std::{
    env, fs,
    net::TcpListener,
    process::{self, Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use redis::FromRedisValue;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    pub port: u16,
    process: Child,
    home: TempDir,
    mode: &'static [&'static str],
}

/// Below the range that the system lends to clients, so it is still free when a server restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = process::id().wrapping_mul(7919) % 20_000;
    let next = || (10_000 + (start + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Server {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `config` is lines of `redis.conf`.
    pub fn start_with(config: &str) -> Self {
        Self::launch(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}"), &[])
    }

    fn launch(config: &str, mode: &'static [&'static str]) -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let config = format!("bind 127.0.0.1\nport {port}\nlogfile log\n{config}\n");
        fs::write(home.path().join("redis.conf"), config).unwrap();
        let mut server = Self { port, process: Self::spawn(&home, mode), home, mode };
        server.wait_until_listening();
        server
    }

    fn spawn(home: &TempDir, mode: &[&str]) -> Child {
        let program = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
        let _ = fs::remove_file(home.path().join("log"));
        let mut command = Command::new(&program);
        command.arg(home.path().join("redis.conf")).args(mode).current_dir(home);
        let started = command.stdout(Stdio::null()).spawn();
        started.unwrap_or_else(|error| {
            panic!("can't start {program}, which tests/run installs: {error}")
        })
    }

    fn wait_until_listening(&mut self) {
        wait_until("Redis listens", || {
            let log = fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
            assert!(self.process.try_wait().unwrap().is_none(), "Redis has exited:\n{log}");
            log.contains("Ready to accept connections") || log.contains("+monitor")
        });
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs one command, whose words are split at spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let mut words = redis::Cmd::new();
        words.arg(command.split(' ').collect::<Vec<_>>());
        words.query(&mut self.connect()).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    /// One field of `INFO`, or nothing if there is none.
    pub fn info(&self, field: &str) -> String {
        let (info, label) = (self.ask::<String>("INFO everything"), format!("{field}:"));
        info.lines().find_map(|line| line.strip_prefix(&label)).unwrap_or_default().to_owned()
    }

    pub fn is_primary(&self) -> bool {
        self.info("role") == "master"
    }

    fn is_well(&self) -> bool {
        self.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")
    }

    fn wait_until_replicating(&self) {
        wait_until("a replica is in sync", || self.info("master_link_status") == "up");
    }

    /// Stops the process and leaves its sockets open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it if it runs, and starts it on the same port, from its latest `SAVE` if there was one.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Self::spawn(&self.home, self.mode);
        self.wait_until_listening();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A primary, a replica and three Sentinels.
pub struct Watched {
    pub primary: Server,
    pub replica: Server,
    pub sentinels: [Server; 3],
}

impl Watched {
    /// The primary's URL, as `Redis::sentinel` takes it.
    pub const PRIMARY: &str = "redis://main";

    pub fn start() -> Self {
        let primary = Server::start();
        let replica = Server::start_with(&format!("replicaof 127.0.0.1 {}", primary.port));
        replica.wait_until_replicating();
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 4000",
            primary.port
        );
        let sentinels = [(); 3].map(|()| Server::launch(&config, &["--sentinel"]));
        for sentinel in &sentinels {
            let knows_all = || sentinel.info("master0").ends_with("slaves=1,sentinels=3");
            wait_until("the Sentinels know each other", knows_all);
        }
        Self { primary, replica, sentinels }
    }

    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Server::url).collect()
    }

    /// Has a Sentinel promote the replica. The old primary stays up, and takes writes for a while.
    pub fn fail_over(&self) {
        let order = || {
            redis::cmd("SENTINEL").arg(&["FAILOVER", "main"]).exec(&mut self.sentinels[0].connect())
        };
        wait_until("a Sentinel accepts the failover", || order().is_ok());
    }
}

/// Three shards. Each primary's replica has the same index.
pub struct Cluster {
    pub primaries: [Server; 3],
    pub replicas: [Server; 3],
}

impl Cluster {
    pub fn start() -> Self {
        const SLOTS: usize = 16_384;
        let mut buses = Vec::new();
        let mut node = |()| {
            let bus = free_port();
            let server = Server::start_with(&format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 3000\n\
                 repl-ping-replica-period 1"
            ));
            buses.push((server.port, bus));
            server
        };
        let cluster = Self { primaries: [(); 3].map(&mut node), replicas: [(); 3].map(&mut node) };

        for (shard, primary) in cluster.primaries.iter().enumerate() {
            let (first, last) = (SLOTS * shard / 3, SLOTS * (shard + 1) / 3 - 1);
            primary.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", shard + 1));
            primary.run(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        }
        for (index, server) in cluster.servers().enumerate() {
            for (port, bus) in &buses[..index] {
                server.run(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
            }
        }
        for (primary, replica) in cluster.primaries.iter().zip(&cluster.replicas) {
            let id: String = primary.ask("CLUSTER MYID");
            let has_met = || replica.ask::<String>("CLUSTER NODES").contains(&id);
            wait_until("a replica has met its primary", has_met);
            replica.run(&format!("CLUSTER REPLICATE {id}"));
        }
        cluster.replicas.iter().for_each(Server::wait_until_replicating);
        for server in cluster.servers() {
            wait_until("the Cluster has formed", || {
                server.is_well()
                    && server.ask::<String>("CLUSTER NODES").matches("slave ").count() == 3
            });
        }
        cluster
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.primaries.iter().chain(&self.replicas)
    }

    pub fn urls(&self) -> Vec<String> {
        self.servers().map(Server::url).collect()
    }

    /// Whether all other servers are well, and know this shard's replica as its primary.
    pub fn has_failed_over(&self, shard: usize) -> bool {
        let heir: String = self.replicas[shard].ask("CLUSTER MYID");
        let is_crowned = |line: &str| line.starts_with(&heir) && line.contains("master");
        self.servers().filter(|server| server.port != self.primaries[shard].port).all(|server| {
            server.ask::<String>("CLUSTER NODES").lines().any(is_crowned) && server.is_well()
        })
    }

    /// The index of the shard that has this key.
    pub fn shard_of(&self, key: &str) -> usize {
        let slot: usize = self.primaries[0].ask(&format!("CLUSTER KEYSLOT {key}"));
        (1..3).filter(|shard| slot >= 16_384 * shard / 3).count()
    }
}
