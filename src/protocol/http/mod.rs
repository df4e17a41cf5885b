//! The HTTP protocol.

mod answer;
pub(crate) mod cache_status;
mod capture;
mod common;
mod conditional;
mod envelope;
pub(crate) mod envelopes;
pub(crate) mod freshness;
mod head;
pub(crate) mod headers;
mod hot_body;
mod key;
pub(crate) mod key_writer;
mod own_values;
pub(crate) mod owned_key;
mod protocol;
mod refusal;
mod resource;
mod rules;
mod several_ids;
mod spellings;
mod target;
mod write;

use std::{fmt, sync::Arc};

use http::{Request, response::Parts};

#[cfg(feature = "grpc")]
pub(crate) use self::envelope::Room;
#[cfg(feature = "redis")]
pub(crate) use self::envelope::Selector;
pub use self::{answer::HttpAnswer, head::Head, rules::OnWrite};
use self::{envelopes::Envelopes, resource::Naming, rules::Rules};
use crate::{Class, Shield};

type Amend = dyn Fn(&Request<()>, &mut Parts) -> Option<Class> + Send + Sync;

/// The protocol of axum, hyper and any other `Service<http::Request<B>>`.
///
/// The defaults are safe for any application: requests with credentials bypass, every header
/// outside a short list is part of the key, and writes invalidate what they touch. Rules for single
/// routes are [methods on the shield](Shield::public).
#[derive(Clone, Default)]
pub struct Http {
    naming: Naming,
    rules: Rules,
    amend: Option<Arc<Amend>>,
    pub(crate) envelopes: Envelopes,
}

impl Shield<Http> {
    /// A shield for HTTP, with default settings.
    pub fn http() -> Self {
        Self::builder(Http::new()).build()
    }
}

impl Http {
    /// The default rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names a query parameter that is an id, so that `/user?id=7` and `/user?id=8` are two
    /// resources. The answer to `/user?id=7&id=8` then isn't cached. Without this, all three are
    /// variants of `/user`, and are invalidated together.
    #[must_use]
    pub fn id_param(mut self, name: &str) -> Self {
        self.naming.id_params.push(name.to_owned());
        self
    }

    /// Gives a resource that has several names a single one, so that a write under any of them
    /// covers all. `alias` sees the decoded path, followed by any [ids](Self::id_param). After a
    /// write it also sees them with delimiters encoded, to find a URL to tell the gates of.
    ///
    /// ```
    /// // `/users/042` is `/users/42`.
    /// let http = tower_shield::Http::new().alias(|name| {
    ///     let id: u64 = name.strip_prefix("/users/")?.parse().ok()?;
    ///     Some(format!("/users/{id}"))
    /// });
    /// ```
    #[must_use]
    pub fn alias(mut self, alias: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        self.naming.aliases.push(Arc::new(alias));
        self
    }

    /// Shows `amend` the head of each loaded response before it is judged, to clean or
    /// [tag](crate::Tags) it. A class that it returns replaces the one that the status implies.
    ///
    /// ```
    /// use tower_shield::{Class, Http};
    ///
    /// let http = Http::new().amend(|_request, response| {
    ///     response.headers.remove("set-cookie"); // the CDN's, not the API's
    ///     (response.status == 302).then_some(Class::Found)
    /// });
    /// ```
    #[must_use]
    pub fn amend(
        mut self,
        amend: impl Fn(&Request<()>, &mut Parts) -> Option<Class> + Send + Sync + 'static,
    ) -> Self {
        self.amend = Some(Arc::new(amend));
        self
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("id_params", &self.naming.id_params).finish_non_exhaustive()
    }
}
