//! The way of a request that wasn't answered on the spot: into a call, through the stages, and
//! back out as a response.

use std::{any::TypeId, borrow::Borrow, panic, sync::Arc, thread, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use tower::Service;

use super::{
    Call, Content, Delivery, InnerService, Persevering, Purpose, Reply, Role, Screening,
    ShieldService, Stack,
    call::Inner,
    exchange::exchange,
    relay::{Relay, Report, Sender, Witness},
    run_from,
    trip::Trip,
};
use crate::{
    Error, ErrorKind, Outcome, Served, Shield, Standing,
    protocol::{Accepts, Caller, Intent, Note, Output, Protocol, Returns},
    shield::{Digest, Moment},
};

/// What is still needed of a call once the stages have it.
struct Stub<P: Protocol> {
    asked: Arc<P::Asked>,
    resource: Digest,
    intent: Intent,
    is_keyed: bool,
    started: Moment,
    deadline: Option<Duration>,
    service: TypeId,
    write: Option<Arc<Trip>>,
}

struct Departure<'a, P: Protocol, Own> {
    stub: Stub<P>,
    stages: Persevering<'a, Reply<P>>,
    /// Where the inner service's own result will arrive.
    own: oneshot::Receiver<thread::Result<Own>>,
}

pub(super) async fn serve<P, S, Req>(
    service: ShieldService<P, S>,
    held: P::Held,
    intent: Intent,
    screening: Screening,
) -> Output<P, S::Response, S::Error>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    let ShieldService { stack, inner } = service;
    if intent == Intent::Write
        && let Some(kind) = stack.shield.protocol().objection(P::head(&held))
    {
        Witness::counted(stack.shield.hub(), Outcome::Refused).testify();
        return stack.shield.protocol().refuse(Error::new(kind), Some(Note::of(Outcome::Refused)));
    }
    let Departure { stub, stages, mut own } = depart(&stack, inner, held, intent, screening);
    let reply = match stub.deadline {
        None => stages.await,
        Some(deadline) => timeout(deadline, stages).await.unwrap_or_else(|_| {
            Reply::refusal(Outcome::Refused, Error::new(ErrorKind::DeadlineExceeded))
        }),
    };
    let note = conclude(&stack.shield, &stub, &reply);
    respond(stack.shield.protocol(), &stub, reply, own.try_recv().ok(), note)
}

/// Not async, so that the call takes no room in the future that waits for it.
fn depart<P, S, Req>(
    stack: &Arc<Stack<P>>,
    inner: S,
    held: P::Held,
    intent: Intent,
    screening: Screening,
) -> Departure<'_, P, Output<P, S::Response, S::Error>>
where
    Req: Send + 'static,
    S: InnerService + Service<Req, Future: Send, Response: Send, Error: Send>,
    P: Accepts<Req> + Returns<S::Response, S::Error>,
{
    let this_service = TypeId::of::<ShieldService<P, S>>();
    let mut call = open(stack, P::head(&held), intent, screening, this_service);
    let stub = Stub {
        asked: Arc::clone(&call.asked),
        resource: call.resource,
        intent,
        is_keyed: call.role.key().is_some(),
        started: call.started,
        deadline: P::deadline(&call.asked).filter(|_| call.fills()),
        service: this_service,
        write: (intent == Intent::Write).then(|| Arc::clone(&call.trip)),
    };

    let (sender, own) = oneshot::channel();
    let exchange = exchange(&call, inner, held, sender);
    call.inner = Some(Inner { exchange, service: TypeId::of::<S>() });

    let trip = Arc::clone(&call.trip);
    let stages = Persevering::new(run_from(Arc::clone(stack), 0, call), trip, stack.shield.hub());
    Departure { stub, stages, own }
}

