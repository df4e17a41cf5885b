//! The names of a fleet's keys and channels. Only the namespace appears in them as it was given.
//!
//! What is in braces picks the Cluster slot: the namespace for the log, and the resource for all
//! that belongs to one.

use std::{fmt, str::FromStr};

use sha2::{Digest as _, Sha256};

use crate::{random, shield::Digest};

/// A random name for a node, a lease or a mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Token(pub(super) u64);

impl Token {
    pub(super) fn new() -> Self {
        Self(random::secret())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Token {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

pub(super) struct Names {
    namespace: String,
    /// The log's epoch, its latest number, and the members.
    pub(super) head: String,
    /// The stream of entries, and the channel on which each is pushed.
    pub(super) log: String,
    /// With a node's token after it, that node's own channel.
    pub(super) mail_prefix: String,
}

/// The keys behind one variant of a resource.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) resource: String,
    pub(super) value: String,
    pub(super) lease: String,
}

impl Names {
    pub(super) fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            head: format!("{namespace}:{{{namespace}}}:head"),
            log: format!("{namespace}:{{{namespace}}}:log"),
            mail_prefix: format!("{namespace}:mail:"),
        }
    }

    pub(super) fn mail(&self, node: Token) -> String {
        format!("{}{node}", self.mail_prefix)
    }

    pub(super) fn resource(&self, resource: Digest) -> String {
        format!("{}:{{{resource:032x}}}", self.namespace)
    }

    pub(super) fn place(&self, resource: Digest, version: &str, key: &[u8]) -> Place {
        let resource = self.resource(resource);
        let value = format!("{resource}:{}", sha256(&[version.as_bytes(), key]));
        Place { lease: format!("{value}:lease"), value, resource }
    }

    #[cfg(feature = "binlog")]
    pub(super) fn seat(&self, version: &str, name: &str) -> String {
        format!("{}:seat:{{{}}}", self.namespace, sha256(&[version.as_bytes(), name.as_bytes()]))
    }
}

impl Place {
    /// Where the holder of a lease leaves its outcome for those who waited.
    pub(super) fn outcome(&self, lease: Token) -> String {
        format!("{}:{lease}", self.value)
    }
}

/// Callers choose keys, and a collision would mix up two answers: this hash must resist them.
fn sha256(fields: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for field in fields {
        hasher.update((field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    let digest = hasher.finalize();
    let (halves, _) = digest.as_chunks();
    halves.iter().map(|&half| format!("{:032x}", u128::from_be_bytes(half))).collect()
}
