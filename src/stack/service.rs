//! The Tower service that every layer makes.

use std::{
    borrow::BorrowMut,
    fmt,
    marker::PhantomData,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures_util::future::BoxFuture;
use tower::Service;

use super::{
    ResponseFuture, Screening, Stack,
    front::{Miss, Way},
    journey,
    relay::Witness,
};
use crate::{
    Outcome,
    protocol::{Accepts, Intent, Note, Output, Protocol, Reception, Returns},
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

type Responding<P, S, Req> = ResponseFuture<
    <S as Service<Req>>::Future,
    Output<P, <S as Service<Req>>::Response, <S as Service<Req>>::Error>,
>;

impl<P: Protocol, S: InnerService> ShieldService<P, S> {
    pub(crate) fn new(stack: &Arc<Stack<P>>, inner: S) -> Self {
        Self { stack: Arc::clone(stack), inner }
    }

    pub(crate) fn shield(&self) -> &crate::Shield<P> {
        &self.stack.shield
    }

    /// For callers that share one service. A hit clones nothing, so it writes no shared count.
    #[inline]
    pub(crate) fn call_shared<Req>(&self, held: P::Held) -> Responding<P, S, Req>
    where
        Req: Send + 'static,
        S: Service<Req, Future: Send, Response: Send, Error: Send>,
        P: Accepts<Req> + Returns<S::Response, S::Error>,
    {
        dispatch::<_, S, _, _>(&self.stack, held, || self.inner.clone())
    }
}

/// `inner` is called only if the request isn't answered on the spot.
#[inline(always)]
fn dispatch<P, S, Req, Inner>(
    stack: &Arc<Stack<P>>,
    held: P::Held,
    inner: impl FnOnce() -> Inner,
) -> Responding<P, S, Req>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
    Inner: BorrowMut<S>,
{
    let (protocol, hub) = (stack.shield.protocol(), stack.shield.hub());
    let head = P::head(&held);
    let intent = protocol.intent(head);
    let miss = match stack.probe(head, intent) {
        Ok(key) => {
            let guard = stack.shield.core().store.guard();
            if let Some(hit) = stack.hit(key, head, &guard) {
                let (witness, response) = (hit.count(hub), hit.replay(head));
                // On x86 this drains pending writes, so moving the response doesn't stall.
                drop(guard);
                return ResponseFuture::answered(Ok(response), Some(witness));
            }
            Miss::NoEntry
        }
        Err(miss) => miss,
    };
    let bypass = match stack.way(head, intent, miss) {
        Way::Refuse(kind) => {
            let witness = Witness::counted(hub, Outcome::Gated);
            let refusal = protocol.turn_away(kind, Some(Note::of(Outcome::Gated)));
            return ResponseFuture::answered(refusal, Some(witness));
        }
        Way::Serve(screening) => {
            let stages = set_out(stack, inner().borrow_mut(), held, intent, screening);
            return ResponseFuture::serving(stages);
        }
        Way::Pass(bypass) => bypass,
    };
    let mut inner = inner();
    let inner = inner.borrow_mut();
    let Poll::Ready(ready) = inner.poll_ready(&mut Context::from_waker(Waker::noop())) else {
        return ResponseFuture::serving(set_out(stack, inner, held, intent, Screening::Pass));
    };
    let witness = bypass.map(|why| Witness::counted(hub, Outcome::Bypassed(why)));
    match ready {
        Ok(()) => {
            ResponseFuture::passing(inner.call(P::release(held)), witness, poll_passing::<P, _, _>)
        }
        Err(error) => ResponseFuture::answered(P::pass(Err(error)), None),
    }
}

/// Out of line, so that its large futures take no room in the frame of a hit. It returns only the
/// box, so a hit's future can be built in place.
#[inline(never)]
fn set_out<P, S, Req>(
    stack: &Arc<Stack<P>>,
    inner: &mut S,
    held: P::Held,
    intent: Intent,
    screening: Screening,
) -> BoxFuture<'static, Output<P, S::Response, S::Error>>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    // The one that was polled may hold a place in a queue, so it goes and the clone stays.
    let clone = inner.clone();
    let service = ShieldService { stack: Arc::clone(stack), inner: mem::replace(inner, clone) };
    Box::pin(journey::serve(service, held, intent, screening))
}

fn poll_passing<P: Returns<Res, Err>, Res, Err>(
    inner: Pin<&mut impl Future<Output = Result<Res, Err>>>,
    cx: &mut Context<'_>,
    witness: Option<Witness>,
) -> Poll<Output<P, Res, Err>> {
    let mut output = P::pass(ready!(inner.poll(cx)));
    if let Some(witness) = witness {
        // A layer beyond a `Buffer` may have rules by which this request doesn't bypass.
        witness.testify();
        if let Ok(response) = &mut output {
            P::annotate(response, None, Note::of(witness.served.outcome));
        }
    }
    Poll::Ready(output)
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
        let Self { stack, inner } = self;
        let entrance = Entrance { stack, inner, request: PhantomData };
        stack.shield.protocol().hold(request, stack.shield.hub().settings.max_key, entrance)
    }
}

/// A service that is being called with a `Req`.
struct Entrance<'a, P: Protocol, S, Req> {
    stack: &'a Arc<Stack<P>>,
    inner: &'a mut S,
    request: PhantomData<Req>,
}

impl<P, S, Req> Reception<P::Held> for Entrance<'_, P, S, Req>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    type Output = Responding<P, S, Req>;

    #[inline(always)]
    fn now(self, held: P::Held) -> Self::Output {
        dispatch::<_, S, _, _>(self.stack, held, || self.inner)
    }

    fn later(self, arriving: BoxFuture<'static, P::Held>) -> Self::Output {
        let service = ShieldService::new(self.stack, self.inner.clone());
        ResponseFuture::serving(Box::pin(async move {
            let held = arriving.await;
            let responding = service.call_shared(held);
            responding.await
        }))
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
