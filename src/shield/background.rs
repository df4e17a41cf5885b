//! Work that outlives the request that caused it.

use futures_util::FutureExt;
use tokio::{runtime::Handle, sync::watch};
use tracing::Instrument;

use super::Shield;
use crate::protocol::Protocol;

/// Each task holds a receiver, so a channel is closed exactly when none is running.
#[derive(Default)]
pub(crate) struct Background {
    all: watch::Sender<()>,
    writes: watch::Sender<()>,
}

impl Background {
    /// Runs `work` in the current span. With no runtime left to run it on, it is dropped.
    pub(crate) fn spawn(&self, work: impl Future + Send + 'static) {
        let running = self.all.subscribe();
        let task = async move {
            work.await;
            drop(running);
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(task.in_current_span());
        }
    }

    /// [Spawns](Self::spawn) a write whose caller has left.
    pub(crate) fn spawn_write(&self, write: impl Future + Send + 'static) {
        let running = self.writes.subscribe();
        self.spawn(write.map(|_| drop(running)));
    }

    #[cfg(feature = "redis")]
    pub(crate) async fn writes_ended(&self) {
        self.writes.closed().await;
    }
}

impl<P: Protocol> Shield<P> {
    /// Waits until no refresh, abandoned load or abandoned write is running. Made for tests.
    pub async fn idle(&self) {
        self.hub().background.all.closed().await;
    }
}
