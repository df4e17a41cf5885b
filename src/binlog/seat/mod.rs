//! Decides which node follows, and keeps its position for the next.

#[cfg(feature = "redis")]
mod shared;

use tower::BoxError;

#[cfg(feature = "redis")]
pub(super) use self::shared::Shared;
use super::{position::Border, status::Report};

pub(super) trait Seat: Send + Sync + 'static {
    /// Waits for this node's turn, and returns the saved position.
    fn take(&self, report: &Report) -> impl Future<Output = Option<Border>> + Send;

    /// Ends when the turn does.
    fn keep(&self, report: &Report) -> impl Future<Output = ()> + Send;

    fn save(&self, border: &Border) -> impl Future<Output = Result<(), BoxError>> + Send;

    fn leave(&self) -> impl Future<Output = ()> + Send;
}

/// Without Redis each node follows for itself, and its position ends with its cache.
pub(super) struct Alone;

impl Seat for Alone {
    async fn take(&self, _: &Report) -> Option<Border> {
        None
    }

    async fn keep(&self, _: &Report) {
        std::future::pending().await
    }

    async fn save(&self, _: &Border) -> Result<(), BoxError> {
        Ok(())
    }

    async fn leave(&self) {}
}
