//! Contenders take short rounds in turn, so that the machine's moods fall on all alike.

use std::{env, fmt, ops::Sub, str::FromStr, time::Duration};

use super::{Contender, Threads};

const ROUNDS: usize = 41;
const ROUND_MS: u64 = 15;

/// A time for one operation.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Nanos(pub f64);

impl Nanos {
    pub fn each(total: Duration, operations: u64) -> Self {
        Self(total.as_nanos() as f64 / operations as f64)
    }

    /// The mean of the middle half. A shared machine flips between two speeds, and a median would
    /// land on one or the other.
    pub fn typical(samples: impl IntoIterator<Item = Self>) -> Self {
        let mut samples: Vec<_> = samples.into_iter().collect();
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        let middle = &samples[samples.len() / 4..samples.len() - samples.len() / 4];
        Self(middle.iter().map(|sample| sample.0).sum::<f64>() / middle.len() as f64)
    }

    /// This time as a multiple of `ours`, for a table.
    pub fn times(self, ours: Self) -> String {
        format!("{:.2}x", self.0 / ours.0)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self::each(duration, 1)
    }
}

impl Sub for Nanos {
    type Output = Self;

    fn sub(self, floor: Self) -> Self {
        Self(self.0 - floor.0)
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ns if ns < 1e4 => write!(f, "{ns:.0} ns"),
            ns if ns < 1e6 => write!(f, "{:.1} µs", ns / 1e3),
            ns => write!(f, "{:.1} ms", ns / 1e6),
        }
    }
}

/// Each contender's typical time, in the order of entry.
#[derive(Clone, Debug)]
pub struct Timings(pub Vec<(String, Nanos)>);

impl Timings {
    pub fn of(&self, name: &str) -> Option<Nanos> {
        self.0.iter().find(|(entered, _)| entered == name).map(|&(_, time)| time)
    }

    /// One contender's time as a multiple of another's.
    pub fn ratio(&self, name: &str, to: &str) -> Option<f64> {
        Some(self.of(name)?.0 / self.of(to)?.0)
    }

    /// The others' times, less that of `floor`. Unchanged if `ONLY` left the floor out.
    #[must_use]
    pub fn above(&self, floor: &str) -> Self {
        let base = self.of(floor).unwrap_or(Nanos(0.0));
        let others = self.0.iter().filter(|(name, _)| name != floor);
        Self(others.map(|(name, time)| (name.clone(), *time - base)).collect())
    }
}

/// Contenders that are timed together. The first is the one that the others are compared with.
///
/// `ROUNDS` and `ROUND_MS` in the environment change the defaults. `ONLY=text` leaves out the
/// contenders whose names lack that text, for a profile of the one that remains.
#[derive(Default)]
pub struct Race<'a> {
    contenders: Vec<Contender<'a>>,
}

impl<'a> Race<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `ONLY` lets this name in: set-up can be skipped if not.
    pub fn admits(name: &str) -> bool {
        env::var("ONLY").map_or(true, |text| name.contains(&text))
    }

    pub fn enter(&mut self, contender: Contender<'a>) {
        if Self::admits(&contender.name) {
            self.contenders.push(contender);
        }
    }

    /// Runs on one thread, and then on two.
    pub fn run_both(&mut self) -> [(Threads, Timings); 2] {
        Threads::BOTH.map(|threads| (threads, self.run(threads)))
    }

    /// Runs one round to warm up, and then those that count.
    pub fn run(&mut self, threads: Threads) -> Timings {
        let length = Duration::from_millis(setting("ROUND_MS", ROUND_MS));
        let mut round = |number: usize| -> Vec<Nanos> {
            // The first to run finds its core just woken, so each takes that place on each core.
            let first = (number / 2).checked_rem(self.contenders.len()).unwrap_or_default();
            let (later, sooner) = self.contenders.split_at_mut(first);
            let in_turn = sooner.iter_mut().chain(later);
            let mut times: Vec<_> = in_turn.map(|it| it.round(number, threads, length)).collect();
            times.rotate_right(first);
            times
        };
        round(0);
        let rounds: Vec<_> = (0..setting("ROUNDS", ROUNDS)).map(round).collect();
        let typical = |(place, contender): (usize, &Contender)| {
            (contender.name.clone(), Nanos::typical(rounds.iter().map(|round| round[place])))
        };
        Timings(self.contenders.iter().enumerate().map(typical).collect())
    }
}

/// A whole number from the environment.
pub fn setting<T: FromStr + PartialOrd + Default>(name: &str, default: T) -> T {
    let Ok(text) = env::var(name) else { return default };
    let value = text.parse().ok().filter(|value| *value > T::default());
    value.unwrap_or_else(|| panic!("{name} must be a whole number above zero, not {text:?}"))
}