fn open<P: Protocol>(
    stack: &Stack<P>,
    head: P::Head<'_>,
    intent: Intent,
    screening: Screening,
    service: TypeId,
) -> Call<P> {
    let shield = &stack.shield;
    let own_key = |key: &P::Probe| shield.core().store.hashed(key);
    let role = match intent {
        Intent::Write => Role::Write,
        _ => match stack.key(head, intent) {
            Ok(key) if intent == Intent::Peek => Role::Peek(own_key(key.borrow())),
            Ok(key) => Role::Fill(own_key(key.borrow())),
            Err(why) => Role::Bypass(why),
        },
    };
    let asked = Arc::new(shield.protocol().remember(head));
    let resource = shield.protocol().resource(&asked);
    let relay = Relay::about(shield, resource, intent == Intent::Write);
    let outer = relay.as_ref().and_then(|relay| relay.handover());
    let mut call = Call {
        shield: shield.clone(),
        asked,
        resource,
        intent,
        role,
        screening,
        started: outer.map_or_else(|| shield.hub().ledger.now(), |outer| outer.started),
        purpose: match relay.as_ref().map(|relay| &relay.sender) {
            Some(Sender::Layer(outer)) => outer.purpose,
            Some(Sender::Errand(purpose)) => *purpose,
            None => Purpose::Caller,
        },
        keeper: outer.and_then(|outer| outer.keeper_for(service)),
        trip: Trip::within(outer.map(|outer| Arc::clone(&outer.trip))),
        ticket: None,
        inner: None,
    };
    match outer {
        // A retry wants a new load, not the answer that its last attempt got.
        Some(outer) if outer.is_retried() => {
            call.ticket();
            call.discard_ticket();
        }
        Some(outer) => call.ticket.clone_from(&outer.ticket),
        None => {}
    }
    call
}

/// Reports outward. Only the outermost layer counts the request, and gets a note for its caller.
fn conclude<P: Protocol>(shield: &Shield<P>, stub: &Stub<P>, reply: &Reply<P>) -> Option<Note> {
    let standing = match reply.answer() {
        Some(answer) if reply.outcome != Outcome::Loaded => {
            shield.hub().trust.standing_for(stub.started, answer.stamp.began(), Instant::now())
        }
        _ => stub.write.as_deref().and_then(Trip::write_standing).unwrap_or(Standing::Confirmed),
    };
    let served = match reply.delivery {
        Delivery::Finished(served) => served,
        _ => Served { outcome: reply.outcome, standing },
    };
    // Looked up anew: work that has moved to the background must not report to an old caller.
    let relay = Relay::about(shield, stub.resource, stub.intent == Intent::Write);
    let outer = relay.as_ref().and_then(|relay| relay.handover());
    if let Some(relay) = &relay {
        let adjacent = outer.is_some_and(|outer| outer.is_adjacent_to(stub.service));
        let is_finer = outer.is_some_and(|outer| shield.protocol().is_finer_than(&outer.protocol));
        let replayed_from = match reply.delivery {
            Delivery::Replay => reply.answer().map(|answer| answer.born()),
            _ => reply.replayed_from,
        };
        let reply = if is_finer { reply.for_this_caller_only() } else { reply.clone() };
        relay.report(Report { reply: Reply { replayed_from, ..reply }, served, adjacent });
    }
    if outer.is_some() || matches!(reply.delivery, Delivery::Finished(_)) {
        return None;
    }
    shield.hub().counters.count(served.outcome);
    let unkept = match reply.content {
        Content::Nothing(why) => why,
        _ => None,
    };
    Some(Note { served, unkept })
}

fn respond<P: Returns<Res, Err>, Res, Err>(
    protocol: &P,
    stub: &Stub<P>,
    reply: Reply<P>,
    own: Option<thread::Result<Output<P, Res, Err>>>,
    note: Option<Note>,
) -> Output<P, Res, Err> {
    if let Some(own) = own.filter(|_| reply.delivery != Delivery::Replay) {
        let mut output = own.unwrap_or_else(|panic| panic::resume_unwind(panic));
        if let (Ok(response), Some(note)) = (&mut output, note) {
            if let Some(born) = reply.replayed_from {
                P::add_age(response, born.elapsed());
            }
            P::annotate(response, stub.is_keyed.then_some(&stub.asked), note);
        }
        return output;
    }
    let caller = Caller::Remembered(&*stub.asked);
    match reply.content {
        Content::Answer(answer) => {
            Ok(P::replay(&answer.payload, caller, answer.born().elapsed(), note))
        }
        Content::Fallback(answer) => Ok(P::replay(&answer, caller, Duration::ZERO, note)),
        Content::Error(error) if reply.outcome == Outcome::Gated => {
            protocol.turn_away(error.kind(), note)
        }
        Content::Error(error) => protocol.refuse(error, note),
        Content::Nothing(_) => protocol.refuse(Error::new(ErrorKind::Lost), note),
    }
}
