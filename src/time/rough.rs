//! The kernel's time as of its last tick, which is several times quicker to read than the exact
//! time. It is enough to show that a deadline is still far off.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

/// How far the rough clock may be behind. A tick is 10 ms at most.
const SLACK: Duration = Duration::from_secs(1);

/// A span of time on the rough clock, in nanoseconds, that surely ends before a deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RoughSpan {
    start: i64,
    end: i64,
}

impl RoughSpan {
    pub(crate) fn new(start: Instant, deadline: Instant) -> Self {
        // In this order, a delay between the two only shortens the span.
        let (rough, exact) = (now(), Instant::now());
        let left = deadline.duration_since(exact).checked_sub(SLACK);
        Self {
            start: rough.saturating_sub(nanos(exact.duration_since(start))),
            end: left.map_or(i64::MIN, |left| rough.saturating_add(nanos(left))),
        }
    }

    /// The time since its start, to within a tick. `None` says that only the exact time can tell
    /// whether the deadline has passed.
    #[inline(always)]
    pub(crate) fn elapsed(&self) -> Option<Duration> {
        let now = now();
        let since_start = now.saturating_sub(self.start).max(0).unsigned_abs();
        (now < self.end).then(|| Duration::from_nanos(since_start))
    }
}

fn nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}

/// Wherever a test could pause tokio's clock, that is the one to follow.
#[inline]
fn now() -> i64 {
    #[cfg(target_os = "linux")]
    if !TOKIO_CAN_PAUSE {
        return last_tick();
    }
    static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (zero, now) = (*ZERO, Instant::now());
    // A paused clock may be behind the one that set zero.
    nanos(now.duration_since(zero)) - nanos(zero.duration_since(now))
}

#[cfg(target_os = "linux")]
#[inline]
fn last_tick() -> i64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    time.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as _)
}

/// Whether tokio was built with `test-util`. Only then does it have a `pause`, which returns
/// nothing and which the glob puts in front of ours.
#[allow(dead_code, unused_imports)]
const TOKIO_CAN_PAUSE: bool = {
    const fn returns_nothing<T>(_: fn() -> T) -> bool {
        size_of::<T>() == 0
    }
    fn pause() -> u8 {
        0
    }
    {
        use tokio::time::*;
        returns_nothing(pause)
    }
};

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const MILLISECOND: Duration = Duration::from_millis(1);

    #[tokio::test(start_paused = true)]
    async fn a_span_counts_from_its_start_and_ends_a_whole_slack_before_its_deadline() {
        let start = Instant::now();
        advance(SLACK).await;
        let span = RoughSpan::new(start, start + HOUR);
        advance(HOUR - 2 * SLACK - MILLISECOND).await;
        assert_eq!(span.elapsed(), Some(HOUR - SLACK - MILLISECOND));
        advance(MILLISECOND).await;
        assert_eq!(span.elapsed(), None);
    }

    #[test]
    fn a_near_or_past_deadline_is_left_to_the_exact_time() {
        let now = Instant::now();
        for deadline in [now - SLACK, now, now + SLACK] {
            assert_eq!(RoughSpan::new(now, deadline).elapsed(), None);
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_last_tick_is_behind_the_exact_time_by_less_than_the_slack() {
        let exact = || {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
            nanos(time.try_into().unwrap())
        };
        let (before, tick, after) = (exact(), last_tick(), exact());
        assert!(before - nanos(SLACK) < tick && tick <= after);
    }
}
