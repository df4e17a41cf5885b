//! The requests that are sent, and the origin that answers them.

use std::{convert::Infallible, fmt::Write, hint::black_box, pin::pin};

use axum::{Router, body::Body, extract::Request, response::Response, routing::get};
use bytes::{Buf, Bytes, BytesMut};
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode, Uri,
    header::{CONTENT_TYPE, ETAG},
};
use http_body_util::BodyExt;
use shield_benches::{
    Calls,
    workload::{Ask, call, forever},
};
use tower::{Service, service_fn};

pub type Headers = &'static [(&'static str, &'static str)];

pub const API_CLIENT: Headers = &[("host", "api.example.com"), ("accept", "application/json")];
pub const SIGNED_IN: Headers =
    &[("host", "api.example.com"), ("authorization", "Bearer 0123456789abcdef")];
/// Chrome's request for a page, after a proxy.
pub const BROWSER: Headers = &[
    ("host", "shop.example.com"),
    ("connection", "keep-alive"),
    ("cache-control", "max-age=0"),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Windows""#),
    ("upgrade-insecure-requests", "1"),
    (
        "user-agent",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) \
         Chrome/140.0.0.0 Safari/537.36",
    ),
    (
        "accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,\
         */*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    ),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-user", "?1"),
    ("sec-fetch-dest", "document"),
    ("referer", "https://shop.example.com/search?q=shoes"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en-US;q=0.9,en;q=0.8"),
    ("priority", "u=0, i"),
    ("x-forwarded-for", "203.0.113.7"),
    ("x-forwarded-proto", "https"),
    ("x-request-id", "6f1c2f0e-8a55-4c5b-9d3e-2b7a1f4e9c10"),
];

/// What a handler that knows of caches adds to its content type, beside an `ETag`.
pub const CACHE_AWARE: Headers = &[
    ("cache-control", "public, max-age=3600"),
    ("vary", "accept-encoding"),
    ("content-language", "en"),
    ("x-content-type-options", "nosniff"),
];

#[derive(Clone, Copy)]
pub struct Shape {
    pub keys: u64,
    pub body: usize,
    pub headers: Headers,
    /// The length of the query, roughly.
    pub query: usize,
    /// With any, the origin also gives each answer an `ETag` of its own.
    pub response_headers: Headers,
}

pub const USUAL: Shape =
    Shape { keys: 10_000, body: 1024, headers: API_CLIENT, query: 0, response_headers: &[] };

/// Parses each URI from a buffer that it has just written, as a server does. Taken from a table,
/// they would add the table's own cache misses to each contender's cost.
pub struct Client {
    shape: Shape,
    buffer: BytesMut,
    query: String,
    /// Their values have reference counts, as a server's do.
    headers: HeaderMap,
}

/// It starts afresh, so that the threads share no count.
impl Clone for Client {
    fn clone(&self) -> Self {
        Self::new(self.shape)
    }
}

impl Client {
    pub fn new(shape: Shape) -> Self {
        let params: Vec<_> =
            (0..shape.query / 20).map(|n| format!("filter{n:03}=some-text")).collect();
        let query =
            if params.is_empty() { String::new() } else { format!("?{}", params.join("&")) };
        let header = |&(name, value): &(_, _)| {
            (HeaderName::from_static(name), HeaderValue::from_str(value).expect("a header"))
        };
        Self {
            shape,
            buffer: BytesMut::new(),
            query,
            headers: shape.headers.iter().map(header).collect(),
        }
    }

    #[inline]
    fn request(&mut self, id: u64) -> Request {
        write!(self.buffer, "/users/{id}{}", self.query).expect("room");
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_maybe_shared(self.buffer.split().freeze()).expect("a path");
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// Sends a request and reads its whole answer, which must be the origin's 200.
    pub fn asking<S: Server>(&self, service: S) -> impl Ask + use<S> {
        self.expecting(service, Expect::Found)
    }

    pub fn expecting<S: Server>(&self, mut service: S, expect: Expect) -> impl Ask + use<S> {
        let mut client = self.clone();
        async move |id| {
            let request = black_box(client.request(id));
            let (head, body) = black_box(call(&mut service, request).await).into_parts();
            let (mut body, mut length) = (pin!(body), 0);
            while let Some(Ok(frame)) = body.frame().await {
                length += frame.data_ref().map_or(0, Buf::remaining);
            }
            match expect {
                Expect::Found => {
                    assert_eq!((head.status, length), (StatusCode::OK, client.shape.body))
                }
                Expect::Absent => assert_eq!(head.status, StatusCode::NOT_FOUND),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Expect {
    Found,
    Absent,
}

/// An HTTP service, with any body.
pub trait Server: Service<Request, Response = Response<Self::Body>> + Clone + Sync {
    type Body: http_body::Body;
}

impl<S, B: http_body::Body> Server for S
where
    S: Service<Request, Response = Response<B>> + Clone + Sync,
{
    type Body = B;
}

/// Answers at once with JSON of one length.
#[derive(Clone, Copy)]
pub struct Origin {
    text: &'static [u8],
    /// An origin behind a cache counts its calls, and gives each answer a buffer of its own.
    calls: Option<&'static Calls>,
}

impl Origin {
    pub fn constant(length: usize) -> Self {
        Self { text: vec![b'7'; length].leak(), calls: None }
    }

    pub fn counting(length: usize, calls: &Calls) -> Self {
        Self { calls: Some(forever(calls.clone())), ..Self::constant(length) }
    }

    #[inline]
    pub fn respond<B: From<Bytes>>(self) -> Response<B> {
        let body = match self.calls {
            Some(calls) => {
                calls.record();
                Bytes::copy_from_slice(self.text)
            }
            None => Bytes::from_static(self.text),
        };
        let mut response = Response::new(B::from(body));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    pub fn service<B: From<Bytes> + 'static>(
        self,
    ) -> impl Service<Request, Response = Response<B>, Error = Infallible, Future: Send + 'static> + Copy
    {
        service_fn(move |_| async move { Ok(self.respond()) })
    }

    pub fn router(self) -> Router {
        Router::new().route("/users/{id}", get(move || async move { self.respond::<Body>() }))
    }

    pub fn router_adding(self, headers: Headers) -> Router {
        if headers.is_empty() {
            return self.router();
        }
        let handler = move || async move {
            let mut response = self.respond::<Body>();
            for &(name, value) in headers {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            ([(ETAG, format!("\"{:016x}\"", fastrand::u64(..)))], response)
        };
        Router::new().route("/users/{id}", get(handler))
    }
}
