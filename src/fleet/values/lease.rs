//! The lease: the fleet's ticket. One call to Redis brings a value, the lease, or word to wait.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    fleet::{
        Fault,
        link::{Script, micros, script},
        log::Currency,
        mail::Address,
        names::{Place, Token},
        node::Node,
    },
    shield::Hub,
};

static FETCH: Script = script!("wake.lua", "fetch.lua");
static RELEASE: Script = script!("wake.lua", "release.lua");

/// One call's dealings with Redis about one key.
pub(super) struct Claim<'a> {
    pub(super) node: &'a Arc<Node>,
    pub(super) place: Place,
    /// Where it is woken. The mailbox also names its lease.
    pub(super) address: Address,
    pub(super) awaited: Option<Token>,
    pub(super) turned_down: Option<Token>,
}

pub(super) enum Fetched {
    Offer(Offer),
    /// The lease. What is loaded before the origin `settles` is good only until then.
    Granted {
        settles: Option<Instant>,
    },
    Taken {
        holder: Token,
        left: Duration,
    },
    /// For a call that only looks.
    Nothing,
}

/// A record that Redis knows of no invalidation for.
pub(super) struct Offer {
    pub(super) holder: Token,
    /// Whether it is the outcome of the load that this call waited for.
    pub(super) was_awaited: bool,
    /// No later than the start of its lease.
    pub(super) leased: Option<Instant>,
    pub(super) currency: Currency,
    pub(super) record: Vec<u8>,
}

impl Claim<'_> {
    /// With a `lease` of zero, it only looks.
    pub(super) async fn fetch(&self, lease: Duration) -> Result<Fetched, Fault> {
        let Place { resource, value, lease: lease_key } = &self.place;
        let outcome = self.awaited.map(|holder| self.place.outcome(holder));
        let keys: Vec<&str> =
            [resource, value, lease_key].into_iter().chain(&outcome).map(|key| &**key).collect();
        let turned_down = self.turned_down.map(|it| it.to_string()).unwrap_or_default();
        let arguments =
            (&self.node.names.mail_prefix, self.address.to_string(), micros(lease), turned_down);

        let sent = Instant::now();
        let (kind, holder, span, state, record): (String, String, u64, String, Vec<u8>) =
            self.node.link.session()?.run(&FETCH, &keys, arguments).await?;
        let holder = holder.parse().map_err(|_| Fault::Rejected("a foreign lease".to_owned()))?;
        let span = Duration::from_micros(span);
        Ok(match &*kind {
            "granted" => Fetched::Granted {
                settles: (!span.is_zero()).then(|| crate::time::after(sent, span)),
            },
            "taken" => Fetched::Taken { holder, left: span },
            "nothing" => Fetched::Nothing,
            _ => Fetched::Offer(Offer {
                holder,
                was_awaited: kind == "outcome",
                leased: sent.checked_sub(span),
                currency: match &*state {
                    "current" => Currency::Current,
                    "expired" => Currency::Expired,
                    _ => Currency::Doubtful,
                },
                record,
            }),
        })
    }
}

/// The leases that this node holds. Each belongs to an open request, which bounds the table.
#[derive(Default)]
pub(in crate::fleet) struct Leases(Mutex<HashMap<Token, Held>>);

#[derive(Clone)]
struct Held {
    place: Place,
    address: Address,
    stuck_at: Instant,
}

/// A lease. If it is dropped, one of its waiters takes over.
pub(super) struct Lease<'a> {
    node: &'a Arc<Node>,
    hub: &'a Hub,
    token: Token,
}

/// What a lease's holder leaves in Redis.
#[derive(Default)]
pub(super) struct Bequest {
    pub(super) record: Vec<u8>,
    /// From the start of the lease. Zero if the record is only for those who waited.
    pub(super) stored_for: Duration,
}

impl Held {
    /// A lease that can't be renewed or ended runs out by itself.
    async fn tell(&self, node: &Node, verb: &str, bequest: Bequest) {
        let Ok(session) = node.link.session() else { return };
        let Place { resource, value, lease } = &self.place;
        let keys = [resource, value, lease, &self.place.outcome(self.address.mailbox)];
        let (caller, length) = (self.address.to_string(), micros(node.redis.lease));
        let (record, life) = (bequest.record, micros(bequest.stored_for));
        let arguments = (&node.names.mail_prefix, caller, verb, length, record, life);
        let _ = session.run::<()>(&RELEASE, &keys.map(String::as_str), arguments).await;
    }
}

impl Leases {
    pub(in crate::fleet) async fn renew(&self, node: &Node) {
        loop {
            sleep(node.heartbeat()).await;
            let now = Instant::now();
            let held: Vec<_> =
                self.0.lock().values().filter(|held| now < held.stuck_at).cloned().collect();
            join_all(held.iter().map(|held| held.tell(node, "renew", Bequest::default()))).await;
        }
    }

    pub(in crate::fleet) async fn abandon_all(&self, node: &Node) {
        let held = std::mem::take(&mut *self.0.lock());
        join_all(held.values().map(|held| held.tell(node, "end", Bequest::default()))).await;
    }
}

impl<'a> Lease<'a> {
    /// Has a lease that was just granted renewed until `stuck_at`.
    pub(super) fn hold(claim: Claim<'a>, hub: &'a Hub, stuck_at: Instant) -> Self {
        let Claim { node, place, address, .. } = claim;
        node.leases.0.lock().insert(address.mailbox, Held { place, address, stuck_at });
        Self { node, hub, token: address.mailbox }
    }

    pub(super) async fn end(self, bequest: Bequest) {
        let held = self.node.leases.0.lock().get(&self.token).cloned();
        if let Some(held) = held {
            held.tell(self.node, "end", bequest).await;
            self.node.leases.0.lock().remove(&self.token);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let held = self.node.leases.0.lock().remove(&self.token);
        if let Some(held) = held {
            let node = Arc::clone(self.node);
            let abandon = async move { held.tell(&node, "end", Bequest::default()).await };
            self.hub.background.spawn(abandon);
        }
    }
}

impl Offer {
    pub(super) fn is_doubtful(&self) -> bool {
        self.currency == Currency::Doubtful
    }

    pub(super) fn is_expired(&self) -> bool {
        self.currency == Currency::Expired
    }
}
