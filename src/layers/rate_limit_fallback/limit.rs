//! How much may reach an origin.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::bucket::{Bucket, Rate};
use crate::{Error, ErrorKind, setting::above_zero, time::after};

/// For this many periods after a known key went short, unknown keys get half of the budget.
const CONTESTED_PERIODS: u32 = 10;
/// Nothing says when a call will end, so a refusal for concurrency suggests this.
const RETRY_WHEN_BUSY: Duration = Duration::from_secs(1);
/// The longest that an origin's `Retry-After` can shut it off.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// A budget of calls to an origin: a rate, and optionally a cap on concurrency.
///
/// Clones share the budget, so several layers can draw on one, and it can be changed while they
/// run. While keys that are known to exist go short, all other requests get half of it at most.
///
/// ```
/// use std::time::Duration;
/// use tower_shield::{Limit, RateLimitFallbackLayer, Shield};
///
/// let shield = Shield::http();
/// let database = Limit::new(500, Duration::from_secs(1)).concurrency(32);
/// let users = RateLimitFallbackLayer::with_limit(&shield, &database);
/// let orders = RateLimitFallbackLayer::with_limit(&shield, &database);
///
/// database.set_rate(200, Duration::from_secs(1)); // in an incident
/// ```
#[derive(Clone)]
pub struct Limit(Arc<Mutex<State>>);

struct State {
    rate: Rate,
    /// Whether the user chose the burst. If not, it follows the rate.
    chosen_burst: Option<u32>,
    concurrency: usize,
    queue: Duration,
    honours_retry_after: bool,

    tokens: Bucket,
    unknown_tokens: Bucket,
    running: usize,
    contested_until: Instant,
    paused_until: Instant,
}

/// Whether a key has been seen to exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Familiarity {
    Known,
    Unknown,
}

/// One call's place under the cap on concurrency.
pub(super) struct Permit<'a>(&'a Limit);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

impl Limit {
    /// At most `calls` in each `period`, with a burst of as many.
    ///
    /// # Panics
    ///
    /// If either is zero. So do the other setters.
    #[track_caller]
    pub fn new(calls: u32, period: Duration) -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(State {
            rate: rate(calls, period, None),
            chosen_burst: None,
            concurrency: usize::MAX,
            queue: Duration::ZERO,
            honours_retry_after: false,
            tokens: Bucket::full(now),
            unknown_tokens: Bucket::full(now),
            running: 0,
            contested_until: now,
            paused_until: now,
        })))
    }

    /// How many calls may go at once after a quiet time.
    #[must_use]
    #[track_caller]
    pub fn burst(self, calls: u32) -> Self {
        let mut state = self.0.lock();
        state.rate.burst = above_zero("burst", calls);
        state.chosen_burst = Some(calls);
        drop(state);
        self
    }

    /// How many calls may be at the origin at a time. By default there is no cap.
    #[must_use]
    #[track_caller]
    pub fn concurrency(self, calls: usize) -> Self {
        self.set_concurrency(calls);
        self
    }

    /// For a client: a call waits up to this long for a token instead of being refused. One that
    /// would have to wait longer is refused at once.
    #[must_use]
    pub fn queue(self, up_to: Duration) -> Self {
        self.0.lock().queue = up_to;
        self
    }

    /// For a client: after a 429 or 503 with `Retry-After`, sends nothing for that long (an hour
    /// at most). A server leaves this off, since its origin's 429 is about one caller.
    #[must_use]
    pub fn honour_retry_after(self) -> Self {
        self.0.lock().honours_retry_after = true;
        self
    }

    /// Changes the rate, with effect at once.
    #[track_caller]
    pub fn set_rate(&self, calls: u32, period: Duration) {
        let mut state = self.0.lock();
        let (old, new, now) = (state.rate, rate(calls, period, state.chosen_burst), Instant::now());
        state.tokens.convert(old, new, now);
        state.unknown_tokens.convert(old.halved(), new.halved(), now);
        state.rate = new;
    }

    /// Changes the cap on concurrency. Calls that are running go on.
    #[track_caller]
    pub fn set_concurrency(&self, calls: usize) {
        self.0.lock().concurrency = above_zero("concurrency", calls);
    }

    pub(super) async fn admit(&self, key: Familiarity) -> Result<Permit<'_>, Error> {
        let mut arrived = None;
        loop {
            let wait = {
                let mut state = self.0.lock();
                let now = Instant::now();
                let patience = state.queue.saturating_sub(now - *arrived.get_or_insert(now));
                let wait = state.reserve(key, now, patience)?;
                if wait.is_zero() {
                    state.running += 1;
                    return Ok(Permit(self));
                }
                wait
            };
            sleep(wait).await;
            let mut state = self.0.lock();
            let now = Instant::now();
            // If the origin asked for a pause meanwhile, this call queues again behind it.
            if now >= state.paused_until {
                state.check_concurrency(key, now)?;
                state.running += 1;
                return Ok(Permit(self));
            }
        }
    }

    pub(super) fn hear_retry_after(&self, pause: Duration) {
        let mut state = self.0.lock();
        if state.honours_retry_after {
            state.paused_until = state.paused_until.max(Instant::now() + pause.min(LONGEST_PAUSE));
        }
    }
}

#[track_caller]
fn rate(calls: u32, period: Duration, burst: Option<u32>) -> Rate {
    let calls = above_zero("calls", calls);
    Rate { calls, period: above_zero("period", period), burst: burst.unwrap_or(calls) }
}

impl State {
    /// Takes a token, and says how long to wait before using it.
    fn reserve(
        &mut self,
        key: Familiarity,
        now: Instant,
        patience: Duration,
    ) -> Result<Duration, Error> {
        self.check_concurrency(key, now)?;
        // Tokens are spent as of the end of any pause, or the queue would go at once after it.
        let start = now.max(self.paused_until);
        let mut wait = self.tokens.wait(self.rate, start);
        let is_rationed = self.is_rationed(key, now);
        if is_rationed {
            wait = wait.max(self.unknown_tokens.wait(self.rate.halved(), start));
        }
        if key == Familiarity::Known && (!wait.is_zero() || now < self.contested_until) {
            self.contest(now);
        }
        let wait = wait.saturating_add(start - now);
        if wait > patience {
            return Err(Error::retry(ErrorKind::OverLimit, wait));
        }
        self.tokens.take(self.rate);
        if is_rationed {
            self.unknown_tokens.take(self.rate.halved());
        }
        Ok(wait)
    }

    fn check_concurrency(&mut self, key: Familiarity, now: Instant) -> Result<(), Error> {
        let share = if self.is_rationed(key, now) { 2 } else { 1 };
        if self.running < self.concurrency.div_ceil(share) {
            return Ok(());
        }
        if key == Familiarity::Known {
            self.contest(now);
        }
        Err(Error::retry(ErrorKind::OverLimit, RETRY_WHEN_BUSY))
    }

    fn is_rationed(&self, key: Familiarity, now: Instant) -> bool {
        key == Familiarity::Unknown && now < self.contested_until
    }

    fn contest(&mut self, now: Instant) {
        if now >= self.contested_until {
            // With a burst of their own to spend, unknown keys would go on taking every token.
            self.unknown_tokens = Bucket::empty(self.rate.halved(), now);
        }
        self.contested_until = after(now, self.rate.period.saturating_mul(CONTESTED_PERIODS));
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.0.lock();
        f.debug_struct("Limit")
            .field("calls", &state.rate.calls)
            .field("period", &state.rate.period)
            .field("burst", &state.rate.burst)
            .field("running", &state.running)
            .finish_non_exhaustive()
    }
}
