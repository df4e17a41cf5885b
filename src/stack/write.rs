//! Invalidation after a write, however the write ends.

use std::sync::Arc;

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
        let readers: Vec<Arc<_>> =
            self.shield.core().id_readers.read().iter().filter_map(|it| it.upgrade()).collect();
        let mut changes = Vec::new();
        (self.effects)(self.shield.protocol(), asked, response, &mut |effect| match effect {
            Effect::Invalidate(subject) => changes.push(Change::Invalidate(subject)),
            Effect::Expire(subject) => changes.push(Change::Expire(subject)),
            Effect::Exists(head) => {
                changes.extend(readers.iter().filter_map(|id| id(head)).map(Change::Announce));
            }
        });
        changes
    }
}

impl<P: Protocol, R> Drop for OpenWrite<'_, P, R> {
    fn drop(&mut self) {
        let changes = self.changes(None);
        self.shield.hub().commit_unconfirmed(changes);
    }
}
