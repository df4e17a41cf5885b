//! Fills the cache ahead of the traffic.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{Stream, StreamExt, stream};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::Service;
use tracing::Instrument;

use super::{Unfilled, fill};
use crate::{Class, Protocol, Shield, setting::above_zero, stack::Purpose};

const DEFAULT_CONCURRENCY: usize = 8;
/// How long one item keeps trying while the limit says to wait.
const PATIENCE: Duration = Duration::from_mins(1);

type OnProgress = Box<dyn FnMut(WarmProgress) + Send>;

/// Sends a request for each of many items, a few at a time. Made by [`Shield::warm`].
#[must_use = "nothing is warmed until it is run"]
pub struct Warmer<P: Protocol, S, F> {
    shield: Shield<P>,
    service: S,
    request: Arc<F>,
    concurrency: usize,
    on_progress: Option<OnProgress>,
}

/// How far warming has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmProgress {
    /// Items with a fresh answer so far.
    pub warmed: usize,
    /// Items without one so far.
    pub failed: usize,
}

/// What warming achieved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmReport<T> {
    /// How many items have a fresh answer, found or absent.
    pub warmed: usize,
    /// How many of those are absent. If all are, the requests probably match no route.
    pub absent: usize,
    /// The others, each with the reason.
    pub failed: Vec<(T, Unfilled)>,
}

impl<P: Protocol> Shield<P> {
    /// Warms the cache through `service`, which has this shield's layers on it. `request` makes
    /// the request for an item.
    ///
    /// It helps only callers whose requests have the same key. For HTTP that means the same host
    /// and the same headers, so make the route [public](Self::public), and name the host as they do:
    /// in `Host` for HTTP/1.1, and in the URI with no `Host` for HTTP/2.
    ///
    /// They are ordinary requests: when the limit refuses one, it waits its turn for up to a minute.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use axum::{Router, body::Body, http::Request, routing::get};
    /// # use tower_shield::{Shield, ShieldLayer};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # let shield = Shield::http();
    /// let public = ShieldLayer::new(&shield.public(&[], &[]), Duration::from_secs(60));
    /// let app: Router = Router::new().route("/products/{id}", get("...")).layer(public);
    ///
    /// let product = |id: &u32| {
    ///     let request = Request::get(format!("/products/{id}")).header("host", "shop.example");
    ///     request.body(Body::empty()).unwrap()
    /// };
    /// let report = shield.warm(app.clone(), product).concurrency(4).run(1..=100).await;
    /// assert_eq!((report.warmed, report.absent), (100, 0));
    /// # }
    /// ```
    pub fn warm<S, F, T, Req>(&self, service: S, request: F) -> Warmer<P, S, F>
    where
        F: Fn(&T) -> Req,
    {
        Warmer {
            shield: self.clone(),
            service,
            request: Arc::new(request),
            concurrency: DEFAULT_CONCURRENCY,
            on_progress: None,
        }
    }
}

impl<P: Protocol, S, F> Warmer<P, S, F> {
    /// How many requests go at a time. The default is 8.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn concurrency(self, requests: usize) -> Self {
        Self { concurrency: above_zero("concurrency", requests), ..self }
    }

    /// Calls `report` after each item.
    pub fn progress(self, report: impl FnMut(WarmProgress) + Send + 'static) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }

    /// Warms a list of items.
    pub async fn run<T, Req>(self, items: impl IntoIterator<Item = T>) -> WarmReport<T>
    where
        T: Send + Sync + 'static,
        Req: Send + 'static,
        F: Fn(&T) -> Req + Send + Sync + 'static,
        S: Service<Req, Future: Send> + Clone + Send + 'static,
    {
        self.run_stream(stream::iter(items)).await
    }

    /// Warms items as a stream yields them.
    pub async fn run_stream<T, Req>(mut self, items: impl Stream<Item = T>) -> WarmReport<T>
    where
        T: Send + Sync + 'static,
        Req: Send + 'static,
        F: Fn(&T) -> Req + Send + Sync + 'static,
        S: Service<Req, Future: Send> + Clone + Send + 'static,
    {
        let mut items = pin!(items);
        let (mut tasks, mut running) = (JoinSet::new(), HashMap::default());
        let mut report = WarmReport { warmed: 0, absent: 0, failed: Vec::new() };
        let mut more = true;
        loop {
            while more && tasks.len() < self.concurrency {
                match items.next().await.map(Arc::new) {
                    Some(item) => {
                        let warming = self.warm_one(Arc::clone(&item)).in_current_span();
                        running.insert(tasks.spawn(warming).id(), item);
                    }
                    None => more = false,
                }
            }
            let (task, result) = match tasks.join_next_with_id().await {
                Some(Ok(ended)) => ended,
                Some(Err(panicked)) => (panicked.id(), Err(Unfilled::Failure)),
                None => return report,
            };
            match (result, running.remove(&task).and_then(Arc::into_inner)) {
                (Ok(class), _) => {
                    report.warmed += 1;
                    report.absent += usize::from(class == Class::Absent);
                }
                (Err(why), item) => report.failed.extend(item.map(|item| (item, why))),
            }
            if let Some(on_progress) = &mut self.on_progress {
                on_progress(WarmProgress { warmed: report.warmed, failed: report.failed.len() });
            }
        }
    }

    fn warm_one<T, Req>(
        &self,
        item: Arc<T>,
    ) -> impl Future<Output = Result<Class, Unfilled>> + Send + use<P, S, F, T, Req>
    where
        T: Send + Sync,
        Req: Send,
        F: Fn(&T) -> Req + Send + Sync,
        S: Service<Req, Future: Send> + Clone + Send,
    {
        let (shield, service, request) =
            (self.shield.clone(), self.service.clone(), Arc::clone(&self.request));
        async move {
            let (began, stuck) = (Instant::now(), shield.hub().settings.stuck_after);
            loop {
                let attempt = fill(&shield, Purpose::Warming, service.clone(), request(&item));
                match timeout(stuck, attempt).await.unwrap_or(Err(Unfilled::Failure)) {
                    Err(Unfilled::Refused { retry_after: Some(wait) })
                        if began.elapsed().saturating_add(wait) <= PATIENCE =>
                    {
                        sleep(wait).await;
                    }
                    result => return result,
                }
            }
        }
    }
}

impl<P: Protocol, S, F> fmt::Debug for Warmer<P, S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warmer").field("concurrency", &self.concurrency).finish_non_exhaustive()
    }
}
