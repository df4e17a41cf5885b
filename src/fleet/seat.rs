//! A named lease for work that one node does for all, with a note that passes to the next holder.

use std::{sync::Arc, time::Duration};

use redis::{FromRedisValue, ToRedisArgs};

use super::{
    Fault,
    link::{Script, micros, script},
    names::Token,
    node::Node,
};
use crate::{Protocol, Shield};

static SEAT: Script = script!("seat.lua");

pub(crate) struct Seat {
    node: Arc<Node>,
    key: String,
    holder: Token,
}

impl Seat {
    /// `None` if the shield has no Redis.
    pub(crate) fn of<P: Protocol>(shield: &Shield<P>, name: &str) -> Option<Self> {
        let node = Arc::clone(Node::of(shield)?);
        Some(Self { key: node.names.seat(&node.redis.version, name), holder: Token::new(), node })
    }

    /// Takes or renews the seat, unless another holds it. Time the lease from before the call.
    pub(crate) async fn hold(&self, lease: Duration) -> Result<bool, Fault> {
        self.ask("hold", micros(lease)).await
    }

    /// The note. A restart or a failover of Redis can lose it, or bring back an older one.
    pub(crate) async fn load(&self) -> Result<Option<Vec<u8>>, Fault> {
        self.ask("load", "").await
    }

    /// Writes the note, if this is the holder.
    pub(crate) async fn save(&self, note: &[u8]) -> Result<bool, Fault> {
        self.ask("save", note).await
    }

    pub(crate) async fn release(&self) -> Result<(), Fault> {
        self.ask("release", "").await
    }

    async fn ask<T: FromRedisValue>(
        &self,
        verb: &str,
        argument: impl ToRedisArgs + Send + Sync,
    ) -> Result<T, Fault> {
        self.node.start();
        let session = self.node.link.patient_session().await?;
        session.run_on_primary(&SEAT, &[&self.key], (verb, self.holder.to_string(), argument)).await
    }
}
