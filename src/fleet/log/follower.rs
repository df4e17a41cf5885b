//! Applies the log on this node, and keeps its membership.
//!
//! The lease is timed from before its renewal was sent, and takes effect only once the entries that
//! came with the renewal are applied. So a writer may go on when the lease that it saw has run out.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::{Position, entry::Entry};
use crate::{
    fleet::{
        Fault,
        link::{Script, micros, script},
        mail::Address,
        node::{Node, Phase},
    },
    shield::{Change, Hub},
};

static FOLLOW: Script = script!("head.lua", "follow.lua");

/// A node that joins applies entries from this long before its shield was built: its gates' ids
/// may have been fetched by then. A set that was loaded earlier still is judged by its age.
const LOOK_BACK: Duration = Duration::from_mins(1);
const SIGNALS_AT_ONCE: usize = 256;

pub(in crate::fleet) enum Signal {
    /// An entry, as it was appended.
    Pushed(String),
    /// Redis is back, and pushes may have been lost.
    Mended,
    Leave(oneshot::Sender<()>),
}

pub(in crate::fleet) struct Follower {
    node: Arc<Node>,
    has_joined: bool,
    /// Writers who have yet to hear that their entries are applied.
    owed: Vec<Address>,
}

impl Follower {
    pub(in crate::fleet) async fn run(node: Arc<Node>, mut signals: mpsc::Receiver<Signal>) {
        let mut follower = Self { node, has_joined: false, owed: Vec::new() };
        let (mut due, mut heard) = (Instant::now(), Vec::new());
        loop {
            let _ = timeout_at(due, signals.recv_many(&mut heard, SIGNALS_AT_ONCE)).await;
            let mut is_behind = Instant::now() >= due;
            for signal in heard.drain(..) {
                match signal {
                    Signal::Pushed(entry) => is_behind |= !follower.take_pushed(&entry),
                    Signal::Mended => is_behind = true,
                    Signal::Leave(left) => {
                        follower.leave().await;
                        return drop(left);
                    }
                }
            }
            if is_behind {
                due = Instant::now() + follower.node.heartbeat();
                if let Ok(false) = follower.catch_up(follower.node.redis.lease).await {
                    due = Instant::now();
                }
            }
            follower.acknowledge().await;
        }
    }

    fn position(&self) -> Position {
        self.node.marks.read().position
    }

    /// False if the log must be read to make sense of it.
    fn take_pushed(&mut self, text: &str) -> bool {
        let (Some(entry), Some(hub)) = (Entry::parse(text), self.node.hub.upgrade()) else {
            return false;
        };
        let known = self.position();
        if self.has_joined && entry.position == known.next() {
            self.apply(&hub, &entry, Duration::ZERO);
            return true;
        }
        entry.position.epoch == known.epoch && entry.position.number <= known.number
    }

    /// Applies a page of entries. True if there were no more, so that the lease is renewed.
    async fn catch_up(&mut self, lease: Duration) -> Result<bool, Fault> {
        let node = Arc::clone(&self.node);
        let session = node.link.any_session().ok_or_else(|| Fault::unreachable("no connection"))?;
        let (known, sent) = (self.position(), Instant::now());
        let arguments = (known.number, known.epoch, node.id.to_string(), micros(lease));
        let keys = [&*node.names.head, &node.names.log];
        let (epoch, number, cleared, now, is_all, entries): (_, _, _, u64, bool, Vec<String>) =
            session.run_on_primary(&FOLLOW, &keys, arguments).await?;
        let entries = entries.iter().filter_map(|text| Entry::parse(text));
        let Some(hub) = node.hub.upgrade() else {
            // The shield is gone, and with it all that these entries could void.
            self.owed.extend(entries.filter_map(|entry| entry.writer));
            return Ok(true);
        };

        node.marks.write().note_clear(cleared);
        for entry in entries {
            let age = Duration::from_micros(now.saturating_sub(entry.appended));
            if entry.position != self.position().next() {
                let number = entry.position.number.saturating_sub(1);
                self.lose_track(&hub, Position { number, ..entry.position }, age);
            }
            self.apply(&hub, &entry, age);
        }
        // A whole page that can't be read would otherwise be asked for again and again.
        let head = Position { epoch, number };
        if (is_all || self.position() == known) && self.position() != head {
            self.lose_track(&hub, head, Duration::ZERO);
        }
        node.marks.write().note_clear(cleared);
        if is_all && !lease.is_zero() {
            self.renew(&hub, sent + lease);
        }
        Ok(is_all)
    }

