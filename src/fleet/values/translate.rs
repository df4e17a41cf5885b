//! From a holder's reply to a record, and from a record to another node's reply.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Portable,
    lease::{Bequest, Offer},
    record::{Kind, Record},
};
use crate::{
    Class, Error, Outcome,
    fleet::log::Position,
    protocol::Capture,
    shield::{Flag, Moment, TermRule},
    stack::{Call, Content, Reply},
    store::{Answer, Term},
    time::after,
};

/// For this long after a private answer, no node waits for another's load of that key.
const UNSHARED_FOR: Duration = Duration::from_secs(1);
const ROOM_FOR_HEADERS: usize = 64 * 1024;

/// What the holder of a lease knew when it began to load.
pub(super) struct Grant {
    pub(super) position: Position,
    pub(super) began: Moment,
    pub(super) settles: Option<Instant>,
}

/// What other nodes may have of a reply. With `None`, one of them loads in its turn.
pub(super) fn bequeath<P: Portable>(
    call: &Call<P>,
    reply: &Reply<P>,
    grant: &Grant,
    term_of: &TermRule<P>,
    key: &str,
) -> Option<Bequest> {
    let for_waiters = |kind, payload: &[u8]| {
        let record = Record::new(kind, grant.position, payload).encode(key)?;
        Some(Bequest { record, stored_for: Duration::ZERO })
    };
    let unshared = |stored_for| Some(Bequest { stored_for, ..for_waiters(Kind::Unshared, &[])? });
    let answer = match (reply.class, &reply.content) {
        (Class::Personal, _) => return None,
        (Class::Private, _) => return unshared(grant.began.at.elapsed() + UNSHARED_FOR),
        (_, Content::Nothing(_)) => return unshared(Duration::ZERO),
        (_, Content::Fallback(made)) => return for_waiters(Kind::Fallback, &P::encode(made)?),
        // The origin's own words are not for Redis: they may quote anything.
        (_, Content::Error(_)) => return for_waiters(Kind::Error, &[]),
        (_, Content::Answer(answer)) => answer,
    };
    let standing = call.standing(answer, Instant::now());
    if answer.stamp.is_void() || standing == crate::Standing::Unconfirmed {
        return None;
    }
    let room = call.hub().settings.max_body.saturating_add(ROOM_FOR_HEADERS);
    let Some(payload) = P::encode(&answer.payload).filter(|payload| payload.len() <= room) else {
        return unshared(Duration::ZERO);
    };
    let kind = match (reply.outcome, answer.class) {
        (Outcome::Stale, _) => Kind::Stale,
        (_, Class::Found) => Kind::Found,
        (_, Class::Absent) => Kind::Absent,
        _ => Kind::Failure,
    };

    let born = answer.born().min(grant.began.at);
    let lag_ends = answer.stamp.lag_ends().into_iter().chain(grant.settles).min();
    let own_term = reply.keepable().map(|answer| term_of(call, answer));
    let ends = own_term.iter().chain(&reply.term).map(|term| term.until).chain(lag_ends);
    let life = ends.min().map_or(Duration::ZERO, |end| end - born);
    let record = Record {
        head_start: grant.began.at - born,
        life,
        lag_ends: lag_ends.map(|end| end - born),
        load_time: answer.load_time,
        limits: answer.limits,
        tags: answer.stamp.tags().iter().map(|tag| tag.subject()).collect(),
        ..Record::new(kind, grant.position, &payload)
    };
    // A copy from further in may be older than an invalidation that came before the lease.
    let is_stored = own_term.is_some() && answer.stamp.seq() > grant.began.seq;
    let stored_for = if is_stored { life } else { Duration::ZERO };
    Some(Bequest { record: record.encode(key)?, stored_for })
}

/// What a call knew before it asked Redis. A change that this node applies later voids its flags.
pub(super) struct Lookup {
    pub(super) flag: Arc<Flag>,
    pub(super) began: Moment,
}

/// The reply that a record stands for, if it can be read.
pub(super) fn inherit<P: Portable>(
    call: &Call<P>,
    offer: &Offer,
    record: &Record<'_>,
    lookup: Lookup,
    term_of: &TermRule<P>,
) -> Option<Reply<P>> {
    let class = match record.kind {
        Kind::Found | Kind::Stale => Class::Found,
        Kind::Absent => Class::Absent,
        Kind::Failure | Kind::Fallback | Kind::Error => Class::Failure,
        Kind::Unshared => return None,
    };
    if record.kind == Kind::Error {
        let error = Error::new(crate::ErrorKind::Origin);
        return Some(Reply::new(Outcome::Coalesced, class, Content::Error(error)));
    }
    let key = &call.role.key()?.key;
    let (payload, weight) = call.shield.protocol().decode(key, class, record.payload)?;
    if record.kind == Kind::Fallback {
        return Some(Reply::new(Outcome::Fallback, class, Content::Fallback(Arc::new(payload))));
    }

    let born = offer.leased?.checked_sub(record.head_start)?;
    let began = Moment { at: born, ..lookup.began };
    let stamp = call.hub().ledger.stamp(lookup.flag, began, &record.tags);
    let seq = if offer.is_doubtful() { call.hub().trust.doubted_through() } else { began.seq };
    // The loader had seen every change that matters, and knew better when each one came.
    let lag_ends = record.lag_ends.map(|span| after(born, span));
    let stamp = stamp.restated(Moment { seq, ..began }, lag_ends);
    let capture = Capture { payload, weight, limits: record.limits, tags: Vec::new() };
    let answer = Answer::new(capture, class, stamp, record.load_time);

    let ttl = term_of(call, &answer).ttl;
    let (outcome, life) = match record.kind {
        Kind::Stale => (Outcome::Stale, record.life),
        _ if offer.is_expired() => (Outcome::Coalesced, Duration::ZERO),
        _ if offer.was_awaited => (Outcome::Coalesced, record.life.min(ttl)),
        _ => (Outcome::of_hit(class), record.life.min(ttl)),
    };
    let term = (class != Class::Failure).then(|| Term { until: after(born, life), ttl });
    Some(Reply { term, ..Reply::new(outcome, class, Content::Answer(answer)) })
}
