//! The circuit breaker, which gives a failing origin a rest.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    BreakerState, Error, ErrorKind,
    setting::{above_zero, require},
    shield::{BreakerGauge, Hub},
    time::after,
};

/// The window rolls on in this many steps.
const BUCKETS: usize = 10;

/// The settings of a circuit breaker.
///
/// By default it opens when half of at least 20 calls in 10 s have failed or taken over 10 s. It
/// then refuses calls, lets one probe through every 5 s, and closes when a probe succeeds. Every
/// setter panics on a value that can't work.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Breaker {
    failure_ratio: f64,
    min_calls: u32,
    window: Duration,
    open_for: Duration,
    slow_call: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failure_ratio: 0.5,
            min_calls: 20,
            window: Duration::from_secs(10),
            open_for: Duration::from_secs(5),
            slow_call: Duration::from_secs(10),
        }
    }
}

impl Breaker {
    /// The share of failed calls at which it opens: above 0, and at most 1.
    #[track_caller]
    pub fn failure_ratio(self, ratio: f64) -> Self {
        require(ratio > 0.0 && ratio <= 1.0, "failure_ratio", "be above 0 and at most 1");
        Self { failure_ratio: ratio, ..self }
    }

    /// The fewest calls in the window from which it draws a conclusion.
    #[track_caller]
    pub fn min_calls(self, calls: u32) -> Self {
        Self { min_calls: above_zero("min_calls", calls), ..self }
    }

    /// How far back it looks.
    #[track_caller]
    pub fn window(self, window: Duration) -> Self {
        Self { window: above_zero("window", window), ..self }
    }

    /// How long it stays open before each probe.
    #[track_caller]
    pub fn open_for(self, rest: Duration) -> Self {
        Self { open_for: above_zero("open_for", rest), ..self }
    }

    /// A call that takes this long counts as failed even if it succeeds, and so does one that is
    /// cancelled after half as long.
    #[track_caller]
    pub fn slow_call(self, threshold: Duration) -> Self {
        Self { slow_call: above_zero("slow_call", threshold), ..self }
    }
}

pub(super) struct Circuit {
    settings: Breaker,
    zero: Instant,
    state: Mutex<State>,
}

enum State {
    Closed(Box<[Tally; BUCKETS]>),
    Open { next_probe: Instant },
}

#[derive(Clone, Copy, Default)]
struct Tally {
    step: u128,
    calls: u32,
    failures: u32,
}

/// What a call showed of the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    Bad,
    /// It didn't get there, was cancelled early, or was the caller's own affair.
    Unknown,
}

/// A call that the breaker let through. It is counted when it is dropped.
pub(super) struct Attempt<'a> {
    circuit: &'a Circuit,
    is_probe: bool,
    sent: Option<Instant>,
    /// Unset if the call was cancelled.
    pub(super) health: Option<Health>,
}

impl Circuit {
    pub(super) fn new(settings: Breaker, hub: &Hub) -> Arc<Self> {
        let state = Mutex::new(State::Closed(Default::default()));
        let circuit = Arc::new(Self { settings, zero: Instant::now(), state });
        hub.counters.watch_breaker(Arc::downgrade(&circuit) as _);
        circuit
    }

    pub(super) fn attempt(&self) -> Result<Attempt<'_>, Error> {
        let mut state = self.state.lock();
        if let State::Open { next_probe } = &mut *state {
            let now = Instant::now();
            if now < *next_probe {
                return Err(Error::retry(ErrorKind::BreakerOpen, *next_probe - now));
            }
            // Should this probe hang, another goes then.
            *next_probe = after(now, self.settings.open_for);
        }
        let is_probe = matches!(*state, State::Open { .. });
        Ok(Attempt { circuit: self, is_probe, sent: None, health: None })
    }

    fn record(&self, is_probe: bool, health: Health, now: Instant) {
        let rest = State::Open { next_probe: after(now, self.settings.open_for) };
        let mut state = self.state.lock();
        match (&mut *state, health) {
            (State::Open { .. }, _) if !is_probe => {}
            (State::Open { next_probe }, Health::Unknown) => *next_probe = now,
            (State::Open { .. }, Health::Bad) => *state = rest,
            (State::Open { .. }, Health::Good) => {
                *state = State::Closed(Default::default());
                tracing::info!("the circuit breaker closed");
            }
            (State::Closed(_), Health::Unknown) => {}
            (State::Closed(window), _) => {
                if self.tips_over(window, health, now) {
                    *state = rest;
                    tracing::warn!("the circuit breaker opened");
                }
            }
        }
    }

    fn tips_over(&self, window: &mut [Tally; BUCKETS], health: Health, now: Instant) -> bool {
        let step = (now - self.zero).as_nanos() * BUCKETS as u128 / self.settings.window.as_nanos();
        let tally = &mut window[(step % BUCKETS as u128) as usize];
        if tally.step < step {
            *tally = Tally { step, ..Tally::default() };
        }
        tally.calls = tally.calls.saturating_add(1);
        if health == Health::Good {
            return false;
        }
        tally.failures = tally.failures.saturating_add(1);

        let recent = || window.iter().filter(|tally| tally.step + BUCKETS as u128 > step);
        let calls: f64 = recent().map(|tally| f64::from(tally.calls)).sum();
        let failures: f64 = recent().map(|tally| f64::from(tally.failures)).sum();
        calls >= self.settings.min_calls.into() && failures >= calls * self.settings.failure_ratio
    }
}

impl BreakerGauge for Circuit {
    fn state(&self) -> BreakerState {
        match *self.state.lock() {
            State::Closed(_) => BreakerState::Closed,
            State::Open { .. } => BreakerState::Open,
        }
    }
}

impl Attempt<'_> {
    /// Starts the clock: time in the limit's queue is not the origin's.
    pub(super) fn send(&mut self) {
        self.sent = Some(Instant::now());
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        // A deadline that began before this call did cancels it a little early.
        let share = if self.health.is_some() { 1 } else { 2 };
        let was_slow = |sent| now - sent >= self.circuit.settings.slow_call / share;
        let health = if self.sent.is_some_and(was_slow) {
            Health::Bad
        } else {
            self.health.unwrap_or(Health::Unknown)
        };
        self.circuit.record(self.is_probe, health, now);
    }
}
