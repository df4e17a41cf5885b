//! One connection to a primary or to a Cluster, which carries calls and pushes alike.

use std::{sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, PushInfo, PushKind, RedisResult,
    Value,
    aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
    cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
    cmd,
};
use tokio::sync::{OnceCell, SetOnce};

use super::{
    Fault, Topology, Trusted,
    sentinels::{HostAndPort, Sentinels},
    topology::{host, moved},
};

/// Takes a pushed message, with the name of its channel.
pub(in crate::fleet) type Listener = dyn Fn(&str, &str) + Send + Sync;

/// All that it takes to make a connection.
pub(in crate::fleet) struct Dialer {
    topology: Topology,
    trusted: Trusted,
    /// For each step of connecting.
    pub(super) patience: Duration,
    /// In a Cluster, pushes come from the primary that has this key.
    pub(super) home_key: String,
    channels: Vec<String>,
    listener: Arc<Listener>,
    sentinels: OnceCell<Arc<Sentinels>>,
}

pub(in crate::fleet) struct Connection {
    wire: Wire,
    /// Who named this server, and by what address.
    sponsors: Option<(Arc<Sentinels>, HostAndPort)>,
    /// Set when a socket closes, and its subscriptions with it.
    pub(super) closed: Arc<SetOnce<()>>,
}

enum Wire {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Dialer {
    pub(in crate::fleet) fn new(
        redis: &crate::Redis,
        home_key: String,
        channels: Vec<String>,
        listener: Arc<Listener>,
    ) -> Self {
        Self {
            topology: redis.topology.clone(),
            trusted: redis.trusted.clone(),
            patience: redis.deadline.max(Duration::from_secs(1)),
            home_key,
            channels,
            listener,
            sentinels: OnceCell::new(),
        }
    }

    pub(super) async fn dial(&self) -> Result<Connection, Fault> {
        let closed = Arc::new(SetOnce::new());
        let (wire, sponsors) = match &self.topology {
            Topology::Single(server) => (self.server(server.clone(), &closed).await?, None),
            Topology::Sentinel { sentinels, primary } => {
                let sentinels = self.sentinels(sentinels, primary).await?;
                let address = sentinels.primary().await?;
                (self.server(moved(primary, &address), &closed).await?, Some((sentinels, address)))
            }
            Topology::Cluster(nodes) => {
                let builder = self.trusted.cluster(nodes).connection_timeout(self.patience);
                let client = builder.push_sender(self.receiver(&closed)).build()?;
                (Wire::Cluster(client.get_async_connection().await?), None)
            }
        };
        let connection = Connection { wire, sponsors, closed };
        for channel in &self.channels {
            let mut subscribe = cmd("SUBSCRIBE");
            subscribe.arg(channel);
            connection.query::<Value>(&self.home_key, subscribe).await?;
        }
        Ok(connection)
    }

    async fn server(&self, server: ConnectionInfo, closed: &Arc<SetOnce<()>>) -> RedisResult<Wire> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.patience))
            .set_response_timeout(None)
            .set_push_sender(self.receiver(closed));
        let client = self.trusted.client(server)?;
        client.get_multiplexed_async_connection_with_config(&config).await.map(Wire::Server)
    }

    async fn sentinels(
        &self,
        all: &[ConnectionInfo],
        primary: &ConnectionInfo,
    ) -> RedisResult<Arc<Sentinels>> {
        let make = async || {
            let clients = all.iter().map(|sentinel| self.trusted.client(sentinel.clone()));
            let name = host(primary).unwrap_or_default();
            Ok(Arc::new(Sentinels::new(clients.collect::<RedisResult<_>>()?, name, self.patience)))
        };
        self.sentinels.get_or_try_init(make).await.cloned()
    }

    fn receiver(
        &self,
        closed: &Arc<SetOnce<()>>,
    ) -> impl Fn(PushInfo) -> Result<(), !> + Send + Sync + use<> {
        let (listener, closed) = (Arc::clone(&self.listener), Arc::clone(closed));
        move |push| {
            match (push.kind, push.data.as_slice()) {
                (PushKind::Disconnection, _) => drop(closed.set(())),
                (PushKind::Message, [Value::BulkString(channel), Value::BulkString(message)]) => {
                    listener(&String::from_utf8_lossy(channel), &String::from_utf8_lossy(message));
                }
                _ => {}
            }
            Ok(())
        }
    }
}

impl Connection {
    /// Sends a command to the primary that has `key`.
    pub(super) async fn query<T: FromRedisValue>(&self, key: &str, command: Cmd) -> RedisResult<T> {
        match &self.wire {
            Wire::Server(server) => command.query_async(&mut server.clone()).await,
            Wire::Cluster(cluster) => {
                let primary = Route::with_key(key, SlotAddr::Master);
                let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::SpecificNode(primary));
                let reply = cluster.clone().route_command(command, route).await?;
                Ok(T::from_redis_value(reply.extract_error()?)?)
            }
        }
    }

    /// Checks that no node had moved to another primary when this call began.
    pub(super) async fn vouch(&self) -> Result<(), Fault> {
        let Some((sentinels, address)) = &self.sponsors else { return Ok(()) };
        match sentinels.primary().await {
            Ok(primary) if primary == *address => Ok(()),
            Ok(_) => Err(Fault::unreachable("the Sentinels name another primary")),
            // Whatever their reason, this server can't be trusted, and the breaker must open.
            Err(Fault::Rejected(cause) | Fault::Deferred(cause) | Fault::Unreachable(cause)) => {
                Err(Fault::Unreachable(cause))
            }
        }
    }
}
