//! The way to Redis: every call has a deadline, and sits behind a breaker.
//!
//! One failed call opens the breaker. Probing and reconnecting are a background task's work, so no
//! request ever waits for either.

mod connection;
mod fault;
mod script;
mod sentinels;
mod topology;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{select, try_join};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, ToRedisArgs, Value, cmd};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub(crate) use self::fault::Fault;
pub(super) use self::{
    connection::{Connection, Dialer},
    script::{Script, script},
    topology::{Topology, Trusted},
};

/// The pause between two attempts to connect doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Connecting may take this many steps: finding the server, the handshake, subscribing.
const DIAL_STEPS: u32 = 4;

pub(super) struct Link {
    dialer: Arc<Dialer>,
    deadline: Duration,
    state: watch::Sender<State>,
    /// How many calls have failed, and the latest one's fault.
    faults: Mutex<(u64, Option<Fault>)>,
    /// The latest call that the server refused.
    rejection: watch::Sender<Option<Fault>>,
}

struct State {
    connection: Option<Arc<Connection>>,
    health: Health,
    /// The key of the call that opened the breaker. In a Cluster, it says which shard to probe.
    failed_key: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Up,
    /// The breaker is open, but no probe has failed yet.
    Suspect,
    Down,
}

/// Calls that all go by one connection.
pub(super) struct Session<'a> {
    link: &'a Link,
    connection: Arc<Connection>,
}

impl Link {
    pub(super) fn new(dialer: Dialer, deadline: Duration) -> Self {
        let failed_key = dialer.home_key.clone();
        let state = State { connection: None, health: Health::Suspect, failed_key };
        let (dialer, state) = (Arc::new(dialer), watch::Sender::new(state));
        Self {
            dialer,
            deadline,
            state,
            faults: Mutex::default(),
            rejection: watch::Sender::new(None),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.state.borrow().health == Health::Up
    }

    pub(super) async fn up(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.health == Health::Up).await;
    }

    pub(super) fn faults(&self) -> (u64, Option<Fault>) {
        self.faults.lock().clone()
    }

    /// Waits until the server refuses a call, such as the login.
    pub(super) async fn next_rejection(&self) -> Fault {
        let mut rejections = self.rejection.subscribe();
        loop {
            let _ = rejections.changed().await;
            if let Some(fault) = &*rejections.borrow() {
                return fault.clone();
            }
        }
    }

