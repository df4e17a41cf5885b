//! What a user's fallback answers.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Version};
use prost::Message;
use tonic::{Code, Status};

use super::{frame, status};
use crate::{
    HttpAnswer,
    protocol::{SharedBody, http::headers::put},
};

/// What a [fallback](crate::ShieldLayer::fallback) answers a gRPC call with.
///
/// ```
/// # use std::time::Duration;
/// # use tower_shield::{Shield, ShieldLayer, grpc::Fallback};
/// # #[derive(prost::Message)] struct GetUser { #[prost(uint64, tag = "1")] id: u64 }
/// # #[derive(prost::Message)] struct User {
/// #     #[prost(uint64, tag = "1")] id: u64,
/// #     #[prost(string, tag = "2")] name: String,
/// # }
/// const GET: &str = "/users.Users/Get";
///
/// let layer = ShieldLayer::new(&Shield::grpc([GET]), Duration::from_secs(300)).fallback(|request| {
///     let GetUser { id } = request.message(GET)?;
///     Some(Fallback::message(&User { id, name: "A user".into() }))
/// });
/// ```
#[derive(Debug)]
pub struct Fallback(pub(super) HttpAnswer);

impl Fallback {
    /// A message, with the status `OK`.
    pub fn message(message: &impl Message) -> Self {
        let mut trailers = HeaderMap::new();
        put(&mut trailers, Status::GRPC_STATUS, i32::from(Code::Ok).into());
        let body = (frame::of(&message.encode_to_vec()), Some(&trailers));
        Self::new(&status::response_headers(), body)
    }

    /// A status, with no message.
    pub fn status(status: Status) -> Self {
        Self::new(status.into_http::<()>().headers(), (Bytes::new(), None))
    }

    fn new(headers: &HeaderMap, (data, trailers): (Bytes, Option<&HeaderMap>)) -> Self {
        let (line, body) = ((StatusCode::OK, Version::HTTP_2), (SharedBody::new(data), trailers));
        Self(HttpAnswer::new(line, headers, body, Duration::ZERO, None, None).0)
    }
}
