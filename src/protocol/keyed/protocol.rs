//! What the layers see of a typed service.

use std::{borrow::Borrow, time::Duration};

use tower::BoxError;

use super::{Key, Keyed, Shareable};
use crate::{
    Bypass, Error, ErrorKind, InvalidateError,
    protocol::{
        Accepts, Caller, Capture, Captured, Class, Intent, Limits, Note, Protocol, Reception,
        Returns, Target, Unkept, Verdict,
    },
    shield::Digest,
    store::key_size,
};

/// What a value is taken to weigh when there is no weigher.
const ASSUMED_WEIGHT: usize = 1024;

impl<Req: 'static, K: Key, Res: Shareable> Keyed<Req, K, Res> {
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
    fn key(&self, request: Self::Head<'_>, max_key: usize) -> Result<impl Borrow<K>, Bypass> {
        let key = (self.key)(request);
        if key_size(&key) > max_key { Err(Bypass::KeyTooLarge) } else { Ok(key) }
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

    #[inline(always)]
    fn hold<R: Reception<Req>>(&self, request: Req, _: usize, to: R) -> R::Output {
        to.now(request)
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
    fn replay(response: &Res, _: Caller<'_, Self>, _: Duration, _: Option<Note>) -> Res {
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
