//! Invalidation after a write, however the write ends.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::{
    Shield, Standing,
    protocol::{Effect, Protocol, Returns},
    shield::Change,
};

type Effects<P, R> = fn(&P, &<P as Protocol>::Asked, Option<&R>, &mut dyn FnMut(Effect<'_, P>));

/// A write that has reached the inner service. Dropped unfinished, as when its runtime stops, it
/// invalidates all the same.
pub(super) struct OpenWrite<'a, P: Protocol, R> {
    shield: &'a Shield<P>,
    asked: Option<&'a P::Asked>,
    effects: Effects<P, R>,
}

impl<'a, P: Protocol, R> OpenWrite<'a, P, R> {
    pub(super) fn new<Res, Err>(shield: &'a Shield<P>, asked: &'a P::Asked) -> Self
    where
        P: Returns<Res, Err, Response = R>,
    {
        Self { shield, asked: Some(asked), effects: P::effects }
    }

    /// A layer further in has dealt with it.
    pub(super) fn dismiss(mut self) {
        self.asked = None;
    }

    /// Invalidates now. The future waits for a fleet, whose failure doesn't fail the write.
    pub(super) fn finish(
        mut self,
        response: Option<&R>,
    ) -> impl Future<Output = Standing> + Send + use<P, R> {
        let confirmation = self.shield.hub().commit(self.changes(response));
        async {
            let Err(error) = confirmation.await else { return Standing::Confirmed };
            tracing::warn!(%error, "a write's invalidation is unconfirmed");
            Standing::Unconfirmed
        }
    }

    fn changes(&mut self, response: Option<&R>) -> Vec<Change> {
        let Some(asked) = self.asked.take() else { return Vec::new() };
        // The user's aliases and mappings run here, after the commit.
        catch_unwind(AssertUnwindSafe(|| self.work_out(asked, response))).unwrap_or_else(|_| {
            tracing::error!("a closure panicked over what a write changed, so all is invalidated");
            vec![Change::Clear]
        })
    }

    fn work_out(&self, asked: &P::Asked, response: Option<&R>) -> Vec<Change> {
        let readers: Vec<Arc<_>> =
            self.shield.core().id_readers.read().iter().filter_map(|it| it.upgrade()).collect();
        let (mut ids, mut changes) = (Vec::new(), Vec::new());
        (self.effects)(self.shield.protocol(), asked, response, &mut |effect| match effect {
            Effect::Invalidate(subject) => changes.push(Change::Invalidate(subject)),
            Effect::Expire(subject) => changes.push(Change::Expire(subject)),
            // A closure that was written for one route's reads sees every route's writes.
            Effect::Exists(head) => ids.extend(
                readers.iter().filter_map(|id| catch_unwind(AssertUnwindSafe(|| id(head))).ok()?),
            ),
        });
        ids.sort_unstable_by_key(|id| id.0);
        ids.dedup();
        ids.into_iter().map(Change::Announce).chain(changes).collect()
    }
}

impl<P: Protocol, R> Drop for OpenWrite<'_, P, R> {
    fn drop(&mut self) {
        let changes = self.changes(None);
        self.shield.hub().commit_unconfirmed(changes);
    }
}
