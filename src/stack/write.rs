//! Invalidation after a write, however the write ends.

use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures_util::FutureExt;

use crate::{
    Shield, Standing,
    protocol::{Effect, Returns},
    shield::{Change, Epilogue, Running},
};

/// A write that has reached the inner service. Dropped unfinished, as when its runtime stops, it
/// invalidates all the same.
pub(super) struct OpenWrite<'a, P: Returns<Res, Err>, Res, Err> {
    shield: &'a Shield<P>,
    asked: Option<&'a P::Asked>,
    running: Running,
    inner_result: PhantomData<fn(Result<Res, Err>)>,
}

impl<'a, P: Returns<Res, Err>, Res, Err> OpenWrite<'a, P, Res, Err> {
    pub(super) fn new(shield: &'a Shield<P>, asked: &'a P::Asked) -> Self {
        let running = shield.hub().background.begin_write();
        Self { shield, asked: Some(asked), running, inner_result: PhantomData }
    }

    /// A layer further in has dealt with it.
    pub(super) fn dismiss(mut self) {
        self.asked = None;
    }

    /// Invalidates now, and again at the end of a response that is still streaming. The future
    /// waits for a fleet.
    pub(super) fn finish(
        mut self,
        response: Option<&mut P::Response>,
    ) -> impl Future<Output = Standing> + Send + use<P, Res, Err> {
        let (hub, changes) = (self.shield.hub(), self.changes(response.as_deref()));
        if let Some(response) = response.filter(|_| !changes.is_empty()) {
            P::follow_stream(response, || {
                Epilogue::new(hub, changes.clone(), self.running.clone())
            });
        }
        let running = self.running.clone();
        hub.commit_write(changes).inspect(move |_| drop(running))
    }

    fn changes(&mut self, response: Option<&P::Response>) -> Vec<Change> {
        let Some(asked) = self.asked.take() else { return Vec::new() };
        let readers: Vec<Arc<_>> =
            self.shield.core().id_readers.read().iter().filter_map(|it| it.upgrade()).collect();
        let (mut ids, mut changes) = (Vec::new(), Vec::new());
        let mut note = |effect: Effect<'_, P>| match effect {
            Effect::Invalidate(subject) => changes.push(Change::Invalidate(subject)),
            Effect::Expire(subject) => changes.push(Change::Expire(subject)),
            // A closure that was written for one route's reads sees every route's writes.
            Effect::Exists(head) => {
                ids.extend(readers.iter().filter_map(|id| unless_it_panics(|| id(head))?))
            }
        };
        // The user's aliases and mappings run here, after the commit.
        if unless_it_panics(|| self.shield.protocol().effects(asked, response, &mut note)).is_none()
        {
            tracing::error!(
                "a closure panicked over what a write changed, so all is invalidated and the gates open"
            );
            return vec![Change::ReloadGates, Change::Clear];
        }
        ids.sort_unstable_by_key(|id| id.0);
        ids.dedup();
        ids.into_iter().map(Change::Announce).chain(changes).collect()
    }
}

fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

impl<P: Returns<Res, Err>, Res, Err> Drop for OpenWrite<'_, P, Res, Err> {
    fn drop(&mut self) {
        let changes = self.changes(None);
        self.shield.hub().commit_unconfirmed(changes);
    }
}
