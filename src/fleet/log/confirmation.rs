//! Sends changes to Redis, and waits until every member has applied them or lapsed.

use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::entry;
use crate::{
    fleet::{
        Fault,
        link::{Script, Session, micros, script},
        mail::Mailbox,
        names::Token,
        node::Node,
    },
    shield::{Change, Digest, Subject},
};

static DROP: Script = script!("drop.lua");
static APPEND: Script = script!("head.lua", "append.lua");

/// An entry that is in the log.
pub(super) struct Confirmation {
    acknowledgements: Mailbox,
    /// The members that have yet to apply it, with the ends of their leases.
    awaited: HashMap<Token, Instant>,
    /// Members that an earlier epoch knew of, and this one doesn't, have lapsed by then.
    strangers_lapse: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Removal {
    Expire,
    Drop,
}

impl Confirmation {
    /// Values go first: a node that has applied the entry must not find the old one in Redis.
    pub(super) async fn send(node: &Node, changes: &[Change]) -> Result<Self, Fault> {
        let session = node.link.patient_session().await?;
        remove_values(node, &session, changes).await?;

        let acknowledgements = node.mail.open();
        let seen = node.marks.read().position.number;
        let body = entry::body(acknowledgements.address, changes);
        let arguments = (seen, body, changes.contains(&Change::Clear));
        let keys = [&*node.names.head, &node.names.log];
        let (epoch_age, members): (u64, Vec<(String, u64)>) =
            session.run_on_primary(&APPEND, &keys, arguments).await?;

        let now = Instant::now();
        let lease_end = |(member, left): (String, u64)| {
            Some((member.parse().ok()?, crate::time::after(now, Duration::from_micros(left))))
        };
        Ok(Self {
            acknowledgements,
            awaited: members.into_iter().filter_map(lease_end).collect(),
            strangers_lapse: now
                + node.redis.lease.saturating_sub(Duration::from_micros(epoch_age)),
        })
    }

    pub(super) async fn wait(mut self) {
        while let Some(&last_lapse) = self.awaited.values().max()
            && let Ok(Some(member)) = timeout_at(last_lapse, self.acknowledgements.next()).await
        {
            self.awaited.remove(&member);
        }
        if Instant::now() < self.strangers_lapse {
            sleep_until(self.strangers_lapse).await;
        }
    }
}

async fn remove_values(
    node: &Node,
    session: &Session<'_>,
    changes: &[Change],
) -> Result<(), Fault> {
    let mut removals = HashMap::<Digest, (Removal, Duration)>::default();
    for change in changes {
        let (resource, removal, guarded_for) = match *change {
            Change::Expire(Subject::Resource(it)) => (it, Removal::Expire, Duration::ZERO),
            Change::Invalidate(Subject::Resource(it)) | Change::CloseGuard { resource: it, .. } => {
                (it, Removal::Drop, Duration::ZERO)
            }
            Change::OpenGuard { resource, lease, .. } => (resource, Removal::Drop, lease),
            _ => continue,
        };
        let strongest = removals.get(&resource).map_or(removal, |&(other, _)| other.max(removal));
        removals.insert(resource, (strongest, guarded_for.saturating_add(node.replica_lag)));
    }
    let remove = |(resource, (removal, unsettled))| async move {
        let verb = if removal == Removal::Drop { "drop" } else { "expire" };
        session.run::<()>(&DROP, &[&node.names.resource(resource)], (verb, micros(unsettled))).await
    };
    try_join_all(removals.into_iter().map(remove)).await.map(drop)
}
