//! Which keys are asked for, and the checks that they hit or miss as claimed.

use std::time::Duration;

use tower::{Service, ServiceExt};
use tower_shield::{Protocol, Shield};

use crate::{Calls, Contender, Lane, Race, block_on};

pub const OURS: &str = "tower-shield";
/// Longer than any run, so that nothing expires or refreshes.
pub const TTL: Duration = Duration::from_secs(3600);
pub const MIB: u64 = 1024 * 1024;
pub const DEFAULT_BUDGET: u64 = 64 * MIB;
/// More distinct keys than the default budget holds.
pub const OVERFILL: u64 = 100_000;
/// Above every id that is warmed or known to a gate.
pub const UNSEEN: u64 = 100_000_000;

const TRACE_LENGTH: usize = 1 << 21;
/// A cache that admits by frequency may need to see a key more than once.
const WARMING_PASSES: usize = 8;

/// Ids from 0, where id `n` is asked for in proportion to `1 / (n + 1)`.
pub struct Zipf {
    cumulative: Vec<f64>,
    random: fastrand::Rng,
}

impl Zipf {
    pub fn new(keys: u64, seed: u64) -> Self {
        Self::with_exponent(keys, seed, 1.0)
    }

    /// The shares are raised to this power, so a smaller one spreads the requests wider.
    pub fn with_exponent(keys: u64, seed: u64, exponent: f64) -> Self {
        let sums = (1..=keys).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-exponent);
            Some(*sum)
        });
        Self { cumulative: sums.collect(), random: fastrand::Rng::with_seed(seed) }
    }
}

impl Iterator for Zipf {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let point = self.random.f64() * self.cumulative.last()?;
        Some(self.cumulative.partition_point(|&sum| sum < point) as u64)
    }
}

/// A way to ask a contender for an id. Each thread has a clone.
pub trait Ask: AsyncFnMut(u64) + Clone + Sync {}

impl<T: AsyncFnMut(u64) + Clone + Sync> Ask for T {}

/// A Zipf trace, drawn beforehand, that every contender replays.
pub struct Workload {
    pub keys: u64,
    trace: Box<[u32; TRACE_LENGTH]>,
}

impl Workload {
    pub fn zipf(keys: u64) -> Self {
        let trace: Vec<_> = Zipf::new(keys, 1).take(TRACE_LENGTH).map(|id| id as u32).collect();
        Self { keys, trace: trace.try_into().expect("a whole trace") }
    }

    /// Room for every key, in a peer that counts entries.
    pub fn room(&self) -> u64 {
        (self.keys * 2).max(1000)
    }

    /// A shield with default settings, but for a larger budget if the keys need one.
    pub fn shield<P: Protocol>(&self, protocol: P, answer_bytes: usize) -> Shield<P> {
        let needed = self.keys * (answer_bytes as u64 + 2048) * 3 / 2;
        Shield::builder(protocol).found_budget(needed.max(DEFAULT_BUDGET)).build()
    }

    /// A contender that asks for the trace's ids. The threads are half a trace apart.
    pub fn replay<'a>(&'a self, name: &str, ask: impl Ask + 'a) -> Contender<'a> {
        Contender::new(name, move |Lane(lane)| {
            let mut ask = ask.clone();
            let (trace, offset) = (&*self.trace, lane * TRACE_LENGTH / 2);
            async move |turn| ask(trace[(offset + turn as usize) % TRACE_LENGTH].into()).await
        })
    }

    /// Warms every key and replays the trace, which must never reach `origin`.
    pub fn hits<'a>(&'a self, name: &str, origin: &Calls, ask: impl Ask + 'a) -> Contender<'a> {
        let is_warm = || {
            let before = origin.count();
            ask_each(0..self.keys, &ask);
            origin.count() == before
        };
        if Race::admits(name) {
            assert!((0..WARMING_PASSES).any(|_| is_warm()), "{name} doesn't keep every key");
        }
        self.replay(name, ask).never_calling(origin)
    }
}

/// A contender that never asks for an id twice, nor for one below [`UNSEEN`].
pub fn unseen<'a>(name: &str, ask: impl Ask + 'a) -> Contender<'a> {
    Contender::new(name, move |Lane(lane)| {
        let mut ask = ask.clone();
        async move |turn| ask(UNSEEN + turn * 2 + lane as u64).await
    })
}

/// Asks for these ids, untimed.
pub fn ask_each(ids: impl Iterator<Item = u64>, ask: &impl Ask) {
    let mut ask = ask.clone();
    block_on(async {
        for id in ids {
            ask(id).await;
        }
    });
}

/// Readies a service and calls it.
#[inline]
pub async fn call<S: Service<R>, R>(service: &mut S, request: R) -> S::Response {
    let Ok(ready) = service.ready().await else { panic!("the service isn't ready") };
    let Ok(response) = ready.call(request).await else { panic!("the service failed") };
    response
}

/// For what a service shares with its clones, so that cloning it writes no shared count.
pub fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
