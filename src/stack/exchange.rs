//! One request to the inner service, and what the protocol makes of the result.

use std::{future::poll_fn, sync::Arc};

use tokio::sync::oneshot;
use tower::Service;

use super::{
    Duty,
    relay::{Relay, Report},
    trip::Trip,
    write::OpenWrite,
};
use crate::{
    Outcome, Shield,
    protocol::{Accepts, Output, Protocol, Returns, Verdict},
};

/// What becomes of the result.
pub(super) enum Handling {
    /// It is captured for others.
    Share,
    /// It is for this caller alone, but should be what a shared load would have brought.
    Peek,
    /// It is for this caller alone.
    Pass,
    Write(Arc<Trip>),
}

/// The stages get the verdict. The result itself, whose type they don't know, goes to `own`.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold the request twice")]
pub(super) fn exchange<P, S, Req>(
    (shield, asked): (Shield<P>, Arc<P::Asked>),
    mut inner: S,
    held: P::Held,
    handling: Handling,
    own: oneshot::Sender<Output<P, S::Response, S::Error>>,
) -> impl Future<Output = Verdict<P>>
where
    S: Service<Req>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    async move {
        let (protocol, max_body) = (shield.protocol(), shield.hub().settings.max_body);
        let judged = |output| {
            let verdict = protocol.judge(&output);
            (output, verdict)
        };
        let (output, verdict) = match (poll_fn(|cx| inner.poll_ready(cx)).await, handling) {
            (Err(error), Handling::Share) => protocol.capture(&asked, Err(error), max_body).await,
            (Err(error), _) => judged(P::pass(Err(error))),
            (Ok(()), Handling::Pass) => judged(P::pass(inner.call(P::release(held)).await)),
            (Ok(()), Handling::Peek) => {
                judged(P::pass(inner.call(protocol.release_to_share(held)).await))
            }
            (Ok(()), Handling::Share) => {
                let result = inner.call(protocol.release_to_share(held)).await;
                if heard(&shield, |report| report.adjacent) {
                    judged(P::pass(result))
                } else {
                    protocol.capture(&asked, result, max_body).await
                }
            }
            (Ok(()), Handling::Write(trip)) => {
                trip.take_on(Duty::ToTheEnd);
                let write = OpenWrite::new::<S::Response, S::Error>(&shield, &asked);
                let output = P::pass(inner.call(P::release(held)).await);
                if heard(&shield, |report| {
                    report.adjacent || report.reply.outcome == Outcome::Refused
                }) {
                    write.dismiss();
                    judged(output)
                } else {
                    let output = protocol.await_write(output, max_body).await;
                    let confirmation = write.finish(output.as_ref().ok());
                    trip.report_write(confirmation.await);
                    judged(output)
                }
            }
        };
        // The caller may have left.
        let _ = own.send(output);
        verdict
    }
}

fn heard<P: Protocol>(shield: &Shield<P>, test: impl FnOnce(&Report<P>) -> bool) -> bool {
    Relay::nearest(shield).is_some_and(|relay| relay.report_is(test))
}