    fn renew(&mut self, hub: &Hub, until: Instant) {
        if !self.has_joined {
            // What it loaded before this, no writer waited for.
            hub.trust.doubt_through(hub.ledger.tick().seq);
            self.has_joined = true;
        }
        if hub.trust.has_lapsed(Instant::now) {
            hub.trust.rejoin_at(hub.ledger.tick().seq);
        }
        hub.trust.set_member_until(until);
        self.node.phase.send_replace(Phase::Started);
    }

    /// Whether an entry of this age is applied, and not only noted.
    fn matters(&self, age: Duration) -> bool {
        self.has_joined || age < self.node.built.elapsed() + LOOK_BACK
    }

    /// Noted first: a value that is fetched meanwhile is then caught by the marks or by its flags.
    fn apply(&mut self, hub: &Hub, entry: &Entry, age: Duration) {
        self.node.marks.write().note(entry.position, &entry.changes);
        let matters = self.matters(age);
        for &change in &entry.changes {
            match change {
                Change::OpenGuard { resource, guard, lease } => {
                    let lease = lease.saturating_sub(age);
                    hub.apply(Change::OpenGuard { resource, guard, lease });
                }
                Change::CloseGuard { .. } => hub.apply(change),
                _ if matters => hub.apply(change),
                Change::Announce(_) | Change::ReloadGates => miss_old_ids(hub, age),
                _ => {}
            }
        }
        self.node.marks.write().applied = entry.position;
        self.owed.extend(entry.writer.filter(|_| age < self.node.redis.lease));
    }

    /// Entries up to `through` are lost. The next one that isn't was appended `age` ago.
    fn lose_track(&self, hub: &Hub, through: Position, age: Duration) {
        let opens_log = self.position() == Position::default() && through.number < through.epoch;
        self.node.marks.write().skip_to(through);
        hub.trust.doubt_through(hub.ledger.tick().seq);
        self.node.marks.write().applied = through;
        // A log that Redis has lost looks like a new fleet's. After an outage, that is likely.
        let seems_new = opens_log && age + self.node.redis.lease >= self.node.built.elapsed();
        if seems_new {
            if let Some(opened) = Instant::now().checked_sub(age) {
                hub.gates.repeat_scans_before(opened);
            }
        } else if self.matters(age) {
            hub.apply(Change::ReloadGates);
        } else {
            miss_old_ids(hub, age);
        }
        if self.has_joined {
            self.node.tally.gaps.add();
            tracing::warn!("part of the fleet's log is lost; copies are unconfirmed until renewed");
        }
    }

    async fn acknowledge(&mut self) {
        let Node { id, link, names, mail, .. } = &*self.node;
        let session = link.any_session();
        let tell = |writer: Address| {
            let (session, letter) = (session.as_ref(), format!("{} {id}", writer.mailbox));
            async move {
                if writer.node == *id {
                    mail.deliver(&letter);
                } else if let Some(session) = session {
                    // The writer will wait out the lease instead.
                    let _ = session.publish(&names.mail(writer.node), &letter).await;
                }
            }
        };
        join_all(self.owed.drain(..).map(tell)).await;
    }

    /// Lapses first, then tells Redis, then answers the writers who were counting on this node.
    async fn leave(&mut self) {
        if let Some(hub) = self.node.hub.upgrade() {
            hub.trust.set_member_until(self.node.built);
        }
        while self.has_joined && matches!(self.catch_up(Duration::ZERO).await, Ok(false)) {}
        self.acknowledge().await;
    }
}

/// Ids that were announced `age` ago won't reach the gates. Only a set that old can lack them.
fn miss_old_ids(hub: &Hub, age: Duration) {
    if let Some(safe_from) = Instant::now().checked_sub(age.saturating_sub(LOOK_BACK)) {
        hub.gates.distrust_scans_before(safe_from);
    }
}
