//! The Tower service that every layer makes.

use std::{
    fmt, mem,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use tower::Service;

use super::{ResponseFuture, Screening, Stack, front::Glance, journey, relay::Witness};
use crate::{
    Bypass, Outcome,
    protocol::{Accepts, Arrival, Intent, Note, Output, Protocol, Returns},
};

/// A service that a layer can wrap.
#[diagnostic::on_unimplemented(
    message = "a shield's layer can't wrap `{Self}`, because each miss needs a clone of it",
    note = "the inner service must be `Clone + Send + 'static`: derive `Clone`, or put `tower::buffer::BufferLayer` between the shield and it"
)]
pub trait InnerService: Clone + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<S: Clone + Send + 'static> InnerService for S {}

/// The service `S` behind one of this crate's layers.
///
/// It is always ready. A hit needs nothing of `S`; a miss readies a clone of it and calls that.
pub struct ShieldService<P: Protocol, S> {
    pub(super) stack: Arc<Stack<P>>,
    pub(super) inner: S,
}

type Answering<P, S, Req> = Output<P, <S as Service<Req>>::Response, <S as Service<Req>>::Error>;

impl<P: Protocol, S: InnerService> ShieldService<P, S> {
    pub(crate) fn new(stack: &Arc<Stack<P>>, inner: S) -> Self {
        Self { stack: Arc::clone(stack), inner }
    }

    pub(crate) fn shield(&self) -> &crate::Shield<P> {
        &self.stack.shield
    }

    /// Takes the inner service, with any place that it holds in a queue, and leaves a clone.
    fn take(&mut self) -> Self {
        let clone = self.clone();
        mem::replace(self, clone)
    }

    #[inline]
    fn dispatch<Req>(&mut self, held: P::Held) -> ResponseFuture<S::Future, Answering<P, S, Req>>
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send, Response: Send, Error: Send>,
        P: Accepts<Req> + Returns<S::Response, S::Error>,
    {
        let (intent, glance) = self.stack.glance(P::head(&held));
        match glance {
            Glance::Answered(output, witness) => ResponseFuture::answered(output, Some(witness)),
            Glance::Pass(bypass) => self.pass(held, intent, bypass),
            Glance::Serve(screening) => self.serve(held, intent, screening),
        }
    }

    /// For callers that share one service. A hit clones nothing, so it writes no shared count.
    #[inline]
    pub(crate) fn call_shared<Req>(
        &self,
        held: P::Held,
    ) -> ResponseFuture<S::Future, Answering<P, S, Req>>
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send, Response: Send, Error: Send>,
        P: Accepts<Req> + Returns<S::Response, S::Error>,
    {
        match self.stack.glance(P::head(&held)) {
            (_, Glance::Answered(output, witness)) => {
                ResponseFuture::answered(output, Some(witness))
            }
            (intent, Glance::Pass(bypass)) => self.clone().pass(held, intent, bypass),
            (intent, Glance::Serve(screening)) => self.clone().serve(held, intent, screening),
        }
    }

    /// Calls the inner service on the spot, if it is ready.
    #[inline]
    fn pass<Req>(
        &mut self,
        held: P::Held,
        intent: Intent,
        bypass: Option<Bypass>,
    ) -> ResponseFuture<S::Future, Answering<P, S, Req>>
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send, Response: Send, Error: Send>,
        P: Accepts<Req> + Returns<S::Response, S::Error>,
    {
        let Poll::Ready(ready) = self.inner.poll_ready(&mut Context::from_waker(Waker::noop()))
        else {
            return self.serve(held, intent, Screening::Pass);
        };
        let witness =
            bypass.map(|why| Witness::counted(self.stack.shield.hub(), Outcome::Bypassed(why)));
        match ready {
            Ok(()) => ResponseFuture::passing(
                self.inner.call(P::release(held)),
                witness,
                finish_passing::<P, _, _>,
            ),
            Err(error) => ResponseFuture::answered(P::pass(Err(error)), None),
        }
    }

    /// Out of line, so that its large future takes no room in the frame of a hit.
    #[inline(never)]
    fn serve<Req>(
        &mut self,
        held: P::Held,
        intent: Intent,
        screening: Screening,
    ) -> ResponseFuture<S::Future, Answering<P, S, Req>>
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send, Response: Send, Error: Send>,
        P: Accepts<Req> + Returns<S::Response, S::Error>,
    {
        ResponseFuture::serving(journey::serve(self.take(), held, intent, screening))
    }
}

#[inline]
fn finish_passing<P, Res, Err>(result: Result<Res, Err>, note: Option<Note>) -> Output<P, Res, Err>
where
    P: Returns<Res, Err>,
{
    let mut output = P::pass(result);
    if let (Ok(response), Some(note)) = (&mut output, note) {
        P::annotate(response, None, note);
    }
    output
}

impl<P, S, Req> Service<Req> for ShieldService<P, S>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    type Response = P::Response;
    type Error = P::Error;
    type Future = ResponseFuture<S::Future, Result<P::Response, P::Error>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let shield = &self.stack.shield;
        match shield.protocol().hold(request, shield.hub().settings.max_key) {
            Arrival::Whole(held) => self.dispatch(held),
            Arrival::Pending(arriving) => {
                let mut this = self.clone();
                ResponseFuture::serving(async move { this.dispatch(arriving.await).await })
            }
        }
    }
}

impl<P: Protocol, S: Clone> Clone for ShieldService<P, S> {
    #[inline]
    fn clone(&self) -> Self {
        Self { stack: Arc::clone(&self.stack), inner: self.inner.clone() }
    }
}

impl<P: Protocol, S: fmt::Debug> fmt::Debug for ShieldService<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShieldService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
