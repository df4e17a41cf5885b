//! Where Redis is, and how a node behaves towards it.

use std::{error::Error, fmt, time::Duration};

use super::link::{Topology, Trusted};
use crate::setting::{above_zero, require};

const LONGEST_NAMESPACE: usize = 64;
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_hours(1);

/// The Redis (or Valkey) that a fleet shares. Give it to [`ShieldBuilder::redis`].
///
/// Nothing connects until the shield is built, and a Redis that is down then is an outage like any
/// other. The namespace names the fleet: all its nodes must serve the same origin.
///
/// ```
/// use tower_shield::{Http, Redis, Shield};
///
/// # fn main() -> Result<(), tower_shield::OpenError> {
/// let redis = Redis::open("redis://127.0.0.1:6379", "users")?.version("2.4");
/// let shield = Shield::builder(Http::new()).redis(redis).build();
/// # Ok(()) }
/// ```
///
/// [`ShieldBuilder::redis`]: crate::ShieldBuilder::redis
#[derive(Clone)]
#[must_use]
pub struct Redis {
    pub(super) topology: Topology,
    pub(super) trusted: Trusted,
    pub(super) namespace: String,
    pub(super) version: String,
    pub(super) deadline: Duration,
    pub(super) lease: Duration,
    pub(super) is_strict: bool,
    pub(super) is_writer_only: bool,
}

/// A setting of [`Redis`] that can't work. It never repeats a URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenError {
    setting: &'static str,
    problem: String,
}

impl Redis {
    /// A single server, at `redis://[user:password@]host[:port][/db]`. Percent-encode the
    /// password. The scheme `rediss` needs the feature `redis-tls`.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or the namespace isn't 1 to 64 letters, digits and `-_.:`.
    pub fn open(url: &str, namespace: &str) -> Result<Self, OpenError> {
        Self::new(Topology::single(url)?, namespace)
    }

    /// A primary that Sentinels watch. List all of them: a majority must agree on the primary.
    /// `primary` is a URL whose host is the primary's name in their configuration, and which has
    /// its scheme, credentials and database: `redis://:password@mymaster/0`.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and if there are no Sentinels.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item: AsRef<str>>,
        primary: &str,
        namespace: &str,
    ) -> Result<Self, OpenError> {
        Self::new(Topology::sentinel(sentinels, primary)?, namespace)
    }

    /// A Cluster, found through any of these nodes.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and if there are no nodes or their credentials differ.
    pub fn cluster(
        nodes: impl IntoIterator<Item: AsRef<str>>,
        namespace: &str,
    ) -> Result<Self, OpenError> {
        Self::new(Topology::cluster(nodes)?, namespace)
    }

    fn new(topology: Topology, namespace: &str) -> Result<Self, OpenError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if !(1..=LONGEST_NAMESPACE).contains(&namespace.len()) || !namespace.bytes().all(is_plain) {
            return Err(OpenError::new("namespace", "expected 1 to 64 letters, digits and -_.:"));
        }
        Ok(Self {
            topology,
            trusted: Trusted::default(),
            namespace: namespace.to_owned(),
            version: String::new(),
            deadline: Duration::from_millis(100),
            lease: Duration::from_secs(2),
            is_strict: false,
            is_writer_only: false,
        })
    }

    /// The version of your answers. Nodes of different versions share no values, but they do share
    /// invalidations, so change it whenever a deploy changes what the origin answers.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = version.into();
        self
    }

    /// Treats an [unconfirmed](crate::Standing::Unconfirmed) copy as a miss. While Redis is down,
    /// every read then goes to the origin, within its limit.
    pub fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    /// For a process that only writes, such as an admin tool. Its shield invalidates, announces
    /// and guards, but it is no member: nobody waits for it, and it can exit at any time.
    pub fn writer_only(mut self) -> Self {
        self.is_writer_only = true;
        self
    }

    /// How long one call to Redis may take. The default is 100 ms.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = above_zero("deadline", deadline).min(LONGEST_LEASE);
        self
    }

    /// How long the fleet waits for a node that has gone silent, before another takes over its
    /// loads and invalidations go on without it. Give all nodes the same. The default is 2 s.
    ///
    /// # Panics
    ///
    /// Unless it is between 100 ms and an hour.
    #[track_caller]
    pub fn lease(mut self, lease: Duration) -> Self {
        let is_usable = (SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease);
        require(is_usable, "lease", "be between 100 ms and an hour");
        self.lease = lease;
        self
    }
}

#[cfg(feature = "redis-tls")]
impl Redis {
    /// Trusts these certificate authorities, in PEM, instead of the system's.
    ///
    /// # Errors
    ///
    /// If the PEM can't be read, or no URL has the scheme `rediss`.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Result<Self, OpenError> {
        self.trusted.roots = Some(pem.into());
        self.topology.check_tls("root_certificates", &self.trusted).map(|()| self)
    }

    /// Shows servers this certificate chain, with its private key. Both are PEM.
    ///
    /// # Errors
    ///
    /// If the PEM can't be read, or no URL has the scheme `rediss`.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Result<Self, OpenError> {
        let identity = redis::ClientTlsConfig { client_cert: chain.into(), client_key: key.into() };
        self.trusted.identity = Some(identity);
        self.topology.check_tls("client_certificate", &self.trusted).map(|()| self)
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis")
            .field("namespace", &self.namespace)
            .field("version", &self.version)
            .field("deadline", &self.deadline)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}

impl OpenError {
    pub(super) fn new(setting: &'static str, problem: impl fmt::Display) -> Self {
        Self { setting, problem: problem.to_string() }
    }
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Redis setting `{}` can't work: {}", self.setting, self.problem)
    }
}

impl Error for OpenError {}
