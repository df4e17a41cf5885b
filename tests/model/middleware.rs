//! Other people's middleware, to stand between the layers.

use std::{future, marker::PhantomData, time::Duration};

use tokio::time::sleep;
use tower::{
    BoxError, ServiceExt,
    buffer::Buffer,
    retry::{Policy, Retry},
    timeout::Timeout,
    util::BoxCloneSyncService,
};

use crate::{
    dialect::{Boxed, Dialect},
    history::Kind,
    origin::Origin,
    script::{Manner, Middleware},
};

pub fn wrap<D: Dialect>(
    middleware: Middleware,
    place: usize,
    origin: &Origin,
    inner: Boxed<D>,
) -> Boxed<D> {
    match middleware {
        Middleware::Timeout(limit) => BoxCloneSyncService::new(Timeout::new(inner, limit)),
        Middleware::Retry => {
            BoxCloneSyncService::new(Retry::new(Once::<D> { spent: false, of: PhantomData }, inner))
        }
        Middleware::Buffer => BoxCloneSyncService::new(Buffer::new(inner, 1024)),
        Middleware::Mark => {
            BoxCloneSyncService::new(inner.map_response(move |it| D::mark(it, place)))
        }
        Middleware::Stall(span) => {
            let origin = origin.clone();
            BoxCloneSyncService::new(inner.then(move |it| stall::<D>(origin, span, it)))
        }
    }
}

async fn stall<D: Dialect>(
    origin: Origin,
    span: Duration,
    result: Result<D::Res, BoxError>,
) -> Result<D::Res, BoxError> {
    let is_read = |&load: &usize| origin.history().loads[load].ask.manner != Manner::Write;
    let Some(load) = D::read_result(&result).load.filter(is_read) else { return result };
    let from = origin.history().now();
    origin.history().loads[load].stalls.push((from, None));
    // In a task of its own, so that the end is noted even if the caller leaves.
    let timer = tokio::spawn(async move {
        sleep(span).await;
        let mut history = origin.history();
        let to = Some(history.now());
        history.loads[load].stalls.iter_mut().filter(|it| it.0 == from).for_each(|it| it.1 = to);
    });
    let _ = timer.await;
    result
}

/// Tries once more after a failure.
struct Once<D> {
    spent: bool,
    of: PhantomData<fn(D)>,
}

impl<D> Clone for Once<D> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<D: Dialect> Policy<D::Req, D::Res, BoxError> for Once<D> {
    type Future = future::Ready<()>;

    fn retry(
        &mut self,
        _: &mut D::Req,
        result: &mut Result<D::Res, BoxError>,
    ) -> Option<Self::Future> {
        let failed = matches!(D::read_result(result).kind, Kind::Error | Kind::Failure);
        (failed && !std::mem::replace(&mut self.spent, true)).then(|| future::ready(()))
    }

    fn clone_request(&mut self, request: &D::Req) -> Option<D::Req> {
        Some(request.clone())
    }
}
