//! How layers become a service.
//!
//! Each layer's logic is a [`Stage`], which knows nothing of the inner service's types. A single
//! layer is a stack of one stage, and the preset is a stack of several; both run in the same
//! [`ShieldService`]. Between two services, what a stack would pass along goes by the [`relay`].

mod call;
mod errand;
mod exchange;
mod front;
mod future;
mod journey;
mod origin;
mod relay;
mod reply;
mod service;
mod trip;
mod write;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use self::{
    call::{Call, Keeper, Purpose, Role},
    reply::{Content, Delivery, Reply},
    trip::{Duty, Luggage, Persevering},
};
pub use self::{
    future::ResponseFuture,
    service::{InnerService, ShieldService},
};
use crate::{
    Shield,
    protocol::Protocol,
    shield::{Fingerprint, LayerId},
};

/// One layer's part in serving a request.
pub(crate) trait Stage<P: Protocol>: Send + Sync + 'static {
    /// Serves a call, by itself or by way of the stages further in.
    fn serve<'a>(&'a self, call: &'a mut Call<P>, onward: Onward<'a, P>)
    -> BoxFuture<'a, Reply<P>>;

    /// What the service may do for this stage without calling [`Self::serve`].
    fn shortcut(&self) -> Shortcut;

    /// Judges the form of a read. Asked only of a stage whose shortcut is [`Shortcut::Screens`].
    fn is_malformed(&self, _head: P::Head<'_>) -> bool {
        false
    }

    /// Judges the id of a well-formed read, likewise.
    fn screen(&self, _head: P::Head<'_>) -> Screening {
        Screening::Pass
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortcut {
    /// It leaves alone what its screening passes.
    Screens,
    /// It replays this layer's fresh entries, and leaves bypassing requests alone.
    Replays(LayerId),
    /// It leaves bypassing requests alone.
    IgnoresBypasses,
    /// It must see all that reaches it.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Screening {
    Pass,
    Absent,
    Malformed,
    /// It would be refused, but goes through to check that it really is absent.
    Audit(Fingerprint),
}

pub(crate) struct Stack<P: Protocol> {
    shield: Shield<P>,
    stages: Vec<Arc<dyn Stage<P>>>,
    front: front::Front,
}

impl<P: Protocol> Stack<P> {
    /// `stages` are in order from the outside in.
    pub(crate) fn new(shield: &Shield<P>, stages: Vec<Arc<dyn Stage<P>>>) -> Arc<Self> {
        let shortcuts: Vec<_> = stages.iter().map(|stage| stage.shortcut()).collect();
        Arc::new(Self { shield: shield.clone(), stages, front: front::Front::new(&shortcuts) })
    }

    pub(crate) fn shield(&self) -> &Shield<P> {
        &self.shield
    }
}

/// The stages that a call has yet to pass, and the inner service behind them.
pub(crate) struct Onward<'a, P: Protocol> {
    stack: &'a Arc<Stack<P>>,
    next: usize,
}

impl<'a, P: Protocol> Onward<'a, P> {
    pub(crate) fn run<'b>(self, call: &'b mut Call<P>) -> BoxFuture<'b, Reply<P>>
    where
        'a: 'b,
    {
        match self.stack.stages.get(self.next) {
            Some(stage) => stage.serve(call, Onward { next: self.next + 1, ..self }),
            None => Box::pin(origin::ask(call)),
        }
    }

    /// Takes a forked call through the current stage and onward, borrowing nothing.
    pub(crate) fn rerun(self, call: Call<P>) -> BoxFuture<'static, Reply<P>> {
        run_from(Arc::clone(self.stack), self.next.saturating_sub(1), call)
    }
}

fn run_from<P: Protocol>(
    stack: Arc<Stack<P>>,
    next: usize,
    mut call: Call<P>,
) -> BoxFuture<'static, Reply<P>> {
    Box::pin(async move { Onward { stack: &stack, next }.run(&mut call).await })
}

impl<P: Protocol> Clone for Onward<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Protocol> Copy for Onward<'_, P> {}
