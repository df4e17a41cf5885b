//! A table of versions that a test can write, slow down, break and hold.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{BoxFuture, join_all};
use tokio::{sync::oneshot, task::JoinHandle, time::Instant};
use tower::{Layer, Service, ServiceExt};
use tower_shield::{
    Class, Error, Keyed, Outcome, Shield, ShieldBuilder, ShieldLayer, ShieldService, Tags,
};

pub type Version = Option<u32>;
pub type Users = Keyed<u64, u64, Version>;
pub type Shielded = ShieldService<Users, Origin>;

/// A row with this version is for one caller only.
pub const PRIVATE: u32 = u32::MAX;
pub const TTL: Duration = secs(100);

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Even ids are tagged `even`.
pub fn builder() -> ShieldBuilder<Users> {
    let users = Keyed::new(|id: &u64| *id)
        .absence(None, Option::is_none)
        .classify(|row| if *row == Some(PRIVATE) { Class::Private } else { Class::Found })
        .tags(|id, _| Tags::from_iter((id % 2 == 0).then_some("even")));
    Shield::builder(users).seed(7)
}

pub fn shield() -> Shield<Users> {
    builder().build()
}

pub fn preset() -> (Shield<Users>, Origin, Shielded) {
    preset_with(|layer| layer)
}

pub fn preset_with(
    configure: impl FnOnce(ShieldLayer<Users>) -> ShieldLayer<Users>,
) -> (Shield<Users>, Origin, Shielded) {
    let (shield, origin) = (shield(), Origin::new());
    let service = configure(ShieldLayer::new(&shield, TTL)).layer(origin.clone());
    (shield, origin, service)
}

/// Ids under a million exist, at version 1, until they are written.
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: HashMap<u64, Version>,
    calls: Vec<Instant>,
    latency: Duration,
    failing: bool,
    holds: VecDeque<oneshot::Receiver<Release>>,
    running: usize,
    most_running: usize,
}

pub const MISSING: u64 = 1_000_000;

enum Release {
    Answer,
    Panic,
}

/// Keeps one call from returning the row that it has read.
pub struct Hold(oneshot::Sender<Release>);

impl Hold {
    pub fn release(self) {
        assert!(self.0.send(Release::Answer).is_ok(), "the held load was cancelled");
    }

    pub fn panic(self) {
        assert!(self.0.send(Release::Panic).is_ok(), "the held load was cancelled");
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_closed()
    }
}

impl Origin {
    pub fn new() -> Self {
        Self::default()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn write(&self, id: u64, version: impl Into<Version>) {
        self.state().rows.insert(id, version.into());
    }

    pub fn set_latency(&self, latency: Duration) {
        self.state().latency = latency;
    }

    pub fn fail(&self) {
        self.state().failing = true;
    }

    pub fn recover(&self) {
        self.state().failing = false;
    }

    pub fn hold_next(&self) -> Hold {
        let (release, held) = oneshot::channel();
        self.state().holds.push_back(held);
        Hold(release)
    }

    pub fn calls(&self) -> usize {
        self.state().calls.len()
    }

    pub fn call_times(&self) -> Vec<Instant> {
        self.state().calls.clone()
    }

    pub fn most_at_once(&self) -> usize {
        self.state().most_running
    }
}

struct Running(Origin);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Service<u64> for Origin {
    type Response = Version;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Version>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, id: u64) -> Self::Future {
        let mut state = self.state();
        state.calls.push(Instant::now());
        state.running += 1;
        state.most_running = state.most_running.max(state.running);
        let row = state.rows.get(&id).copied().unwrap_or((id < MISSING).then_some(1));
        let (hold, latency, failing) = (state.holds.pop_front(), state.latency, state.failing);
        let running = Running(self.clone());
        Box::pin(async move {
            let _running = running;
            if let Some(hold) = hold
                && let Ok(Release::Panic) = hold.await
            {
                panic!("the origin panics, as the test asked");
            }
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            if failing { Err(io::Error::other("the database is down")) } else { Ok(row) }
        })
    }
}

pub type Reading = JoinHandle<Result<Version, Error>>;

/// Reads through any stack of layers.
pub trait Reads:
    Service<u64, Response = Version, Error = Error, Future: Send> + Clone + Send + 'static
{
    async fn try_read(&self, id: u64) -> Result<Version, Error> {
        self.clone().oneshot(id).await
    }

    async fn read(&self, id: u64) -> Version {
        self.try_read(id).await.unwrap()
    }

    async fn outcome(&self, shield: &Shield<Users>, id: u64) -> Outcome {
        shield.observe(self.try_read(id)).await.1.unwrap().outcome
    }

    /// Returns when the read is as far as it can get without the clock or a release.
    async fn start(&self, id: u64) -> Reading {
        self.start_many(id, 1).await.remove(0)
    }

    async fn start_many(&self, id: u64, callers: usize) -> Vec<Reading> {
        let readings = (0..callers).map(|_| tokio::spawn(self.clone().oneshot(id))).collect();
        settle().await;
        readings
    }
}

impl<S> Reads for S where
    S: Service<u64, Response = Version, Error = Error, Future: Send> + Clone + Send + 'static
{
}

/// The paused clock moves only when every task is idle.
pub async fn settle() {
    tokio::time::sleep(millis(1)).await;
}

pub async fn finish(readings: Vec<Reading>) -> Vec<Result<Version, Error>> {
    join_all(readings).await.into_iter().map(Result::unwrap).collect()
}

pub async fn answers(readings: Vec<Reading>) -> Vec<Version> {
    finish(readings).await.into_iter().map(Result::unwrap).collect()
}

pub async fn answer(reading: Reading) -> Version {
    reading.await.unwrap().unwrap()
}
