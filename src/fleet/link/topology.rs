//! The three ways in which Redis is deployed, as the user's URLs describe them.

use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisResult,
    cluster::{ClusterClient, ClusterClientBuilder},
    io::tcp::TcpSettings,
};

use crate::OpenError;

/// Enough to follow a redirection. Anything longer is the breaker's affair.
const CLUSTER_RETRIES: u32 = 3;
const CLUSTER_RETRY_WAIT_MS: u64 = 10;

#[derive(Clone)]
pub(in crate::fleet) enum Topology {
    Single(ConnectionInfo),
    /// The primary's host is its name among the Sentinels.
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        primary: ConnectionInfo,
    },
    Cluster(Vec<ConnectionInfo>),
}

/// Certificates, in PEM.
#[derive(Clone, Default)]
pub(in crate::fleet) struct Trusted {
    #[cfg(feature = "redis-tls")]
    pub(in crate::fleet) roots: Option<Vec<u8>>,
    #[cfg(feature = "redis-tls")]
    pub(in crate::fleet) identity: Option<redis::ClientTlsConfig>,
}

fn without_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// Pushes share the connection with replies, which takes RESP3.
fn parse(setting: &'static str, url: &str) -> Result<ConnectionInfo, OpenError> {
    let info = url.into_connection_info().map_err(|_| {
        let lacks_tls = url.starts_with("rediss:") && cfg!(not(feature = "redis-tls"));
        let expected =
            "expected redis://[user:password@]host[:port][/db], with the password percent-encoded";
        OpenError::new(
            setting,
            if lacks_tls { "TLS needs the feature redis-tls" } else { expected },
        )
    })?;
    let handshake = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    Ok(info.set_redis_settings(handshake).set_tcp_settings(without_delay()))
}

fn parse_all(
    setting: &'static str,
    urls: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<ConnectionInfo>, OpenError> {
    let all: Vec<_> =
        urls.into_iter().map(|url| parse(setting, url.as_ref())).collect::<Result<_, _>>()?;
    if all.is_empty() { Err(OpenError::new(setting, "expected at least one URL")) } else { Ok(all) }
}

pub(super) fn host(server: &ConnectionInfo) -> Option<&str> {
    match server.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => Some(host),
        _ => None,
    }
}

/// The same scheme and credentials at another address.
pub(super) fn moved(server: &ConnectionInfo, to: &(String, u16)) -> ConnectionInfo {
    let mut address = server.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = to.clone();
    }
    server.clone().set_addr(address)
}

impl Topology {
    pub(in crate::fleet) fn single(url: &str) -> Result<Self, OpenError> {
        parse("url", url).map(Self::Single)
    }

    pub(in crate::fleet) fn sentinel(
        sentinels: impl IntoIterator<Item: AsRef<str>>,
        primary: &str,
    ) -> Result<Self, OpenError> {
        let primary = parse("primary", primary)?;
        host(&primary).ok_or_else(|| OpenError::new("primary", "expected its name as the host"))?;
        Ok(Self::Sentinel { sentinels: parse_all("sentinels", sentinels)?, primary })
    }

    pub(in crate::fleet) fn cluster(
        nodes: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, OpenError> {
        let nodes = parse_all("nodes", nodes)?;
        let client = Trusted::default().cluster(&nodes).build();
        client.map(|_| Self::Cluster(nodes)).map_err(|error| OpenError::new("nodes", error))
    }

    #[cfg(feature = "redis-tls")]
    pub(in crate::fleet) fn check_tls(
        &self,
        setting: &'static str,
        trusted: &Trusted,
    ) -> Result<(), OpenError> {
        let servers: Vec<_> = match self {
            Self::Single(server) => vec![server],
            Self::Sentinel { sentinels, primary } => sentinels.iter().chain([primary]).collect(),
            Self::Cluster(nodes) => nodes.iter().collect(),
        };
        let secure = servers.into_iter().find(|server| is_secure(server));
        let secure = secure.ok_or_else(|| OpenError::new(setting, "no URL starts with rediss"))?;
        let is_pem = |pem: &Vec<u8>| String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE");
        let chain = trusted.identity.as_ref().map(|identity| &identity.client_cert);
        if !trusted.roots.iter().chain(chain).all(is_pem) {
            return Err(OpenError::new(setting, "expected certificates in PEM"));
        }
        trusted.client(secure.clone()).map(drop).map_err(|error| OpenError::new(setting, error))
    }
}

#[cfg(feature = "redis-tls")]
fn is_secure(server: &ConnectionInfo) -> bool {
    matches!(server.addr(), ConnectionAddr::TcpTls { .. })
}

impl Trusted {
    #[cfg(feature = "redis-tls")]
    fn certificates(&self) -> redis::TlsCertificates {
        redis::TlsCertificates { client_tls: self.identity.clone(), root_cert: self.roots.clone() }
    }

    pub(super) fn client(&self, server: ConnectionInfo) -> RedisResult<Client> {
        #[cfg(feature = "redis-tls")]
        if is_secure(&server) {
            return Client::build_with_tls(server, self.certificates());
        }
        Client::open(server)
    }

    pub(super) fn cluster(&self, nodes: &[ConnectionInfo]) -> ClusterClientBuilder {
        let builder = ClusterClient::builder(nodes.to_vec())
            .tcp_settings(without_delay())
            .retries(CLUSTER_RETRIES)
            .min_retry_wait(1)
            .max_retry_wait(CLUSTER_RETRY_WAIT_MS);
        #[cfg(feature = "redis-tls")]
        if nodes.iter().any(is_secure) {
            return builder.certs(self.certificates());
        }
        builder
    }
}
