//! Keeps one key loaded: "never expires", done safely.

use std::time::Duration;

use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{MissedTickBehavior, interval, timeout},
};
use tower::Service;

use super::{Unfilled, fill};
use crate::{Protocol, Shield, setting::above_zero, stack::Purpose, time::FOREVER};

/// A key that is reloaded on a timer until this is dropped. Made by [`Shield::pin`].
#[derive(Debug)]
#[must_use = "the key is pinned only while this is held"]
pub struct Pinned {
    timer: AbortHandle,
    latest: watch::Receiver<Option<Result<(), Unfilled>>>,
}

impl<P: Protocol> Shield<P> {
    /// Reloads one key now and every `period`, through `service`, which has this shield's layers
    /// on it with no `Buffer` before them.
    ///
    /// The answer is kept in [a budget of its own](crate::ShieldBuilder::pinned_budget), so no
    /// other traffic evicts it. It is still invalidated like any other, and still ends with its
    /// TTL if the reloads fail, so choose a period under the shortest TTL. As for
    /// [warming](Self::warm), the request must have the same key as real callers' requests.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use axum::{Router, body::Body, http::Request, routing::get};
    /// # use tower_shield::{Shield, ShieldLayer};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
    /// # let shield = Shield::http();
    /// let public = ShieldLayer::new(&shield.public(&[], &[]), Duration::from_secs(60));
    /// let app: Router = Router::new().route("/sale", get("...")).layer(public);
    ///
    /// let sale = shield.pin(app.clone(), Duration::from_secs(5), || {
    ///     Request::get("/sale").header("host", "shop.example").body(Body::empty()).unwrap()
    /// });
    /// sale.latest().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `period` is zero, or outside a tokio runtime.
    #[track_caller]
    pub fn pin<S, Req>(
        &self,
        service: S,
        period: Duration,
        request: impl Fn() -> Req + Send + 'static,
    ) -> Pinned
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send> + Clone + Send + 'static,
    {
        let mut ticks = interval(above_zero("period", period).min(FOREVER));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (results, latest) = watch::channel(None);
        let shield = self.clone();
        let timer = tokio::spawn(async move {
            loop {
                ticks.tick().await;
                // In a task of its own, so that a panic in the origin ends one reload only.
                let reload = tokio::spawn(reload(shield.clone(), service.clone(), request()));
                let result = reload.await.unwrap_or(Err(Unfilled::Failure));
                if let Err(why) = result {
                    tracing::warn!(%why, "a pinned key was not reloaded");
                }
                results.send_replace(Some(result));
            }
        });
        Pinned { timer: timer.abort_handle(), latest }
    }
}

async fn reload<P: Protocol, S: Service<Req>, Req>(
    shield: Shield<P>,
    service: S,
    request: Req,
) -> Result<(), Unfilled> {
    let purpose = Purpose::Pin { newer_than: shield.hub().ledger.now() };
    let load = fill(&shield, purpose, service, request);
    let filled = timeout(shield.hub().settings.stuck_after, load).await;
    filled.unwrap_or(Err(Unfilled::Failure)).map(drop)
}

impl Pinned {
    /// How the latest reload went. Before the first has ended, this waits for it.
    ///
    /// # Errors
    ///
    /// If it left no fresh answer behind.
    pub async fn latest(&self) -> Result<(), Unfilled> {
        let mut latest = self.latest.clone();
        let result = latest.wait_for(Option::is_some).await;
        result.ok().and_then(|result| *result).unwrap_or(Err(Unfilled::Failure))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.timer.abort();
    }
}
