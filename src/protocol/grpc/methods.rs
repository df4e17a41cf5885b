//! Which methods are cached, and which writing methods invalidate them.

use std::sync::Arc;

use prost::Message;

use super::{Grpc, Request, resource::Naming, write::Covers};
use crate::{Shield, protocol::Intent, setting::require, shield::Digest};

/// From one encoded message to another, unless the first isn't of the expected type.
pub(super) type Mapping = dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Method {
    pub(super) name: String,
    /// The tag that all its answers carry.
    pub(super) tag: Digest,
    pub(super) naming: Naming,
    /// For a writing method: each reading method that it affects, by its place, and how.
    pub(super) covers: Vec<(usize, Covers)>,
}

impl Method {
    #[track_caller]
    fn new(name: &str) -> Self {
        let is_identifier = |part: &str| {
            !part.is_empty()
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        let parts = name.strip_prefix('/').and_then(|name| name.split_once('/'));
        require(
            parts.is_some_and(|(service, method)| is_identifier(service) && is_identifier(method)),
            "method",
            &format!("look like `/package.Service/Method`: {name:?}"),
        );
        let tag = Digest::of_tag(name);
        Self { name: name.to_owned(), tag, naming: Naming::default(), covers: Vec::new() }
    }

    #[inline]
    pub(super) fn intent(&self) -> Intent {
        if self.covers.is_empty() { Intent::Read } else { Intent::Write }
    }
}

impl Shield<Grpc> {
    /// A shield that caches these unary gRPC methods, with default settings. See [`Grpc`].
    ///
    /// # Panics
    ///
    /// If a name doesn't look like `/package.Service/Method`.
    #[track_caller]
    pub fn grpc(methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::builder(Grpc::new(methods)).build()
    }
}

impl Grpc {
    /// Caches these methods, which must be unary and must only read. Each answer carries its
    /// method's name as a tag, so [`Shield::invalidate_tag`] forgets a whole method.
    ///
    /// # Panics
    ///
    /// If a name doesn't look like `/package.Service/Method`. The other methods also panic if
    /// `read` isn't listed here, or `write` is.
    #[track_caller]
    pub fn new(methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut grpc = Self { methods: Vec::new(), partition: None, envelopes: Default::default() };
        for name in methods {
            grpc.methods.push(Method::new(name.as_ref()));
        }
        grpc
    }

    /// Declares that a call to the unary method `write` changes what `read` answers to one
    /// message. That answer is invalidated, and the gates are told of its id, before the write's
    /// response leaves. Call it again for each further read that the write changes.
    #[must_use]
    #[track_caller]
    pub fn invalidates<W: Message + Default, R: Message + Default + 'static>(
        self,
        write: &str,
        read: &str,
        read_of_request: impl Fn(W) -> R + Send + Sync + 'static,
    ) -> Self {
        self.message_type::<R>(read).cover(write, read, Covers::ByRequest(mapping(read_of_request)))
    }

    /// [`invalidates`](Self::invalidates) for a method whose *response* holds the new id.
    #[must_use]
    #[track_caller]
    pub fn creates<W: Message + Default, R: Message + Default + 'static>(
        self,
        write: &str,
        read: &str,
        read_of_response: impl Fn(W) -> R + Send + Sync + 'static,
    ) -> Self {
        self.message_type::<R>(read).cover(
            write,
            read,
            Covers::ByResponse(mapping(read_of_response)),
        )
    }

    /// Declares that a call to `write` may change any answer of `read`, such as a list.
    #[must_use]
    #[track_caller]
    pub fn invalidates_all(self, write: &str, read: &str) -> Self {
        self.cover(write, read, Covers::All)
    }

    /// Gives the messages that ask for one resource a single name, so that they are invalidated
    /// together. They are still cached apart.
    ///
    /// ```
    /// # use tower_shield::grpc::Grpc;
    /// # #[derive(prost::Message)] struct GetUser {
    /// #     #[prost(uint64, tag = "1")] id: u64,
    /// #     #[prost(string, tag = "2")] language: String,
    /// # }
    /// const GET: &str = "/users.Users/Get";
    ///
    /// // A user is one resource in every language.
    /// let grpc = Grpc::new([GET]).alias(GET, |get: GetUser| GetUser { id: get.id, ..GetUser::default() });
    /// ```
    #[must_use]
    #[track_caller]
    pub fn alias<R: Message + Default>(
        mut self,
        read: &str,
        alias: impl Fn(R) -> R + Send + Sync + 'static,
    ) -> Self {
        let place = self.listed(read);
        self.methods[place].naming.declared = Some(mapping(alias));
        self
    }

    /// Declares the type of a cached method's request, as [`invalidates`](Self::invalidates),
    /// [`creates`](Self::creates) and [`alias`](Self::alias) do too. A shield with Redis needs one
    /// of these for each method: only the type shows that two encodings are one message.
    ///
    /// ```
    /// # use tower_shield::grpc::Grpc;
    /// # #[derive(prost::Message)] struct GetUser { #[prost(uint64, tag = "1")] id: u64 }
    /// const GET: &str = "/users.Users/Get";
    ///
    /// let grpc = Grpc::new([GET]).message_type::<GetUser>(GET);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn message_type<R: Message + Default + 'static>(mut self, read: &str) -> Self {
        let place = self.listed(read);
        self.methods[place].naming.declared.get_or_insert_with(|| mapping(|message: R| message));
        self
    }

    /// A lone node learns a type from its first invalidation. In a fleet that may be another node's.
    #[cfg(feature = "redis")]
    #[track_caller]
    pub(crate) fn require_message_types(&self) {
        for Method { name, naming, .. } in
            self.methods.iter().filter(|it| it.intent() == Intent::Read)
        {
            let rule = format!(
                "be declared for a shield with Redis: add `.message_type::<TheRequest>({name:?})`"
            );
            require(naming.declared.is_some(), "message_type", &rule);
        }
    }

    #[track_caller]
    fn cover(mut self, write: &str, read: &str, covers: Covers) -> Self {
        let read = self.listed(read);
        require(self.read_named(write).is_none(), "write", &format!("not be cached: {write:?}"));
        let method = Method::new(write);
        let place = self.find(write).unwrap_or_else(|| {
            self.methods.push(method);
            self.methods.len() - 1
        });
        self.methods[place].covers.push((read, covers));
        self
    }

    #[track_caller]
    fn listed(&self, read: &str) -> usize {
        let place = self.read_named(read);
        require(place.is_some(), "read", &format!("be listed in `Grpc::new`: {read:?}"));
        place.unwrap_or_default()
    }

    pub(super) fn read_named(&self, name: &str) -> Option<usize> {
        self.methods.iter().position(|it| it.name == name && it.intent() == Intent::Read)
    }

    /// A client's origin may put a prefix before the method.
    #[inline]
    pub(super) fn find(&self, path: &str) -> Option<usize> {
        self.methods.iter().position(|method| path.ends_with(&method.name))
    }

    #[inline]
    pub(super) fn method_of(&self, request: &Request) -> Option<&Method> {
        self.methods.get(request.method?)
    }
}

fn mapping<A: Message + Default, B: Message>(
    map: impl Fn(A) -> B + Send + Sync + 'static,
) -> Arc<Mapping> {
    Arc::new(move |encoded| Some(map(A::decode(encoded).ok()?).encode_to_vec()))
}
