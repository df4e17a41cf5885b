//! A function as a service whose type can be named.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::{BoxError, Service};

pub(super) type Load<V> = BoxFuture<'static, Result<V, BoxError>>;

/// Unlike `BoxCloneSyncService`, it is cloned without an allocation, and every call clones it.
pub(super) struct Origin<K, V>(Arc<dyn Fn(K) -> Load<V> + Send + Sync>);

impl<K, V> Origin<K, V> {
    pub(super) fn new<F, E>(function: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(Arc::new(move |key| {
            let load = function(key);
            Box::pin(async move { load.await.map_err(Into::into) })
        }))
    }
}

impl<K, V> Service<K> for Origin<K, V> {
    type Response = V;
    type Error = BoxError;
    type Future = Load<V>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: K) -> Load<V> {
        self.0(key)
    }
}

impl<K, V> Clone for Origin<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
