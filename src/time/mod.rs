//! Arithmetic on instants that can't overflow, small forms of them, and a quick clock for hits.

mod packed;
mod rough;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::{
    packed::{PackedDuration, PackedInstant},
    rough::RoughSpan,
};

/// Longer than any process runs, and short enough to add to any instant.
pub(crate) const FOREVER: Duration = Duration::from_hours(30 * 365 * 24);

/// `start + span`, for spans up to [`Duration::MAX`].
pub(crate) fn after(start: Instant, span: Duration) -> Instant {
    start + span.min(FOREVER)
}

/// `span` times a fraction between 0 and 1, never more than `span`.
pub(crate) fn share(span: Duration, fraction: f64) -> Duration {
    span.min(FOREVER).mul_f64(fraction).min(span)
}
