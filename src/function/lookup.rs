//! A function from a key to an optional value, behind the preset.

use std::{
    fmt,
    task::{Context, Poll},
};

use tower::{BoxError, Layer, Service};

use super::origin::{Load, Origin};
use crate::{
    Error, Key, Keyed, ResponseFuture, Shareable, Shield, ShieldLayer, ShieldService, Ttl,
};

type Lookup<K, V> = Keyed<K, K, Option<V>>;

impl<K: Key, V: Shareable> Lookup<K, V> {
    /// The protocol of a [`ShieldedFn`]: the request is its own key, and `None` is absence.
    pub fn lookup() -> Self {
        Self::new(K::clone).absence(None, Option::is_none)
    }
}

/// An `async fn(K) -> Result<Option<V>, E>` behind a [`ShieldLayer`]. `None` is absence.
///
/// Clones are cheap and share everything. It is also a `Service<K>`, for [warming](Shield::warm) and
/// [pinning](Shield::pin).
///
/// ```
/// use std::{io, time::Duration};
/// use tower_shield::ShieldedFn;
///
/// async fn find_user(id: u64) -> io::Result<Option<String>> {
///     Ok((id == 7).then(|| "Ada".to_owned()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let users: ShieldedFn<u64, String> = ShieldedFn::new(Duration::from_secs(300), find_user);
/// assert_eq!(users.call(7).await?.as_deref(), Some("Ada"));
/// users.shield().invalidate(7).await?;
/// # Ok(()) }
/// ```
pub struct ShieldedFn<K: Key, V: Shareable>(ShieldService<Lookup<K, V>, Origin<K, Option<V>>>);

impl<K: Key, V: Shareable> ShieldedFn<K, V> {
    /// Puts `function` behind [`ShieldLayer::new`], on a shield of its own.
    ///
    /// # Panics
    ///
    /// If the TTL is zero.
    #[track_caller]
    pub fn new<F, E>(ttl: impl Into<Ttl>, function: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::behind(ShieldLayer::new(&Shield::builder(Keyed::lookup()).build(), ttl), function)
    }

    /// Puts `function` behind a layer of your own, for a gate, a limit, budgets or Redis. The
    /// keys don't say which function they are for, so each function needs a shield of its own.
    ///
    /// ```
    /// # use std::{io, time::Duration};
    /// use tower_shield::{Keyed, KnownIds, Shield, ShieldLayer, ShieldedFn};
    /// # async fn find_user(id: u64) -> io::Result<Option<String>> { Ok(None) }
    ///
    /// let known = KnownIds::<u64>::new(1_000_000);
    /// let shield = Shield::builder(Keyed::lookup()).found_budget(256 << 20).build();
    /// let layer = ShieldLayer::new(&shield, Duration::from_secs(300))
    ///     .gate(&known, |id: &u64| Some(*id))
    ///     .rate_limit(500, Duration::from_secs(1));
    /// let users = ShieldedFn::behind(layer, find_user);
    /// ```
    pub fn behind<F, E>(
        layer: ShieldLayer<Lookup<K, V>>,
        function: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(layer.layer(Origin::new(function)))
    }

    /// The function's answer for `key`, from a copy if there is one.
    ///
    /// # Errors
    ///
    /// If the function failed, or a limit refused the call, and nothing could stand in.
    /// [`Error::downcast_ref`] gives the function's own error.
    pub async fn call(&self, key: K) -> Result<Option<V>, Error> {
        self.0.call_shared(key).await
    }

    /// The shield, for invalidation and stats.
    pub fn shield(&self) -> &Shield<Lookup<K, V>> {
        self.0.shield()
    }
}

impl<K: Key, V: Shareable> Service<K> for ShieldedFn<K, V> {
    type Response = Option<V>;
    type Error = Error;
    type Future = ResponseFuture<Load<Option<V>>, Result<Option<V>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, key: K) -> Self::Future {
        self.0.call(key)
    }
}

impl<K: Key, V: Shareable> Clone for ShieldedFn<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key, V: Shareable> fmt::Debug for ShieldedFn<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShieldedFn").finish_non_exhaustive()
    }
}
