//! A write's second invalidation, for when its response streams: the origin may commit at any time
//! until that ends.

use std::{mem, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use super::{Change, Hub, Running, Settings};

/// If it is dropped unrun, as when its runtime stops, it invalidates all the same.
#[allow(missing_debug_implementations)]
pub struct Epilogue {
    hub: Arc<Hub>,
    changes: Vec<Change>,
    _running: Running,
}

impl Epilogue {
    pub(crate) fn new(hub: &Arc<Hub>, changes: Vec<Change>, write: Running) -> Self {
        Self { hub: Arc::clone(hub), changes, _running: write }
    }

    /// Invalidates now. The future only waits for a fleet.
    pub(crate) fn run(mut self) -> BoxFuture<'static, ()> {
        self.hub.commit_write(mem::take(&mut self.changes)).map(|_| drop(self)).boxed()
    }

    /// For a caller who leaves. It may have read of the commit, so this invalidates now, and runs
    /// in the background once the rest of the write has.
    pub(crate) fn run_after<F>(self, rest: impl FnOnce(&Settings) -> F)
    where
        F: Future + Send + 'static,
    {
        self.hub.commit_unconfirmed(self.changes.clone());
        let (hub, rest) = (Arc::clone(&self.hub), rest(&self.hub.settings));
        hub.background.spawn(async move {
            drop(rest.await);
            self.run().await;
        });
    }
}

impl Drop for Epilogue {
    fn drop(&mut self) {
        self.hub.commit_unconfirmed(mem::take(&mut self.changes));
    }
}