    /// Fails at once while the breaker is open.
    pub(super) fn session(&self) -> Result<Session<'_>, Fault> {
        self.any_session().filter(|_| self.is_up()).ok_or_else(|| {
            self.faults().1.unwrap_or_else(|| Fault::unreachable("it is not yet connected"))
        })
    }

    /// For calls that can't do without Redis: waits for the first probe after a failure, or for
    /// the first connection.
    pub(super) async fn patient_session(&self) -> Result<Session<'_>, Fault> {
        let _ = self.state.subscribe().wait_for(|state| state.health != Health::Suspect).await;
        self.session()
    }

    /// Ignores the breaker, which one dead shard of a Cluster holds open.
    pub(super) fn any_session(&self) -> Option<Session<'_>> {
        Some(Session { link: self, connection: self.state.borrow().connection.clone()? })
    }

    /// Connects, and from then on closes the breaker whenever it can. `on_mended` hears of that.
    pub(super) async fn maintain(&self, on_mended: impl Fn()) {
        loop {
            let connection = self.mend().await;
            self.state.send_modify(|state| state.health = Health::Up);
            tracing::info!("Redis is reachable");
            on_mended();

            let mut state = self.state.subscribe();
            let tripped = async { drop(state.wait_for(|state| state.health != Health::Up).await) };
            select(pin!(tripped), pin!(connection.closed.wait())).await;
            if self.is_up() {
                self.note(&self.dialer.home_key, &Fault::unreachable("the connection closed"));
            }
        }
    }

    async fn mend(&self) -> Arc<Connection> {
        let mut open = self.any_session().filter(|it| !it.connection.closed.initialized());
        let mut pause = SHORTEST_PAUSE;
        loop {
            let reused = open.take();
            let is_new = reused.is_none();
            let attempt = async {
                let session = match reused {
                    Some(session) => session,
                    None => self.connect().await?,
                };
                session.probe().await.map(|()| session.connection)
            };
            if let Ok(connection) = attempt.await {
                return connection;
            }
            self.state.send_modify(|state| state.health = Health::Down);
            if is_new {
                sleep(pause).await;
                pause = (2 * pause).min(LONGEST_PAUSE);
            }
        }
    }

    async fn connect(&self) -> Result<Session<'_>, Fault> {
        let (dialer, patience) = (Arc::clone(&self.dialer), self.dialer.patience * DIAL_STEPS);
        // In a task of its own, since rustls panics if the program has no crypto provider.
        let dialed = match tokio::spawn(timeout(patience, async move { dialer.dial().await })).await
        {
            Ok(Ok(dialed)) => dialed,
            Ok(Err(_)) => Err(Fault::late(patience)),
            Err(panic) => Err(Fault::unreachable(panic)),
        };
        let connection = Arc::new(dialed.inspect_err(|fault| self.count(fault))?);
        self.state.send_modify(|state| state.connection = Some(Arc::clone(&connection)));
        Ok(Session { link: self, connection })
    }

    fn count(&self, fault: &Fault) {
        let mut faults = self.faults.lock();
        faults.0 += 1;
        // An outage logs once for each doubling, not once for each call.
        if faults.0.is_power_of_two() {
            tracing::warn!(%fault, calls = faults.0, "calls to Redis have failed");
        }
        faults.1 = Some(fault.clone());
        if let Fault::Rejected(_) = fault {
            self.rejection.send_replace(Some(fault.clone()));
        }
    }

    fn note(&self, key: &str, fault: &Fault) {
        self.count(fault);
        let opened = self.state.send_if_modified(|state| {
            let opens = state.health == Health::Up && matches!(fault, Fault::Unreachable(_));
            if opens {
                (state.health, state.failed_key) = (Health::Suspect, key.to_owned());
            }
            opens
        });
        if opened {
            tracing::warn!(%fault, "the breaker in front of Redis opened");
        }
    }
}

impl Session<'_> {
    /// All of `keys` must be in one slot.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl ToRedisArgs + Sync,
    ) -> Result<T, Fault> {
        let call = script.run(&self.connection, keys, &arguments);
        self.bounded(keys.first().copied().unwrap_or_default(), call).await
    }

    /// [`run`](Self::run), for what holds only if this server is still the primary.
    pub(super) async fn run_on_primary<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl ToRedisArgs + Sync,
    ) -> Result<T, Fault> {
        let (answer, ()) = try_join(self.run(script, keys, arguments), self.vouch()).await?;
        Ok(answer)
    }

    pub(super) async fn publish(&self, channel: &str, message: &str) -> Result<(), Fault> {
        let mut publish = cmd("PUBLISH");
        publish.arg(channel).arg(message);
        self.command(&self.link.dialer.home_key, publish).await
    }

    /// A write, since a demoted primary still answers reads. It deletes a key that never exists.
    async fn probe(&self) -> Result<(), Fault> {
        let key = format!("{}:probe", self.link.state.borrow().failed_key);
        let mut delete = cmd("DEL");
        delete.arg(&key);
        try_join(self.command(&key, delete), self.vouch()).await.map(drop)
    }

    async fn command(&self, key: &str, command: Cmd) -> Result<(), Fault> {
        self.bounded(key, self.connection.query::<Value>(key, command)).await.map(drop)
    }

    async fn vouch(&self) -> Result<(), Fault> {
        self.bounded(&self.link.dialer.home_key, self.connection.vouch()).await
    }

    async fn bounded<T>(
        &self,
        key: &str,
        call: impl Future<Output = Result<T, impl Into<Fault>>>,
    ) -> Result<T, Fault> {
        let fault = match timeout(self.link.deadline, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(fault)) => fault.into(),
            Err(_) => Fault::late(self.link.deadline),
        };
        self.link.note(key, &fault);
        Err(fault)
    }
}

/// A duration as scripts take it. Their numbers are exact up to 2^53, which is 285 years.
pub(super) fn micros(span: Duration) -> u64 {
    span.min(crate::time::FOREVER).as_micros() as u64
}
