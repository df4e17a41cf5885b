//! Lets a call go on when its caller leaves, if others depend on it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use crate::{Standing, shield::Hub};

/// How long a call must go on without its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    #[default]
    None,
    /// It is a load that others wait for, or that should still fill.
    Until(Instant),
    /// It is a write, which may yet commit and must invalidate after that.
    ToTheEnd,
}

/// One call's way through one service, linked to its way through the services further out.
#[derive(Default)]
pub(crate) struct Trip {
    outer: Option<Arc<Trip>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    duty: Duty,
    /// Of the invalidation that its write made, if it made one.
    write: Option<Standing>,
    luggage: SmallVec<Arc<dyn Luggage>, 1>,
}

/// What a call keeps until it has left the outermost service.
pub(crate) trait Luggage: Send + Sync {
    /// Called once, as the outermost trip ends.
    fn put_down(&self);
}

impl Drop for State {
    fn drop(&mut self) {
        self.luggage.iter().for_each(|item| item.put_down());
    }
}

impl Trip {
    pub(super) fn within(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { outer, state: Mutex::default() })
    }

    /// Binds the outer services too: they do the storing, and it is their future that is dropped.
    pub(crate) fn take_on(&self, duty: Duty) {
        for trip in self.outward() {
            let mut state = trip.state.lock();
            state.duty = state.duty.max(duty);
        }
    }

    pub(super) fn report_write(&self, standing: Standing) {
        self.outward().for_each(|trip| trip.state.lock().write = Some(standing));
    }

    pub(super) fn write_standing(&self) -> Option<Standing> {
        self.state.lock().write
    }

    fn outward(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |trip| trip.outer.as_deref())
    }

    pub(crate) fn carry(&self, item: Arc<dyn Luggage>) {
        match &self.outer {
            Some(outer) => outer.carry(item),
            None => self.state.lock().luggage.push(item),
        }
    }
}

/// A future that moves to the background when it is dropped, if its trip has a duty.
pub(crate) struct Persevering<'a, T: 'static> {
    work: Option<(BoxFuture<'static, T>, Arc<Trip>)>,
    hub: &'a Hub,
    /// Taken now, since a server drops a request's future outside its span.
    span: Span,
}

impl<'a, T> Persevering<'a, T> {
    pub(crate) fn new(work: BoxFuture<'static, T>, trip: Arc<Trip>, hub: &'a Hub) -> Self {
        Self { work: Some((work, trip)), hub, span: Span::current() }
    }
}

impl<T> Future for Persevering<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out while it runs, so that work which panics is dropped and not continued.
        let Some((mut work, trip)) = self.work.take() else { return Poll::Pending };
        let progress = work.as_mut().poll(cx);
        if progress.is_pending() {
            self.work = Some((work, trip));
        }
        progress
    }
}

impl<T> Drop for Persevering<'_, T> {
    fn drop(&mut self) {
        let Some((work, trip)) = self.work.take() else { return };
        let duty = trip.state.lock().duty;
        let _entered = self.span.enter();
        match duty {
            Duty::None => {}
            Duty::Until(end) => {
                self.hub.background.spawn(async move { drop(timeout_at(end, work).await) });
            }
            Duty::ToTheEnd => self.hub.background.spawn(async move { drop(work.await) }),
        }
    }
}
