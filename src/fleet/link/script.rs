//! Lua scripts, which are how every change to Redis is made atomic.

use std::sync::OnceLock;

use redis::{ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs, cmd};

use super::Connection;

pub(in crate::fleet) struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

/// A [`Script`] of these files under `src/fleet`, after the helpers that all scripts share.
macro_rules! script {
    ($($file:literal),+) => {
        $crate::fleet::link::Script::new(concat!(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fleet/link/common.lua")),
            $(include_str!($file)),+
        ))
    };
}
pub(in crate::fleet) use script;

impl Script {
    pub(in crate::fleet) const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }

    /// `EVAL` caches the script on the one server that lacks it, where `SCRIPT LOAD` would need
    /// every node of a Cluster to be up.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        connection: &Connection,
        keys: &[&str],
        arguments: &(impl ToRedisArgs + Sync),
    ) -> RedisResult<T> {
        let call = |verb, script: &str| {
            let mut command = cmd(verb);
            command.arg(script).arg(keys.len()).arg(keys).arg(arguments);
            connection.query(keys.first().copied().unwrap_or_default(), command)
        };
        let hash = self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        match call("EVALSHA", hash).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {}
            answer => return answer,
        }
        call("EVAL", self.source).await
    }
}
