//! Work that outlives the request that caused it.

use tokio::{runtime::Handle, sync::watch};
use tracing::Instrument;

use super::Shield;
use crate::protocol::Protocol;

/// Each task holds a receiver, so the channel is closed exactly when none is running.
#[derive(Default)]
pub(crate) struct Background(watch::Sender<()>);

impl Background {
    /// Runs `work` in the current span. With no runtime left to run it on, it is dropped.
    pub(crate) fn spawn(&self, work: impl Future + Send + 'static) {
        let running = self.0.subscribe();
        let task = async move {
            work.await;
            drop(running);
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(task.in_current_span());
        }
    }
}

impl<P: Protocol> Shield<P> {
    /// Waits until no refresh, abandoned load or abandoned write is running. Made for tests.
    pub async fn idle(&self) {
        self.hub().background.0.closed().await;
    }
}
