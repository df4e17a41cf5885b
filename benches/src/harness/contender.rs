//! One timed operation, and the threads that repeat it.

use std::{
    fmt,
    hint::black_box,
    sync::{Barrier, LazyLock},
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

use super::{Calls, Core, Nanos};

/// A batch grows until it takes this long, so that reading the clock after it costs nothing.
const BATCH_TIME: Duration = Duration::from_micros(200);

/// One for each thread, so that a task which the operation spawns is paid for by that thread.
static RUNTIMES: LazyLock<[Runtime; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| Builder::new_current_thread().enable_all().build().expect("a runtime"))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    One = 1,
    Two = 2,
}

impl Threads {
    pub const BOTH: [Self; 2] = [Self::One, Self::Two];
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::One => "1 thread",
            Self::Two => "2 threads",
        })
    }
}

/// Which of the threads this is: 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub usize);

/// What one thread did in one round.
#[derive(Default)]
struct Lap {
    /// Turns taken before the clock started.
    lead_in: u64,
    turns: u64,
    elapsed: Duration,
}

type Runner<'a> = Box<dyn Fn(Lane, u64, &Barrier, Duration) -> Lap + Sync + 'a>;
type Check<'a> = Box<dyn FnMut(&str, u64) + 'a>;

/// A named operation to time.
pub struct Contender<'a> {
    pub(super) name: String,
    runner: Runner<'a>,
    checks: Vec<Check<'a>>,
    next_turn: [u64; 2],
}

impl<'a> Contender<'a> {
    /// `prepare` runs untimed on each thread before each round, and returns the operation. That
    /// is given its turn, which counts up from 0 in each lane and never repeats there.
    pub fn new<Op, Output>(
        name: impl Into<String>,
        prepare: impl Fn(Lane) -> Op + Sync + 'a,
    ) -> Self
    where
        Op: AsyncFnMut(u64) -> Output,
    {
        let runner = move |lane: Lane, first_turn, start: &Barrier, length| {
            RUNTIMES[lane.0].block_on(async {
                let mut operation = prepare(lane);
                let _inherited = inherited_blocks();
                start.wait();
                // The contender before this one has filled the CPU's caches with its own data.
                let lead_in = repeat(&mut operation, first_turn, length).await.turns;
                Lap { lead_in, ..repeat(&mut operation, first_turn + lead_in, length).await }
            })
        };
        Self { name: name.into(), runner: Box::new(runner), checks: Vec::new(), next_turn: [0; 2] }
    }

    /// Calls `check` after each round, with the contender's name and the round's operations.
    #[must_use]
    pub fn checked(mut self, check: impl FnMut(&str, u64) + 'a) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Fails the run if the origin is called from now on.
    #[must_use]
    pub fn never_calling(self, origin: &Calls) -> Self {
        self.calling(origin, 0.0..=0.0)
    }

    /// Fails the run unless each operation from now on calls the origin once.
    #[must_use]
    pub fn always_calling(self, origin: &Calls) -> Self {
        self.calling(origin, 1.0..=1.0)
    }

    /// Fails the run unless, in each round, this share of the operations calls the origin.
    #[must_use]
    pub fn calling(self, origin: &Calls, share: std::ops::RangeInclusive<f64>) -> Self {
        let origin = origin.clone();
        let mut before = origin.count();
        self.checked(move |name, operations| {
            let calls = origin.count() - before;
            before += calls;
            assert!(
                share.contains(&(calls as f64 / operations as f64)),
                "{name}: {calls} origin calls in {operations} operations, not a share of {share:?}"
            );
        })
    }

    /// The time that one thread takes for one operation.
    pub(super) fn round(&mut self, round: usize, threads: Threads, length: Duration) -> Nanos {
        let start = &Barrier::new(threads as usize);
        let runner = &self.runner;
        let laps: Vec<Lap> = thread::scope(|scope| {
            let lanes = self.next_turn.into_iter().take(threads as usize).enumerate();
            let run = move |lane, turn| {
                // Left to Linux, new threads take the cores in turn, and with an even number of
                // contenders each would have the same one in every round.
                if threads == Threads::One {
                    Core::for_round(round).hold_this_thread();
                }
                runner(Lane(lane), turn, start, length)
            };
            let running: Vec<_> =
                lanes.map(|(lane, turn)| scope.spawn(move || run(lane, turn))).collect();
            running.into_iter().map(|lane| lane.join().expect("the operation panicked")).collect()
        });
        for (turn, lap) in self.next_turn.iter_mut().zip(&laps) {
            *turn += lap.lead_in + lap.turns;
        }
        let timed: u64 = laps.iter().map(|lap| lap.turns).sum();
        let untimed: u64 = laps.iter().map(|lap| lap.lead_in).sum();
        for check in &mut self.checks {
            check(&self.name, timed + untimed);
        }
        Nanos::each(laps.iter().map(|lap| lap.elapsed).sum(), timed)
    }
}

/// A new thread frees a few blocks that its parent made, and glibc hands those out again first.
/// They may share a cache line with the other thread's, so they are held out of use.
fn inherited_blocks() -> Vec<Vec<u8>> {
    const KEPT_OF_EACH_SIZE: usize = 7;
    let sizes = (24..=1032).step_by(16);
    sizes.flat_map(|size| [size; KEPT_OF_EACH_SIZE]).map(Vec::with_capacity).collect()
}

async fn repeat<Output>(
    operation: &mut impl AsyncFnMut(u64) -> Output,
    first_turn: u64,
    length: Duration,
) -> Lap {
    let start = Instant::now();
    let mut lap = Lap::default();
    let mut batch = 1;
    while lap.elapsed < length {
        let next = first_turn + lap.turns;
        for turn in next..next + batch {
            black_box(operation(turn).await);
        }
        tokio::task::yield_now().await;
        let elapsed = start.elapsed();
        let was_short = elapsed - lap.elapsed < BATCH_TIME;
        lap = Lap { turns: lap.turns + batch, elapsed, ..lap };
        if was_short {
            batch *= 2;
        }
    }
    lap
}
