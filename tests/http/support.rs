//! An axum app behind the preset, whose origin keeps a record of what reaches it.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{AppendHeaders, IntoResponse, Response},
};
use futures_util::future::join_all;
use http::{HeaderMap, StatusCode, request::Parts};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_shield::{Http, Shield, ShieldLayer};

pub const TTL: Duration = Duration::from_secs(100);
pub const LOAD_TIME: Duration = Duration::from_millis(100);
pub const HIT: &str = "shield; hit";

pub type Headers<'a> = &'a [(&'a str, &'a str)];

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<Vec<Parts>>>);

impl Origin {
    /// Answers every path after [`LOAD_TIME`]. `answer` is told which call this is, from 1.
    pub fn router<R: IntoResponse>(
        &self,
        answer: impl Fn(&Parts, usize) -> R + Clone + Send + Sync + 'static,
    ) -> Router {
        let origin = self.clone();
        Router::new().fallback(move |request: Parts| async move {
            origin.0.lock().push(request.clone());
            let response = answer(&request, origin.calls()).into_response();
            sleep(LOAD_TIME).await;
            response
        })
    }

    pub fn calls(&self) -> usize {
        self.0.lock().len()
    }

    pub fn requests(&self) -> Vec<Parts> {
        self.0.lock().clone()
    }

    pub fn last(&self) -> Parts {
        self.requests().pop().expect("nothing reached the origin")
    }
}

#[derive(Clone)]
pub struct App {
    pub shield: Shield<Http>,
    pub origin: Origin,
    pub router: Router,
}

impl App {
    pub fn new<R: IntoResponse>(
        answer: impl Fn(&Parts, usize) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::on(&Shield::http(), |layer| layer, answer)
    }

    /// Answers with the number of the call, and these headers.
    pub fn with_headers(headers: Headers<'static>) -> Self {
        Self::new(move |_, call| (AppendHeaders(headers.to_vec()), call.to_string()))
    }

    pub fn counting(shield: &Shield<Http>) -> Self {
        Self::on(shield, |layer| layer, |_, call| call.to_string())
    }

    pub fn on<R: IntoResponse>(
        shield: &Shield<Http>,
        adjust: impl FnOnce(ShieldLayer<Http>) -> ShieldLayer<Http>,
        answer: impl Fn(&Parts, usize) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        let origin = Origin::default();
        let layer = adjust(ShieldLayer::new(shield, TTL).without_refresh());
        Self { shield: shield.clone(), router: origin.router(answer).layer(layer), origin }
    }

    pub async fn open(&self, request: Request) -> Response {
        self.router.clone().oneshot(request).await.unwrap()
    }

    pub async fn send(&self, request: Request) -> Got {
        Got::read(self.open(request).await).await
    }

    pub async fn call(&self, method: &str, uri: &str, headers: Headers<'_>) -> Got {
        self.send(request(method, uri, headers)).await
    }

    pub async fn get(&self, uri: &str) -> Got {
        self.get_with(uri, &[]).await
    }

    pub async fn get_with(&self, uri: &str, headers: Headers<'_>) -> Got {
        self.call("GET", uri, headers).await
    }

    pub async fn get_at_once(&self, uri: &str, callers: usize) -> Vec<Got> {
        join_all((0..callers).map(|_| self.get(uri))).await
    }

    /// Reads each of `uris`, makes a change, and returns those that then had to be loaded again.
    pub async fn dropped_by<'a>(&self, uris: &[&'a str], change: impl Future) -> Vec<&'a str> {
        join_all(uris.iter().map(|uri| self.get(uri))).await;
        change.await;
        let again = join_all(uris.iter().map(|uri| self.get(uri))).await;
        uris.iter().zip(again).filter(|(_, got)| !got.is_hit()).map(|(uri, _)| *uri).collect()
    }
}

pub fn request(method: &str, uri: &str, headers: Headers<'_>) -> Request {
    let start = Request::builder().method(method).uri(uri);
    let request = headers.iter().fold(start, |request, &(name, value)| request.header(name, value));
    request.body(Body::empty()).unwrap()
}

/// A header's first value, or nothing if there is none.
pub fn text(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()).into()).unwrap_or_default()
}

pub fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

#[derive(Debug)]
pub struct Got {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Got {
    pub async fn read(response: Response<impl http_body::Body<Error: std::fmt::Debug>>) -> Self {
        let (parts, body) = response.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into();
        Self { status: parts.status, headers: parts.headers, body }
    }

    pub fn header(&self, name: &str) -> String {
        text(&self.headers, name)
    }

    pub fn is_hit(&self) -> bool {
        self.header("cache-status") == HIT
    }
}
