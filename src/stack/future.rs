//! The future of a shielded service.

use std::{
    cell::Cell,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::relay::Witness;

pin_project! {
    /// The future of a [`ShieldService`](super::ShieldService), whose inner future is `F`.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct ResponseFuture<F: Future, T> {
        #[pin]
        state: State<F, T>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F: Future, T> {
        // A `Cell` keeps the `Option`'s tag out of the answer, which then moves in one piece.
        Answered { output: Option<Cell<T>>, witness: Option<Witness> },
        Passing { #[pin] inner: F, witness: Option<Witness>, poll: PollPassing<F, T> },
        Serving { stages: BoxFuture<'static, T> },
    }
}

/// Polls the inner future and finishes its result, which takes a protocol that isn't named here.
/// If `impl Future` had the protocol's bounds, the compiler couldn't show that a `join!` is `Send`.
type PollPassing<F, T> = fn(Pin<&mut F>, &mut Context<'_>, Option<Witness>) -> Poll<T>;

impl<F: Future, T> ResponseFuture<F, T> {
    #[inline]
    pub(super) fn answered(output: T, witness: Option<Witness>) -> Self {
        Self { state: State::Answered { output: Some(Cell::new(output)), witness } }
    }

    #[inline]
    pub(super) fn passing(inner: F, witness: Option<Witness>, poll: PollPassing<F, T>) -> Self {
        Self { state: State::Passing { inner, witness, poll } }
    }

    #[inline]
    pub(super) fn serving(stages: BoxFuture<'static, T>) -> Self {
        Self { state: State::Serving { stages } }
    }
}

impl<F: Future, T> Future for ResponseFuture<F, T> {
    type Output = T;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match self.project().state.project() {
            StateProjection::Answered { output, witness } => {
                if let Some(witness) = witness {
                    witness.testify();
                }
                output.take().map_or(Poll::Pending, |it| Poll::Ready(it.into_inner()))
            }
            StateProjection::Passing { inner, witness, poll } => poll(inner, cx, *witness),
            StateProjection::Serving { stages } => stages.as_mut().poll(cx),
        }
    }
}

impl<F: Future, T> fmt::Debug for ResponseFuture<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
