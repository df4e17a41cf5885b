//! Sends requests over loopback sockets, and judges each answer.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    http::{
        Method, Request, Response, StatusCode,
        header::{CACHE_STATUS, RETRY_AFTER},
        request::Builder,
    },
};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::timeout};
use tower::BoxError;

use super::database::{USERS, User};

/// Each carries up to 200 requests at a time over HTTP/2, so thousands can be in flight under an
/// ordinary limit of 1,024 open files.
const CONNECTIONS: usize = 32;
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A request, by the id of its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Read(u64),
    Write(u64),
}

/// What the client makes of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The current user, or 404 for an id that doesn't exist.
    Right,
    /// Also right, but marked as a copy past its TTL.
    Stale,
    /// Older than a write that was acknowledged before the request was sent, another user's, or
    /// 404 for a user who exists.
    Wrong,
    /// Turned away with 429, or with 503 and a time to retry.
    Refused,
    /// Any other status, or a broken connection.
    Error,
    /// No answer in 30 s.
    Stranded,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub ask: Ask,
    pub sent: Instant,
    pub latency: Duration,
    pub verdict: Verdict,
}

pub struct Client {
    connections: Vec<SendRequest<Body>>,
    next: AtomicUsize,
    /// The newest version of each user that a write has returned.
    acknowledged: Mutex<HashMap<u64, u64>>,
}

impl Client {
    /// Requests go to the servers in turn.
    pub async fn connect(servers: &[SocketAddr]) -> Result<Self, BoxError> {
        let mut connections = Vec::new();
        for &server in servers.iter().cycle().take(CONNECTIONS) {
            connections.push(connect(server).await?);
        }
        Ok(Self { connections, next: AtomicUsize::new(0), acknowledged: Mutex::default() })
    }

    pub async fn send(&self, ask: Ask) -> Sample {
        let (method, id) = match ask {
            Ask::Read(id) => (Method::GET, id),
            Ask::Write(id) => (Method::PUT, id),
        };
        let oldest = self.acknowledged.lock().get(&id).copied().unwrap_or(0);
        let request = Request::builder().method(method).uri(format!("http://localhost/users/{id}"));
        let turn = self.next.fetch_add(1, Ordering::Relaxed) % self.connections.len();
        let (connection, sent) = (self.connections[turn].clone(), Instant::now());
        let verdict = match timeout(PATIENCE, exchange(connection, request)).await {
            Ok(Ok(response)) => self.judge(ask, id, oldest, &response),
            Ok(Err(_)) => Verdict::Error,
            Err(_) => Verdict::Stranded,
        };
        Sample { ask, sent, latency: sent.elapsed(), verdict }
    }

    fn judge(&self, ask: Ask, id: u64, oldest: u64, response: &Response<Bytes>) -> Verdict {
        let user = match response.status() {
            StatusCode::OK => serde_json::from_slice::<User>(response.body()).ok(),
            StatusCode::NOT_FOUND if USERS.contains(&id) => return Verdict::Wrong,
            StatusCode::NOT_FOUND => return Verdict::Right,
            _ if is_refusal(response) => return Verdict::Refused,
            _ => return Verdict::Error,
        };
        let Some(user) = user.filter(|user| user.id == id && user.version >= oldest) else {
            return Verdict::Wrong;
        };
        if ask == Ask::Write(id) {
            let mut acknowledged = self.acknowledged.lock();
            let newest = acknowledged.entry(id).or_default();
            *newest = user.version.max(*newest);
        }
        if is_marked(response, "stale") { Verdict::Stale } else { Verdict::Right }
    }
}

pub async fn connect(server: SocketAddr) -> Result<SendRequest<Body>, BoxError> {
    let socket = TcpStream::connect(server).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Sends a request with no body, and reads the whole response.
pub async fn exchange(
    mut connection: SendRequest<Body>,
    request: Builder,
) -> Result<Response<Bytes>, BoxError> {
    let (head, body) = connection.send_request(request.body(Body::empty())?).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

pub fn is_refusal<B>(response: &Response<B>) -> bool {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::SERVICE_UNAVAILABLE => response.headers().contains_key(RETRY_AFTER),
        _ => false,
    }
}

/// Whether `Cache-Status` has this word in it.
pub fn is_marked<B>(response: &Response<B>, word: &str) -> bool {
    let status = response.headers().get(CACHE_STATUS).and_then(|value| value.to_str().ok());
    status.is_some_and(|status| status.contains(word))
}
