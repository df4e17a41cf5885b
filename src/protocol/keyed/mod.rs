//! The protocol of typed services: the user says what the key is.

mod protocol;

use std::{error::Error as StdError, fmt, hash::Hash};

use super::{Class, Tags};
use crate::{Shield, shield::Digest};

type Rule<T, R> = Option<Box<dyn Fn(&T) -> R + Send + Sync>>;
type EntryRule<K, Res, R> = Option<Box<dyn Fn(&K, &Res) -> R + Send + Sync>>;

/// The protocol of any `Service<Req>` whose response is `Clone`.
///
/// Requests with equal keys share an answer, so the key must hold all that the answer depends on.
/// Every `Ok` is a found answer, unless [`absence`](Self::absence) or [`classify`](Self::classify)
/// says otherwise. Every `Err` is a failure, and reaches callers as an [`Error`](crate::Error).
///
/// ```
/// use tower_shield::{Keyed, Shield};
///
/// struct GetUser { id: u64 }
///
/// let users = Keyed::new(|request: &GetUser| request.id)
///     .absence(None, Option::is_none)
///     .weigher(|_id, name: &Option<String>| name.as_ref().map_or(0, String::len));
/// let shield = Shield::builder(users).build();
/// ```
pub struct Keyed<Req, K, Res> {
    key: Box<dyn Fn(&Req) -> K + Send + Sync>,
    /// A fleet swaps in a name that is the same on every node.
    pub(crate) name: fn(&K) -> Digest,
    absent: Option<Res>,
    is_absent: Rule<Res, bool>,
    classify: Rule<Res, Class>,
    is_personal: Rule<dyn StdError + Send + Sync, bool>,
    weigher: EntryRule<K, Res, usize>,
    tags: EntryRule<K, Res, Tags>,
}

/// A key of a typed service.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a shield's key",
    note = "a key must be `Hash + Eq + Clone + Send + Sync + 'static`"
)]
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Hash + Eq + Clone + Send + Sync + 'static> Key for T {}

/// A response of a typed service.
#[diagnostic::on_unimplemented(
    message = "a shield can't share a response of type `{Self}` among callers",
    note = "it must be `Clone + Send + Sync + 'static`: derive `Clone`, or return it in an `Arc`"
)]
pub trait Shareable: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Shareable for T {}

impl<Req: 'static, K: Key, Res: Shareable> Shield<Keyed<Req, K, Res>> {
    /// A shield for a typed service, with default settings. See [`Keyed`].
    pub fn keyed(key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        Self::builder(Keyed::new(key)).build()
    }
}

impl<Req: 'static, K: Key, Res: Shareable> Keyed<Req, K, Res> {
    /// Keys each request with `key`.
    pub fn new(key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        Self {
            key: Box::new(key),
            name: Digest::of_local_resource,
            absent: None,
            is_absent: None,
            classify: None,
            is_personal: None,
            weigher: None,
            tags: None,
        }
    }

    /// Says what absence looks like: `value` is what the gate answers, and `is_absent` knows one
    /// when the origin does. Without this the gate fails with [`Absent`](crate::ErrorKind::Absent).
    #[must_use]
    pub fn absence(
        mut self,
        value: Res,
        is_absent: impl Fn(&Res) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.absent = Some(value);
        self.is_absent = Some(Box::new(is_absent));
        self
    }

    /// Classifies the responses that aren't absent, for those that carry a failure or are private.
    #[must_use]
    pub fn classify(mut self, classify: impl Fn(&Res) -> Class + Send + Sync + 'static) -> Self {
        self.classify = Some(Box::new(classify));
        self
    }

    /// Picks out errors that are the caller's fault, not the origin's. They are
    /// [`Class::Personal`]: not shared, not covered by a stale copy, and no matter for the breaker.
    #[must_use]
    pub fn personal_errors(
        mut self,
        is_personal: impl Fn(&(dyn StdError + Send + Sync + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.is_personal = Some(Box::new(is_personal));
        self
    }

    /// The heap bytes of a response. Without this, each found one counts as 1 KiB. One that weighs
    /// more than [`max_body`](crate::ShieldBuilder::max_body) is neither stored nor shared.
    #[must_use]
    pub fn weigher(mut self, weigh: impl Fn(&K, &Res) -> usize + Send + Sync + 'static) -> Self {
        self.weigher = Some(Box::new(weigh));
        self
    }

    /// The tags of a response.
    #[must_use]
    pub fn tags(mut self, tags: impl Fn(&K, &Res) -> Tags + Send + Sync + 'static) -> Self {
        self.tags = Some(Box::new(tags));
        self
    }
}

impl<Req, K, Res> fmt::Debug for Keyed<Req, K, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}
