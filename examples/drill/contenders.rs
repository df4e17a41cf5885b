//! The two things under test: a plain cache, and the shield.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header::CONTENT_TYPE},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use moka::sync::Cache;
use tower_shield::{Breaker, Http, KnownIds, Limit, Shield, ShieldLayer};

use super::rig::{Contender, USERS, service::user_id};

pub const PLAIN_CACHE: Contender = Contender { name: "plain cache", wrap: plain_cache };
pub const SHIELD: Contender =
    Contender { name: "shield", wrap: |app, ttl| app.layer(shield_layer(&Shield::http(), ttl, 1)) };

/// Calls a second that the shield lets through to the origin. About what `capacity` advises.
pub const RATE: u32 = 600;
/// How many calls may go at once after a quiet time. Enough to warm the largest batch.
pub const BURST: u32 = 1000;

/// The same settings serve every scene. The limit is split evenly between the nodes.
pub fn shield_layer(shield: &Shield<Http>, ttl: Duration, nodes: u32) -> ShieldLayer<Http> {
    let known = KnownIds::<u64>::new(USERS.count());
    known.load(USERS);
    // The drill's TTLs are seconds where real ones are minutes, so the breaker is quicker too.
    let breaker =
        Breaker::default().window(Duration::from_secs(1)).open_for(Duration::from_millis(500));

    ShieldLayer::new(shield, ttl)
        .gate(&known, user_id)
        .limit(&Limit::new(RATE / nodes, Duration::from_secs(1)).burst(BURST / nodes))
        .breaker(breaker)
}

/// Cache-aside as it is usually written: keep each 200 for a fixed TTL, and delete after a write.
fn plain_cache(app: Router, ttl: Duration) -> Router {
    app.layer(from_fn_with_state(Cache::builder().time_to_live(ttl).build(), cache_aside))
}

async fn cache_aside(
    State(cache): State<Cache<String, Bytes>>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let key = request.uri().path().to_owned();
    if request.method() != Method::GET {
        let response = next.run(request).await;
        cache.invalidate(&key);
        return Ok(response);
    }
    if let Some(body) = cache.get(&key) {
        return Ok(([(CONTENT_TYPE, "application/json")], body).into_response());
    }
    let (head, body) = next.run(request).await.into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    if head.status == StatusCode::OK {
        cache.insert(key, body.clone());
    }
    Ok(Response::from_parts(head, Body::from(body)))
}
