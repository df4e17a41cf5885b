//! The future of a shielded service.

use std::{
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
        Answered { output: Parcel<T>, witness: Option<Witness> },
        Passing { #[pin] inner: F, witness: Option<Witness>, poll: PollPassing<F, T> },
        Serving { stages: BoxFuture<'static, T> },
    }
}

/// Polls the inner future and finishes its result, which takes a protocol that isn't named here.
type PollPassing<F, T> = fn(Pin<&mut F>, &mut Context<'_>, Option<Witness>) -> Poll<T>;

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
    pub(super) fn passing(inner: F, witness: Option<Witness>, poll: PollPassing<F, T>) -> Self {
        Self { state: State::Passing { inner, witness, poll } }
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
