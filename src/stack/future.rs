//! The future of a shielded service.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_core::future::BoxFuture;
use pin_project_lite::pin_project;

use super::relay::Witness;
use crate::protocol::Note;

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
        Answered { output: Parcel<T>, witness: Option<Witness> },
        Passing { #[pin] inner: F, witness: Option<Witness>, finish: fn(F::Output, Option<Note>) -> T },
        Serving { stages: BoxFuture<'static, T> },
    }
}

/// An `Option` whose tag lies apart from its value, in a whole vector's width. Otherwise the value
/// is moved in other pieces than it was written in, and the processor stalls.
#[repr(u128)]
enum Parcel<T> {
    Empty,
    Full(T),
}

impl<F: Future, T> ResponseFuture<F, T> {
    #[inline]
    pub(super) fn answered(output: T, witness: Option<Witness>) -> Self {
        Self { state: State::Answered { output: Parcel::Full(output), witness } }
    }

    #[inline]
    pub(super) fn passing(
        inner: F,
        witness: Option<Witness>,
        finish: fn(F::Output, Option<Note>) -> T,
    ) -> Self {
        Self { state: State::Passing { inner, witness, finish } }
    }

    pub(super) fn serving(stages: impl Future<Output = T> + Send + 'static) -> Self {
        Self { state: State::Serving { stages: Box::pin(stages) } }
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
                match std::mem::replace(output, Parcel::Empty) {
                    Parcel::Full(output) => Poll::Ready(output),
                    Parcel::Empty => Poll::Pending,
                }
            }
            StateProjection::Passing { inner, witness, finish } => {
                let result = ready!(inner.poll(cx));
                // A layer beyond a `Buffer` may have rules by which this request doesn't bypass.
                if let Some(witness) = witness {
                    witness.testify();
                }
                Poll::Ready(finish(result, witness.map(|it| Note::of(it.served.outcome))))
            }
            StateProjection::Serving { stages } => stages.as_mut().poll(cx),
        }
    }
}

impl<F: Future, T> fmt::Debug for ResponseFuture<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
