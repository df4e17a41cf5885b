//! This process's part in the fleet: its state, and the tasks that tend it.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    runtime::Handle,
    sync::{SetOnce, mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use super::{
    link::{Dialer, Link},
    log::{Follower, Marks, Outbox, Signal},
    mail::Mail,
    names::{Names, Token},
    values::Leases,
};
use crate::{InvalidateError, Redis, shield::Hub};

/// Pushed entries that may wait for the follower. It reads any others from the log.
const SIGNALS: usize = 1024;
const RENEWALS_PER_LEASE: u32 = 4;

pub(super) struct Node {
    pub(super) id: Token,
    pub(super) redis: Redis,
    pub(super) names: Names,
    pub(super) hub: Weak<Hub>,
    pub(super) built: Instant,
    pub(super) replica_lag: Duration,
    pub(super) link: Link,
    pub(super) mail: Arc<Mail>,
    pub(super) marks: RwLock<Marks>,
    pub(super) outbox: Outbox,
    pub(super) leases: Leases,
    pub(super) tally: Tally,
    /// Sent again at each renewal of the membership.
    pub(super) phase: watch::Sender<Phase>,
    pub(super) dropped: SetOnce<()>,
    signals: mpsc::Sender<Signal>,
    /// Here until the tasks have started.
    unstarted: Mutex<Option<mpsc::Receiver<Signal>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// It is about to join, and a miss does well to wait for that.
    Starting,
    Started,
    /// It has shut down, and won't be a member again.
    Left,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) hits: Count,
    pub(super) loads: Count,
    pub(super) gaps: Count,
}

#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    pub(super) fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Node {
    pub(super) fn new(redis: Redis, hub: &Arc<Hub>) -> Arc<Self> {
        let (id, names, built) = (Token::new(), Names::new(&redis.namespace), Instant::now());
        hub.trust.set_member_until(built);
        if redis.is_strict {
            hub.trust.be_strict();
        }

        let (mail, (signals, unstarted)) = (Mail::new(id), mpsc::channel(SIGNALS));
        let mut channels = vec![names.mail(id)];
        channels.extend((!redis.is_writer_only).then(|| names.log.clone()));
        let (log, letters, entries) = (names.log.clone(), Arc::clone(&mail), signals.clone());
        let listener = move |channel: &str, message: &str| {
            if channel == log {
                let _ = entries.try_send(Signal::Pushed(message.to_owned()));
            } else {
                letters.deliver(message);
            }
        };
        let dialer = Dialer::new(&redis, names.head.clone(), channels, Arc::new(listener));

        Arc::new(Self {
            id,
            names,
            hub: Arc::downgrade(hub),
            built,
            replica_lag: hub.settings.replica_lag.unwrap_or_default(),
            link: Link::new(dialer, redis.deadline),
            mail,
            marks: RwLock::default(),
            outbox: Outbox::default(),
            leases: Leases::default(),
            tally: Tally::default(),
            phase: watch::Sender::new(if redis.is_writer_only {
                Phase::Started
            } else {
                Phase::Starting
            }),
            dropped: SetOnce::new(),
            signals,
            unstarted: Mutex::new(Some(unstarted)),
            redis,
        })
    }

    /// A shield may be built outside a runtime, so each use of the node calls this.
    pub(super) fn start(self: &Arc<Self>) {
        let Ok(runtime) = Handle::try_current() else { return };
        if let Some(signals) = self.unstarted.lock().take() {
            runtime.spawn(Arc::clone(self).run(signals));
        }
    }

    async fn run(self: Arc<Self>, signals: mpsc::Receiver<Signal>) {
        let mut tasks = JoinSet::new();
        let node = Arc::clone(&self);
        tasks.spawn(async move {
            node.link.maintain(|| drop(node.signals.try_send(Signal::Mended))).await;
        });
        let node = Arc::clone(&self);
        tasks.spawn(async move { node.outbox.run(&node).await });
        if self.redis.is_writer_only {
            drop(signals);
        } else {
            let node = Arc::clone(&self);
            tasks.spawn(async move { node.leases.renew(&node).await });
            tasks.spawn(Follower::run(Arc::clone(&self), signals));
        }
        self.dropped.wait().await;
        if let Err(error) = self.shut_down().await {
            tracing::warn!(%error, "a shield was dropped with changes that its fleet never got");
        }
    }

    pub(super) fn heartbeat(&self) -> Duration {
        self.redis.lease / RENEWALS_PER_LEASE
    }

    pub(super) fn is_member(&self) -> bool {
        self.hub.upgrade().is_some_and(|hub| !hub.trust.has_lapsed(Instant::now))
    }

    pub(super) async fn joined(&self) {
        if !self.redis.is_writer_only {
            let _ = self
                .phase
                .subscribe()
                .wait_for(|&phase| phase == Phase::Left || self.is_member())
                .await;
        }
        self.link.up().await;
    }

    /// Whether a miss should go by Redis. A lapsed node could not judge what it found there.
    pub(super) async fn shares_values(self: &Arc<Self>) -> bool {
        if *self.phase.borrow() == Phase::Starting {
            self.start();
            let _ = timeout(self.redis.deadline, self.joined()).await;
            self.phase.send_modify(|phase| *phase = Phase::Started.max(*phase));
        }
        self.is_in_step()
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.link.is_up() && self.is_member() && !self.outbox.is_held_up()
    }

    pub(super) async fn shut_down(&self) -> Result<(), InvalidateError> {
        let (leave, left) = oneshot::channel();
        if self.signals.send(Signal::Leave(leave)).await.is_ok() {
            let _ = left.await;
        }
        self.phase.send_replace(Phase::Left);
        self.leases.abandon_all(self).await;
        let _ = timeout(self.redis.lease, self.outbox.moving()).await;
        if self.outbox.len() == 0 {
            return Ok(());
        }
        self.outbox.push(self, Vec::new()).confirmed().await
    }
}
