//! Work that outlives the request that caused it.

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch};
use tracing::Instrument;

use super::Shield;
use crate::protocol::Protocol;

/// Each piece of work holds one, so its channel is closed exactly when none is running.
pub(crate) type Running = watch::Receiver<()>;

#[derive(Default)]
pub(crate) struct Background {
    all: watch::Sender<()>,
    /// New writes join the last. Whoever waits for them starts another.
    writes: Mutex<Vec<watch::Sender<()>>>,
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

    /// A write counts until this is dropped, whether or not its caller still waits.
    pub(crate) fn begin_write(&self) -> Running {
        let mut writes = self.writes.lock();
        match writes.last() {
            Some(latest) => latest.subscribe(),
            None => writes.push_mut(watch::Sender::default()).subscribe(),
        }
    }

    /// Waits for the writes that have begun, and not for later ones.
    #[cfg(feature = "redis")]
    pub(crate) async fn writes_ended(&self) {
        let begun = {
            let mut writes = self.writes.lock();
            writes.retain(|group| !group.is_closed());
            let begun = writes.clone();
            writes.push(watch::Sender::default());
            begun
        };
        for group in begun {
            group.closed().await;
        }
    }
}

impl<P: Protocol> Shield<P> {
    /// Waits until no refresh, abandoned load or abandoned write is running: in a test, or
    /// before a process without Redis exits.
    pub async fn idle(&self) {
        self.hub().background.all.closed().await;
    }
}
