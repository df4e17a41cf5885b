//! The kernel's time as of its last tick, which is several times quicker to read than the exact
//! time. It is enough to show that a deadline is still far off.

use std::time::Duration;

use tokio::time::Instant;

use super::{PackedDuration, PackedInstant};

/// How far the rough clock may be behind. A tick is 10 ms at most.
const SLACK: Duration = Duration::from_secs(1);

const SECOND: i64 = 1_000_000_000;
const MILLISECOND: i64 = 1_000_000;

/// A span of time on the rough clock that surely ends before a deadline, and lasts 49 days at most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RoughSpan {
    end_second: i32,
    millis: u32,
}

impl RoughSpan {
    const OVER: Self = Self { end_second: i32::MIN, millis: 0 };

    pub(crate) fn new(start: Instant, deadline: Instant) -> Self {
        // In this order, a delay between the two only shortens the span.
        let (rough, exact) = (now(), Instant::now());
        let span = || {
            let left = deadline.duration_since(exact).checked_sub(SLACK)?;
            let start = rough.checked_sub(nanos(exact.duration_since(start)))?;
            let latest = start.checked_add(i64::from(u32::MAX) * MILLISECOND)?;
            let second = rough.saturating_add(nanos(left)).min(latest).div_euclid(SECOND);
            let millis = second * (SECOND / MILLISECOND) - start.div_euclid(MILLISECOND);
            Some(Self { end_second: second.try_into().ok()?, millis: millis.try_into().ok()? })
        };
        span().unwrap_or(Self::OVER)
    }

    /// The time since its start, to within a tick. `None` says that only the exact time can tell
    /// whether the deadline has passed.
    #[inline(always)]
    pub(crate) fn elapsed(self) -> Option<Duration> {
        let (end, now) = (i64::from(self.end_second) * SECOND, now());
        let start = end - i64::from(self.millis) * MILLISECOND;
        (now < end).then(|| Duration::from_nanos(now.max(start).abs_diff(start)))
    }
}

fn nanos(span: Duration) -> i64 {
    PackedDuration::from(span).0
}

/// Wherever a test could pause tokio's clock, that is the one to follow.
#[inline]
fn now() -> i64 {
    #[cfg(target_os = "linux")]
    if !TOKIO_CAN_PAUSE {
        return last_tick();
    }
    PackedInstant::from(Instant::now()).0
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

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn a_span_counts_from_its_start_and_ends_a_whole_slack_before_its_deadline() {
        let start = Instant::now();
        advance(SLACK).await;
        let span = RoughSpan::new(start, start + HOUR);
        advance(HOUR - 3 * SLACK).await;
        assert_eq!(span.elapsed().map(|it| it.as_millis()), Some((HOUR - 2 * SLACK).as_millis()));
        advance(SLACK).await;
        assert_eq!(span.elapsed(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_span_of_years_hands_over_to_the_exact_time_after_seven_weeks() {
        const WEEK: Duration = Duration::from_hours(7 * 24);
        let span = RoughSpan::new(Instant::now(), Instant::now() + crate::time::FOREVER);
        advance(7 * WEEK).await;
        assert_eq!(span.elapsed().map(|it| it.as_secs()), Some(7 * WEEK.as_secs()));
        advance(WEEK).await;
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
