//! What the layers see of HTTP.

use std::{borrow::Borrow, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};

use super::{
    Head, Http, HttpAnswer, cache_status, capture, conditional, freshness, key,
    owned_key::OwnedKey, refusal, write,
};
use crate::{
    Bypass, Error, ErrorKind,
    protocol::{
        Accepts, Body, Caller, Class, Effect, Intent, Note, Protocol, Reception, Returns,
        SharedBody, Verdict,
    },
    shield::{Digest, Epilogue},
};

impl<'a> Caller<'a, Http> {
    #[inline(always)]
    fn head(self) -> Head<'a> {
        match self {
            Self::Present(head) => head,
            Self::Remembered(request) => Head::of(request),
        }
    }
}

/// Apart, so that a `GET` takes no jump through a table.
fn other_intent(method: &Method) -> Intent {
    match *method {
        Method::HEAD => Intent::Peek,
        Method::OPTIONS | Method::TRACE | Method::CONNECT => Intent::Other,
        _ if method == "QUERY" => Intent::Other,
        _ => Intent::Write,
    }
}

impl Protocol for Http {
    type Head<'a> = Head<'a>;
    type Asked = Request<()>;
    type Answer = HttpAnswer;
    type Fallback = Response<Bytes>;
    type Probe = [u8];
    type Key = OwnedKey;

    #[inline]
    fn intent(&self, head: Head<'_>) -> Intent {
        if matches!(*head.method(), Method::GET) {
            Intent::Read
        } else {
            other_intent(head.method())
        }
    }

    #[inline(always)]
    fn key(&self, head: Self::Head<'_>, max_key: usize) -> Result<impl Borrow<[u8]>, Bypass> {
        self.write_key(head, max_key)
    }

    fn remember(&self, head: Head<'_>) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = head.method().clone();
        *request.uri_mut() = head.uri().clone();
        *request.headers_mut() = head.headers().clone();
        // The gates read a write's id afterwards, and may look in the extensions for it.
        if self.intent(head) == Intent::Write {
            *request.extensions_mut() = head.extensions().clone();
            #[cfg(feature = "axum")]
            request.extensions_mut().remove::<axum::extract::OriginalUri>();
        }
        request
    }

    fn resource(&self, asked: &Request<()>) -> Digest {
        self.naming.resource(asked.uri())
    }

    fn objection(&self, write: Head<'_>) -> Option<ErrorKind> {
        self.objection_to_write(write.uri())
    }

    fn from_fallback(response: Response<Bytes>) -> HttpAnswer {
        let (parts, body) = response.into_parts();
        let line = (parts.status, parts.version);
        HttpAnswer::new(
            line,
            &parts.headers,
            (SharedBody::new(body), None),
            Duration::ZERO,
            None,
            None,
        )
        .0
    }

    fn as_shared(&self, asked: &Request<()>) -> Option<Request<()>> {
        let mut shared = asked.clone();
        self.strip(&mut shared);
        Some(shared)
    }

    fn is_personal(fallback: &HttpAnswer) -> bool {
        fallback.header(http::header::SET_COOKIE).is_some()
    }

    fn is_finer_than(&self, outer: &Self) -> bool {
        self.rules.partitions_apart_from(&outer.rules)
    }

    #[inline(always)]
    fn prefetch(answer: &HttpAnswer) {
        answer.prefetch();
    }

    #[inline(always)]
    fn fits(answer: &HttpAnswer, caller: Caller<'_, Self>) -> bool {
        answer.fits(caller.head().headers())
    }

    fn narrow(key: &OwnedKey, answer: &HttpAnswer, asked: &Request<()>) -> Option<Box<[u8]>> {
        let names = &answer.envelope.selector.as_ref()?.names;
        Some([key.to_vec(), key::selection(asked.headers(), names)].concat().into())
    }
}

#[diagnostic::do_not_recommend]
impl<B: http_body::Body + Send + 'static> Accepts<Request<B>> for Http {
    type Held = Request<B>;

    #[inline(always)]
    fn hold<R: Reception<Request<B>>>(&self, request: Request<B>, _: usize, to: R) -> R::Output {
        to.now(request)
    }

    #[inline]
    fn head(request: &Request<B>) -> Head<'_> {
        let mut head = Head::of(request);
        let body = request.body();
        head.has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        head
    }

    #[inline]
    fn release(request: Request<B>) -> Request<B> {
        request
    }

    fn release_to_share(&self, mut request: Request<B>) -> Request<B> {
        self.strip(&mut request);
        request
    }
}

#[diagnostic::do_not_recommend]
impl<B, E> Returns<Response<B>, E> for Http
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + 'static,
    E: Send + 'static,
{
    type Response = Response<Body<B>>;
    type Error = E;

    #[inline]
    fn pass(result: Result<Response<B>, E>) -> Result<Self::Response, E> {
        result.map(|response| response.map(Body::untouched))
    }

    fn judge(&self, result: &Result<Self::Response, E>) -> Verdict<Self> {
        result.as_ref().map_or_else(|_| Verdict::unshared(Class::Failure), capture::judge)
    }

    async fn capture(
        &self,
        asked: &Request<()>,
        result: Result<Response<B>, E>,
        max_body: usize,
    ) -> (Result<Self::Response, E>, Verdict<Self>) {
        match result {
            Ok(response) => {
                let (response, verdict) = self.capture_response(asked, response, max_body).await;
                (Ok(response), verdict)
            }
            Err(error) => (Err(error), Verdict::failure(Error::new(ErrorKind::Origin))),
        }
    }

    #[inline(always)]
    fn replay(
        answer: &HttpAnswer,
        caller: Caller<'_, Self>,
        age: Duration,
        note: Option<Note>,
    ) -> Self::Response {
        answer.replay_for(caller.head(), age, note)
    }

    #[inline]
    fn refuse(&self, error: Error, note: Option<Note>) -> Result<Self::Response, E> {
        Ok(refusal::response(&error, note))
    }

    fn add_age(response: &mut Self::Response, age: Duration) {
        freshness::add_age(response.headers_mut(), age);
    }

    #[inline]
    fn annotate(response: &mut Self::Response, shared_for: Option<&Request<()>>, note: Note) {
        cache_status::append(response.headers_mut(), note);
        if let Some(asked) = shared_for
            && response.status() == StatusCode::OK
            && conditional::has_validator(response.headers())
            && conditional::is_unmodified(asked.headers(), |name| response.headers().get(name))
        {
            conditional::make_not_modified(response);
        }
    }

    async fn await_write(
        &self,
        result: Result<Response<B>, E>,
        _max_body: usize,
    ) -> Result<Self::Response, E> {
        Ok(write::read_ahead(result?).await)
    }

    fn follow_stream(response: &mut Self::Response, epilogue: impl FnOnce() -> Epilogue) {
        if capture::length(response.headers(), response.body()).is_none() {
            response.body_mut().follow_with(epilogue);
        }
    }

    fn effects(
        &self,
        asked: &Request<()>,
        response: Option<&Self::Response>,
        effect: &mut dyn FnMut(Effect<'_, Self>),
    ) {
        self.write_effects(asked, response.map(|it| (it.status(), it.headers())), effect);
    }
}
