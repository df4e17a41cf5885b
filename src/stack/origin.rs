//! The end of a stack: asks the inner service, and makes a reply of what it returns.

use std::time::Duration;

use super::{Call, Content, Delivery, Reply, relay::Relay};
use crate::{
    Class, Error, ErrorKind, Outcome,
    protocol::{Captured, Protocol, Verdict},
    shield::{Moment, Stamp},
    store::Answer,
};

pub(super) async fn ask<P: Protocol>(call: &mut Call<P>) -> Reply<P> {
    let Some(inner) = call.inner.take() else {
        return Reply::failure(Error::new(ErrorKind::Lost));
    };
    call.ticket();
    let began = call.hub().ledger.tick();
    let relay = Relay::from_layer(call, inner.service);
    let verdict = relay.surround(inner.exchange).await;
    let took = began.at.elapsed();

    let report = relay.take_report();
    let delivery = match report.as_ref().map(|report| report.reply.delivery) {
        Some(finished @ Delivery::Finished(_)) => finished,
        _ => Delivery::Own,
    };
    let reply = match report {
        Some(report) if report.adjacent => report.reply,
        Some(report) => through_middleware(call, verdict, report.reply, began, took),
        None => {
            call.hub().counters.time_origin(took);
            first_hand(call, verdict, began, took, None)
        }
    };
    Reply { delivery, ..reply }
}

fn first_hand<P: Protocol>(
    call: &Call<P>,
    verdict: Verdict<P>,
    began: Moment,
    took: Duration,
    source: Option<&Stamp>,
) -> Reply<P> {
    let Verdict { class, captured, retry_after } = verdict;
    let content = match (captured, &call.ticket) {
        (Captured::Answer(capture), Some(ticket)) => {
            let mut stamp = call.hub().ledger.stamp(ticket.flag.clone(), began, &capture.tags);
            if let Some(source) = source {
                stamp = stamp.derived_from(source);
            }
            Content::Answer(Answer::new(capture, class, stamp, took))
        }
        (Captured::Answer(_), None) => Content::Nothing(None),
        (Captured::Error(error), _) => Content::Error(error),
        (Captured::Nothing(why), _) => Content::Nothing(why),
    };
    Reply { retry_after, ..Reply::new(call.role.at_the_origin(), class, content) }
}

/// Middleware in between may have changed the response, so this layer keeps its own capture. But
/// the answer is no newer, and no more fit to share, than the layer further in said it was.
fn through_middleware<P: Protocol>(
    call: &Call<P>,
    verdict: Verdict<P>,
    inner: Reply<P>,
    began: Moment,
    took: Duration,
) -> Reply<P> {
    let failed_here = verdict.class == Class::Failure;
    let reply = match (&inner.content, inner.class) {
        (Content::Answer(answer), Class::Found | Class::Absent) => {
            first_hand(call, verdict, began, took, Some(&answer.stamp))
        }
        (Content::Answer(_) | Content::Error(_) | Content::Fallback(_), Class::Failure) => {
            // Dressed up as an answer, it is still a failure.
            let personal = matches!(verdict.class, Class::Private | Class::Personal);
            let class = if personal { Class::Personal } else { Class::Failure };
            first_hand(call, Verdict { class, ..verdict }, began, took, None)
        }
        (Content::Nothing(why), class) => Reply::new(inner.outcome, class, Content::Nothing(*why)),
        (_, class) => Reply::new(inner.outcome, class, Content::Nothing(None)),
    };
    let outcome = if failed_here && inner.is_copy() { Outcome::Loaded } else { inner.outcome };
    let replayed_from = inner.replayed_from.filter(|_| outcome != Outcome::Loaded);
    Reply { outcome, term: inner.term, replayed_from, ..reply }
}
