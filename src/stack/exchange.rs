//! One request to the inner service, and what the protocol makes of the result.
//!
//! Each role has a future of its own, so that a call allocates and moves only what it needs.
#![expect(clippy::manual_async_fn, reason = "an `async fn` would hold the request twice")]

use std::{
    future::poll_fn,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    thread,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;
use tower::Service;

use super::{
    Call, Duty, InnerService, Role,
    relay::{Relay, Report},
    trip::Trip,
    write::OpenWrite,
};
use crate::{
    Class, Error, ErrorKind, Outcome, Shield,
    protocol::{Accepts, Output, Protocol, Returns, Verdict},
};

type OutputOf<P, S, Req> = Output<P, <S as Service<Req>>::Response, <S as Service<Req>>::Error>;

/// The stages get the verdict. The result itself, whose type they don't know, goes to `own`.
pub(super) fn exchange<P, S, Req>(
    call: &Call<P>,
    inner: S,
    held: P::Held,
    own: oneshot::Sender<thread::Result<OutputOf<P, S, Req>>>,
) -> BoxFuture<'static, Verdict<P>>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    let (shield, asked) = (call.shield.clone(), || Arc::clone(&call.asked));
    let lost = || Verdict::failure(Error::new(ErrorKind::Lost));
    let failed = || Verdict::unshared(Class::Failure);
    match call.role {
        Role::Fill(_) => hand_over(share(shield, asked(), inner, held), own, lost),
        // Its answer is its own, but should be what a shared load would have brought.
        Role::Peek(_) => hand_over(pass(shield, inner, held, P::release_to_share), own, failed),
        Role::Bypass(_) => hand_over(pass(shield, inner, held, as_it_came), own, failed),
        Role::Write => {
            hand_over(write(shield, asked(), Arc::clone(&call.trip), inner, held), own, failed)
        }
    }
}

fn as_it_came<P: Accepts<Req>, Req>(_: &P, held: P::Held) -> Req {
    P::release(held)
}

/// A panic goes the way of an error, so that a stale copy can stand in for it too.
fn hand_over<P: Protocol, T: Send + 'static>(
    exchange: impl Future<Output = (T, Verdict<P>)> + Send + 'static,
    own: oneshot::Sender<thread::Result<T>>,
    on_panic: fn() -> Verdict<P>,
) -> BoxFuture<'static, Verdict<P>> {
    Box::pin(AssertUnwindSafe(exchange).catch_unwind().map(move |ending| {
        let (result, verdict) = match ending {
            Ok((output, verdict)) => (Ok(output), verdict),
            Err(panic) => (Err(panic), on_panic()),
        };
        // The caller may have left.
        let _ = own.send(result);
        verdict
    }))
}

/// The result is captured for others.
fn share<P, S, Req>(
    shield: Shield<P>,
    asked: Arc<P::Asked>,
    mut inner: S,
    held: P::Held,
) -> impl Future<Output = (OutputOf<P, S, Req>, Verdict<P>)>
where
    S: Service<Req>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    async move {
        let result = match poll_fn(|cx| inner.poll_ready(cx)).await {
            Ok(()) => inner.call(shield.protocol().release_to_share(held)).await,
            Err(error) => Err(error),
        };
        if heard(&shield, |report| report.adjacent) {
            return judged(&shield, P::pass(result));
        }
        shield.protocol().capture(&asked, result, shield.hub().settings.max_body).await
    }
}

/// The result is for this caller alone.
fn pass<P, S, Req>(
    shield: Shield<P>,
    mut inner: S,
    held: P::Held,
    release: fn(&P, P::Held) -> Req,
) -> impl Future<Output = (OutputOf<P, S, Req>, Verdict<P>)>
where
    S: Service<Req>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    async move {
        let result = match poll_fn(|cx| inner.poll_ready(cx)).await {
            Ok(()) => inner.call(release(shield.protocol(), held)).await,
            Err(error) => Err(error),
        };
        judged(&shield, P::pass(result))
    }
}

/// What the request changes is invalidated, if it gets as far as the origin.
fn write<P, S, Req>(
    shield: Shield<P>,
    asked: Arc<P::Asked>,
    trip: Arc<Trip>,
    mut inner: S,
    held: P::Held,
) -> impl Future<Output = (OutputOf<P, S, Req>, Verdict<P>)>
where
    S: Service<Req>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    async move {
        if let Err(error) = poll_fn(|cx| inner.poll_ready(cx)).await {
            return judged(&shield, P::pass(Err(error)));
        }
        trip.take_on(Duty::ToTheEnd);
        let write = OpenWrite::<P, S::Response, S::Error>::new(&shield, &asked);
        let is_dealt_with =
            || heard(&shield, |report| report.adjacent || report.reply.outcome == Outcome::Refused);
        let writing = async {
            let result = inner.call(P::release(held)).await;
            if is_dealt_with() {
                return P::pass(result);
            }
            shield.protocol().await_write(result, shield.hub().settings.max_body).await
        };
        // A panic waits for the fleet too: a layer further out may make a response of it.
        let mut ending = AssertUnwindSafe(writing).catch_unwind().await;
        if is_dealt_with() {
            write.dismiss();
        } else {
            let confirmation = write.finish(ending.as_mut().ok().and_then(|it| it.as_mut().ok()));
            trip.report_write(confirmation.await);
        }
        judged(&shield, ending.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }
}

fn judged<P: Returns<Res, Err>, Res, Err>(
    shield: &Shield<P>,
    output: Output<P, Res, Err>,
) -> (Output<P, Res, Err>, Verdict<P>) {
    let verdict = shield.protocol().judge(&output);
    (output, verdict)
}

fn heard<P: Protocol>(shield: &Shield<P>, test: impl FnOnce(&Report<P>) -> bool) -> bool {
    Relay::nearest(shield).is_some_and(|relay| relay.report_is(test))
}
