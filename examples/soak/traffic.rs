//! The mix of requests, each checked against the promises as it is answered.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{
        Request, Response, StatusCode,
        header::{AUTHORIZATION, CACHE_STATUS},
        request::Builder,
    },
};
use hyper::client::conn::http2::SendRequest;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tower::BoxError;

use crate::{
    node::{EPOCH, LOADED_AT, Mode, Node, TTL},
    referee::Referee,
    rig::{
        client::{PATIENCE, connect, exchange, is_marked, is_refusal},
        database::User,
    },
};

/// Requests a second, over all nodes.
pub const PACE: u32 = 2500;
const TICK: Duration = Duration::from_millis(4);
/// The TTL, the stale window, and a little for the time that a copy spends on its way from Redis.
const OLDEST: Duration = TTL.saturating_mul(2).saturating_add(Duration::from_millis(100));
/// The users who are written to.
const BUSY_USERS: u64 = 50;

/// Sends requests to one node.
pub struct Caller {
    pub node: Node,
    connection: SendRequest<Body>,
    referee: Arc<Referee>,
}

/// Sends the mix for ever. A machine that can't keep the pace gets less, not a backlog.
pub async fn flow(callers: Vec<Arc<Caller>>) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        for _ in 0..(TICK * PACE).as_secs() {
            tokio::spawn(Arc::clone(&callers[fastrand::usize(..callers.len())]).do_something());
        }
    }
}

impl Caller {
    pub async fn of(node: Node, referee: &Arc<Referee>) -> Result<Arc<Self>, BoxError> {
        let connection = connect(node.server.address).await?;
        Ok(Arc::new(Self { node, connection, referee: Arc::clone(referee) }))
    }

    async fn do_something(self: Arc<Self>) -> Option<()> {
        let (busy, cold) = (fastrand::u64(1..=BUSY_USERS), fastrand::u64(1000..90_000));
        // Out of a thousand requests:
        match fastrand::u32(..1000) {
            0..550 => self.read(busy).await.map(drop),
            550..700 => self.read(fastrand::u64(100..300)).await.map(drop),
            700..740 => self.read(cold).await.map(drop),
            740..780 => self.read(self.referee.newest_user()?).await.map(drop),
            780..900 => self.read_missing().await,
            900..970 => self.read_own_account().await,
            970..982 => self.write_and_confirm(busy).await,
            982..988 => self.write_through_the_layer(busy).await,
            988..990 => self.create().await,
            990..994 => self.hang_up(to("GET", &format!("/users/{busy}"))).await,
            994..998 => self.hang_up(to("GET", &format!("/users/{cold}"))).await,
            _ => self.hang_up(to("PUT", &format!("/users/{busy}"))).await,
        }
    }

    /// Reads a user who exists, and returns when the origin began on the answer.
    pub async fn read(&self, id: u64) -> Option<Duration> {
        let (oldest, sent) = (self.referee.oldest_allowed(id), EPOCH.elapsed());
        let response = self.send(to("GET", &format!("/users/{id}"))).await?;
        let version = user_in(&response).filter(|user| user.id == id).map(|user| user.version);
        let is_excused = self.node.mode == Mode::Lenient && is_marked(&response, "unconfirmed");
        match (response.status(), version) {
            (StatusCode::OK, Some(version)) if version >= oldest => {}
            (StatusCode::OK, Some(_)) | (StatusCode::NOT_FOUND, _) if is_excused => {
                self.referee.count("answers, outdated but marked unconfirmed");
            }
            _ => self.breach(&format!("user {id} is at version {oldest} or later"), &response),
        }

        let stamp = response.headers().get(LOADED_AT)?.to_str().ok()?.parse().ok()?;
        let loaded = Duration::from_micros(stamp);
        if sent > loaded + OLDEST {
            self.breach(&format!("an answer was {:?} old", sent - loaded), &response);
        }
        Some(loaded)
    }

    async fn read_missing(&self) -> Option<()> {
        let id = fastrand::u64(1 << 40..1 << 41);
        let response = self.send(to("GET", &format!("/users/{id}"))).await?;
        if response.status() != StatusCode::NOT_FOUND {
            self.breach(&format!("there is no user {id}"), &response);
        }
        Some(())
    }

    async fn read_own_account(&self) -> Option<()> {
        let token = format!("Bearer {}", fastrand::u8(..40));
        let response = self.send(to("GET", "/me").header(AUTHORIZATION, &token)).await?;
        if response.body() != &token {
            self.breach("a caller got an account that isn't theirs", &response);
        }
        Some(())
    }

    async fn write_and_confirm(&self, id: u64) -> Option<()> {
        let response = self.send(to("POST", &format!("/admin/users/{id}"))).await?;
        let user = user_in(&response)?;
        if response.status() == StatusCode::OK {
            self.referee.confirm(&user);
            self.referee.count("writes, confirmed");
        } else {
            self.referee.defer(&user);
            self.referee.count("writes, unconfirmed");
        }
        Some(())
    }

    /// Its response doesn't say whether the fleet confirmed.
    async fn write_through_the_layer(&self, id: u64) -> Option<()> {
        let response = self.send(to("PUT", &format!("/users/{id}"))).await?;
        self.referee.defer(&user_in(&response)?);
        self.referee.count("writes, through the layer");
        Some(())
    }

    async fn create(&self) -> Option<()> {
        let response = self.send(to("POST", "/admin/users")).await?;
        if response.status() == StatusCode::OK {
            self.referee.welcome(&user_in(&response)?);
            self.referee.count("users created");
        }
        Some(())
    }

    /// Asks on a new connection, and closes it at about the time that a query takes.
    async fn hang_up(&self, request: Builder) -> Option<()> {
        let connection = connect(self.node.server.address).await.ok()?;
        let patience = Duration::from_micros(fastrand::u64(..5000));
        if timeout(patience, exchange(connection, request)).await.is_err() {
            self.referee.count("callers who hung up");
        }
        Some(())
    }

    /// The response, unless it is a refusal or the origin's failure.
    async fn send(&self, request: Builder) -> Option<Response<Bytes>> {
        self.referee.count("requests");
        let response = match timeout(PATIENCE, exchange(self.connection.clone(), request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return self.strand(&error.to_string()),
            Err(_) => return self.strand("no answer in time"),
        };
        if is_refusal(&response) {
            self.referee.count("refusals");
            return None;
        }
        if response.status().is_server_error() {
            self.referee.count("failures of the origin");
            return None;
        }
        self.referee.count("answers");
        if is_marked(&response, "stale") {
            self.referee.count("answers, stale");
        }
        Some(response)
    }

    fn strand<T>(&self, how: &str) -> Option<T> {
        self.referee.breach(format!("a caller was stranded: {how}"));
        None
    }

    fn breach(&self, what: &str, response: &Response<Bytes>) {
        let (status, body) = (response.status(), response.body());
        let (node, how) = (self.node.mode, response.headers().get(CACHE_STATUS));
        self.referee.breach(format!("{what}; a {node:?} node answered {status} {body:?} {how:?}"));
    }
}

fn to(method: &str, path: &str) -> Builder {
    Request::builder().method(method).uri(format!("http://localhost{path}"))
}

fn user_in(response: &Response<Bytes>) -> Option<User> {
    serde_json::from_slice(response.body()).ok()
}
