//! Rules that can differ from route to route, on one store.

use std::sync::Arc;

use http::{HeaderName, Request, Uri, uri::PathAndQuery};

use super::{
    Head, Http,
    headers::{self, Role},
    key_writer::{KeyWriter, Written},
};
use crate::{Bypass, Shield, setting::require};

/// Writes a request's partition into its key.
type Partition = dyn Fn(Head<'_>, &mut KeyWriter<'_>) -> Written + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Rules {
    pub(super) public: Option<Public>,
    pub(super) identity: Identity,
    pub(super) on_write: OnWrite,
}

#[derive(Clone)]
pub(super) struct Public {
    headers: Vec<HeaderName>,
    params: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) enum Identity {
    #[default]
    Anonymous,
    Credential,
    Partitioned(Arc<Partition>),
}

/// What a write through the layer does to the resources that it covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnWrite {
    /// [`Shield::invalidate`]s them.
    #[default]
    Invalidate,
    /// [`Shield::expire`]s them.
    Expire,
    /// Nothing, as suits a search by `POST`. Gates are still told of what it created.
    Ignore,
}

/// Each of these returns a handle on the same store and invalidation, with one rule changed. Give
/// it to the layer of the routes that the rule is for.
impl Shield<Http> {
    /// For routes that answer everyone alike: only these headers and query parameters matter.
    ///
    /// All others, cookies and credentials included, are left out of the key and removed before
    /// the origin sees them. So browsers hit, whatever analytics they carry.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use axum::{Router, routing::get};
    /// # use tower_shield::{Shield, ShieldLayer};
    /// let shield = Shield::http();
    /// let catalogue = shield.public(&["accept-language"], &["page"]);
    /// let app: Router = Router::new()
    ///     .route("/products", get("..."))
    ///     .layer(ShieldLayer::new(&catalogue, Duration::from_secs(60)));
    /// ```
    ///
    /// # Panics
    ///
    /// If a header's name isn't valid.
    #[must_use]
    #[track_caller]
    pub fn public(&self, headers: &[&str], params: &[&str]) -> Self {
        let names: Vec<HeaderName> = headers.iter().filter_map(|name| name.parse().ok()).collect();
        require(names.len() == headers.len(), "headers", &format!("be header names: {headers:?}"));
        let public =
            Public { headers: names, params: params.iter().map(|&it| it.into()).collect() };
        self.with_rule(|rules| rules.public = Some(public))
    }

    /// Caches requests with credentials instead of passing them by, apart for each credential.
    ///
    /// A hit skips whatever is inside the layer, so check the credential outside it.
    #[must_use]
    pub fn per_credential(&self) -> Self {
        self.with_rule(|rules| rules.identity = Identity::Credential)
    }

    /// Caches apart for each partition, such as a verified subject or a client certificate. A
    /// request with no partition bypasses.
    ///
    /// The partition stands in for the request's credentials, which are left out of the key. A hit
    /// skips whatever is inside the layer, so authorise outside it.
    ///
    /// ```
    /// #[derive(Clone)]
    /// struct Subject(String);
    ///
    /// let signed_in = tower_shield::Shield::http()
    ///     .partitioned(|request| Some(request.extensions().get::<Subject>()?.0.clone()));
    /// ```
    #[must_use]
    pub fn partitioned<T: AsRef<[u8]>>(
        &self,
        partition: impl Fn(Head<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let partition: Arc<Partition> = Arc::new(move |head, key| {
            key.field(partition(head).ok_or(Bypass::NoPartition)?.as_ref())
        });
        self.with_rule(|rules| rules.identity = Identity::Partitioned(partition))
    }

    /// Changes what writes through the layer do.
    #[must_use]
    pub fn on_write(&self, on_write: OnWrite) -> Self {
        self.with_rule(|rules| rules.on_write = on_write)
    }

    fn with_rule(&self, change: impl FnOnce(&mut Rules)) -> Self {
        let mut http = self.protocol().clone();
        change(&mut http.rules);
        self.with_protocol(http)
    }
}

impl Rules {
    /// Whether a header is part of the key.
    #[inline(always)]
    pub(super) fn counts(&self, name: &HeaderName, role: Role) -> Result<bool, Bypass> {
        match (role, &self.public, &self.identity) {
            (Role::Host, ..) | (Role::Credential(_), _, Identity::Credential) => Ok(true),
            (Role::ForTheCache, ..) => Ok(false),
            (_, Some(public), _) => Ok(public.headers.contains(name)),
            (Role::Credential(why), None, Identity::Anonymous) => Err(why),
            (role, None, _) => Ok(role == Role::Keyed),
        }
    }

    /// A partition may come from outside the headers, and a credential may be left out for one.
    pub(super) fn partitions_apart_from(&self, outer: &Self) -> bool {
        match (&self.identity, &outer.identity) {
            (Identity::Partitioned(ours), Identity::Partitioned(theirs)) => {
                !Arc::ptr_eq(ours, theirs)
            }
            (Identity::Partitioned(_), _) | (Identity::Credential, Identity::Partitioned(_)) => {
                true
            }
            _ => false,
        }
    }

    /// Whether a shared load shows a header to the origin.
    fn forwards(&self, name: &HeaderName, role: Role) -> bool {
        role != Role::ForTheCache && (self.public.is_none() || self.counts(name, role) == Ok(true))
    }

    /// Whether the origin may have looked at a header that the key leaves out.
    pub(super) fn overlooks(&self, name: &HeaderName) -> bool {
        let role = headers::role(name);
        self.forwards(name, role)
            && !matches!(role, Role::Bypassing(_))
            && self.counts(name, role) == Ok(false)
    }
}

impl Http {
    /// The `name=value` pairs of a public route's query that matter, as they were sent.
    pub(super) fn public_query<'a>(&'a self, uri: &'a Uri) -> impl Iterator<Item = &'a str> {
        let listed = self.rules.public.as_ref().map_or(&[][..], |public| &public.params);
        uri.query().unwrap_or_default().split('&').filter(move |pair| {
            form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(name, _)| {
                listed.iter().any(|listed| *listed == name) || self.naming.is_id(&name)
            })
        })
    }

    /// Takes from a request all that a shared load must go without.
    pub(super) fn strip<B>(&self, request: &mut Request<B>) {
        let is_withheld = |name: &&HeaderName| !self.rules.forwards(name, headers::role(name));
        let withheld: Vec<_> = request.headers().keys().filter(is_withheld).cloned().collect();
        for name in withheld {
            request.headers_mut().remove(name);
        }
        if self.rules.public.is_some() {
            self.strip_query(request.uri_mut());
            #[cfg(feature = "axum")]
            if let Some(axum::extract::OriginalUri(uri)) = request.extensions_mut().get_mut() {
                self.strip_query(uri);
            }
        }
    }

    fn strip_query(&self, uri: &mut Uri) {
        if uri.query().is_none() {
            return;
        }
        let query = self.public_query(uri).collect::<Vec<_>>().join("&");
        let target = [uri.path(), if query.is_empty() { "" } else { "?" }, &query].concat();
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = PathAndQuery::try_from(target).ok();
        // Pieces of a valid URI make a valid one.
        *uri = Uri::from_parts(parts).unwrap_or_default();
    }
}
