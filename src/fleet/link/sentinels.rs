//! Asks the Sentinels which server is the primary.
//!
//! A demoted primary takes writes for some seconds more, so only they can tell. Any two majorities
//! share a Sentinel: once one node has moved to the new primary, none can vouch for the old.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection, cmd};
use tokio::{sync::Mutex, time::timeout};

use super::{Fault, fault::is_denial};

pub(super) type HostAndPort = (String, u16);

pub(super) struct Sentinels {
    all: Vec<Arc<Sentinel>>,
    patience: Duration,
}

struct Sentinel {
    client: Client,
    primary_name: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Sentinels {
    pub(super) fn new(clients: Vec<Client>, primary_name: &str, patience: Duration) -> Self {
        let sentinel = |client| {
            let primary_name = primary_name.to_owned();
            Arc::new(Sentinel { client, primary_name, connection: Mutex::default() })
        };
        Self { all: clients.into_iter().map(sentinel).collect(), patience }
    }

    /// The server that a majority name.
    pub(super) async fn primary(&self) -> Result<HostAndPort, Fault> {
        // In tasks, so that one whose answer isn't needed this time can finish connecting.
        let ask = |sentinel: &Arc<Sentinel>| {
            tokio::spawn(timeout(self.patience, Arc::clone(sentinel).ask(self.patience)))
        };
        let mut answers: FuturesUnordered<_> = self.all.iter().map(ask).collect();
        let (mut votes, mut trouble) = (Vec::new(), String::new());
        let mut denials = 0;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Ok(Ok(Some(primary)))) => {
                    let backers = 1 + votes.iter().filter(|&vote| *vote == primary).count();
                    if backers > self.all.len() / 2 {
                        return Ok(primary);
                    }
                    votes.push(primary);
                }
                Ok(Ok(Ok(None))) => trouble = " (one knows no primary of that name)".to_owned(),
                Ok(Ok(Err(error))) => {
                    denials += usize::from(is_denial(&error));
                    if denials > self.all.len() / 2 {
                        return Err(Fault::Rejected(format!("most Sentinels say {error}")));
                    }
                    trouble = format!(" (one failed: {error})");
                }
                Ok(Err(_)) => trouble = " (one is silent)".to_owned(),
                Err(panic) => trouble = format!(" ({panic})"),
            }
        }
        Err(Fault::Unreachable(format!("no majority of Sentinels names a primary{trouble}")))
    }
}

impl Sentinel {
    async fn ask(self: Arc<Self>, patience: Duration) -> RedisResult<Option<HostAndPort>> {
        let mut question = cmd("SENTINEL");
        question.arg("get-master-addr-by-name").arg(&self.primary_name);
        let answer = question.query_async(&mut self.connection(patience).await?).await;
        if answer.is_err() {
            self.connection.lock().await.take();
        }
        answer
    }

    async fn connection(&self, patience: Duration) -> RedisResult<MultiplexedConnection> {
        let mut kept = self.connection.lock().await;
        if let Some(connection) = &*kept {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(Some(patience / 2));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(kept.insert(connection).clone())
    }
}
