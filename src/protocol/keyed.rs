//! The protocol of typed services: the user says what the key is.

use std::{borrow::Borrow, error::Error as StdError, fmt, hash::Hash};

use tower::BoxError;

use super::{
    Accepts, Age, Arrival, Caller, Capture, Captured, Class, Intent, Limits, Note, Protocol,
    Returns, Tags, Target, Unkept, Verdict,
};
use crate::{Bypass, Error, ErrorKind, InvalidateError, Shield, shield::Digest, store::key_size};

/// What a value is taken to weigh when there is no weigher.
const ASSUMED_WEIGHT: usize = 1024;

type Rule<T, R> = Option<Box<dyn Fn(&T) -> R + Send + Sync>>;
type EntryRule<K, Res, R> = Option<Box<dyn Fn(&K, &Res) -> R + Send + Sync>>;

/// The protocol of any `Service<Req>` whose response is `Clone`.
///
/// Requests with equal keys share an answer, so the key must hold all that the answer depends on.
/// Every `Ok` is a found answer, unless [`absence`](Self::absence) or [`classify`](Self::classify)
/// says otherwise. Every `Err` is a failure, and reaches callers as an [`Error`].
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
    /// when the origin does. Without this the gate fails with [`ErrorKind::Absent`].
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

    /// The heap bytes of a response. Without this, each found one counts as 1 KiB.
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

    fn class_of(&self, result: &Result<Res, Error>) -> Class {
        match result {
            Ok(response) if self.is_absent.as_ref().is_some_and(|rule| rule(response)) => {
                Class::Absent
            }
            Ok(response) => self.classify.as_ref().map_or(Class::Found, |rule| rule(response)),
            Err(error) => match (&self.is_personal, error.origin()) {
                (Some(is_personal), Some(error)) if is_personal(error) => Class::Personal,
                _ => Class::Failure,
            },
        }
    }

    pub(crate) fn weigh(&self, key: &K, response: &Res, class: Class) -> usize {
        let assumed = if class == Class::Found { ASSUMED_WEIGHT } else { 0 };
        self.weigher.as_ref().map_or(assumed, |weigh| weigh(key, response))
    }

    fn verdict(&self, key: &K, result: &Result<Res, Error>, max_body: usize) -> Verdict<Self> {
        let class = self.class_of(result);
        let response = match result {
            _ if matches!(class, Class::Private | Class::Personal) => {
                return Verdict::unshared(class);
            }
            Err(error) => return Verdict::failure(error.clone()),
            Ok(response) => response,
        };
        let weight = self.weigh(key, response, class);
        if self.weigher.is_some() && weight > max_body {
            return Verdict::unkept(class, Unkept::TooLarge);
        }
        let tags = self.tags.as_ref().map(|tags| tags(key, response).0).unwrap_or_default();
        let capture =
            Capture { payload: response.clone(), weight, limits: Limits::default(), tags };
        Verdict::new(class, Captured::Answer(capture))
    }
}

impl<Req: 'static, K: Key, Res: Shareable> Protocol for Keyed<Req, K, Res> {
    type Head<'a> = &'a Req;
    type Asked = K;
    type Answer = Res;
    type Fallback = Res;
    type Probe = K;
    type Key = K;

    #[inline]
    fn intent(&self, _: &Req) -> Intent {
        Intent::Read
    }

    #[inline(always)]
    fn with_key<R>(
        &self,
        request: &Req,
        max_key: usize,
        use_key: impl FnOnce(Result<&K, Bypass>) -> R,
    ) -> R {
        let key = (self.key)(request);
        use_key(if key_size(&key) > max_key { Err(Bypass::KeyTooLarge) } else { Ok(&key) })
    }

    fn own_key(key: &K) -> K {
        key.clone()
    }

    fn remember(&self, request: &Req) -> K {
        (self.key)(request)
    }

    fn resource(&self, key: &K) -> Digest {
        (self.name)(key)
    }

    fn from_fallback(response: Res) -> Res {
        response
    }
}

impl<Req: Send + 'static, K: Key, Res: Shareable> Accepts<Req> for Keyed<Req, K, Res> {
    type Held = Req;

    #[inline]
    fn hold(&self, request: Req, _: usize) -> Arrival<Req> {
        Arrival::Whole(request)
    }

    #[inline]
    fn head(request: &Req) -> &Req {
        request
    }

    fn release(request: Req) -> Req {
        request
    }
}

impl<Req: 'static, K: Key, Res: Shareable, Err> Returns<Res, Err> for Keyed<Req, K, Res>
where
    Err: Into<BoxError>,
{
    type Response = Res;
    type Error = Error;

    fn pass(result: Result<Res, Err>) -> Result<Res, Error> {
        result.map_err(|error| Error::from_inner(error.into()))
    }

    fn judge(&self, result: &Result<Res, Error>) -> Verdict<Self> {
        Verdict::unshared(self.class_of(result))
    }

    fn capture(
        &self,
        key: &K,
        result: Result<Res, Err>,
        max_body: usize,
    ) -> impl Future<Output = (Result<Res, Error>, Verdict<Self>)> + Send {
        let result = Self::pass(result);
        let verdict = self.verdict(key, &result, max_body);
        std::future::ready((result, verdict))
    }

    #[inline]
    fn replay(response: &Res, _: Caller<'_, Self>, _: Age, _: Option<Note>) -> Res {
        response.clone()
    }

    #[inline]
    fn refuse(&self, error: Error, _: Option<Note>) -> Result<Res, Error> {
        Err(error)
    }

    #[inline]
    fn turn_away(&self, kind: ErrorKind, _: Option<Note>) -> Result<Res, Error> {
        match (&self.absent, kind) {
            (Some(absent), ErrorKind::Absent) => Ok(absent.clone()),
            _ => Err(Error::new(kind)),
        }
    }
}

impl<Req, K, Res, T: Borrow<K>> Target<Keyed<Req, K, Res>> for T {
    fn name_in(self, protocol: &Keyed<Req, K, Res>) -> Result<Digest, InvalidateError> {
        Ok((protocol.name)(self.borrow()))
    }
}

impl<Req, K, Res> fmt::Debug for Keyed<Req, K, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}
