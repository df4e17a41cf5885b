//! Requests and responses byte by byte, for what generated code would never send.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::rig::Link;

pub fn frame(message: &[u8]) -> Vec<u8> {
    flagged(0, message)
}

pub fn flagged(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}

pub fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

pub fn data(bytes: &[u8]) -> Frame<Bytes> {
    Frame::data(Bytes::copy_from_slice(bytes))
}

pub fn body(frames: impl futures_util::Stream<Item = Frame<Bytes>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(futures_util::StreamExt::map(frames, Ok::<_, Status>)))
}

pub fn whole(bytes: &[u8]) -> Body {
    body(tokio_stream::iter([data(bytes)]))
}

pub fn request(path: &str, metadata: &[(&'static str, &str)], body: Body) -> http::Request<Body> {
    let mut request = http::Request::post(path).body(body).unwrap();
    *request.headers_mut() = headers(&[("content-type", "application/grpc"), ("te", "trailers")]);
    request.headers_mut().extend(headers(metadata));
    request
}

#[derive(Debug)]
pub struct Heard {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Heard {
    pub fn cache_status(&self) -> &str {
        self.headers["cache-status"].to_str().unwrap()
    }
}

pub async fn send(link: &Link, request: http::Request<Body>) -> Heard {
    let (parts, body) = link.clone().oneshot(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap();
    Heard { headers: parts.headers, trailers: body.trailers().cloned(), body: body.to_bytes() }
}
