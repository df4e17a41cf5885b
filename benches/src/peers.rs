//! The HTTP peers, each set up as its own documentation shows.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    error_handling::HandleErrorLayer,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use hitbox::{
    Config,
    concurrency::BroadcastConcurrencyManager,
    policy::{ConcurrencyLimit, PolicyConfig},
};
use hitbox_backend::format::BincodeFormat;
use hitbox_http::{
    CacheableHttpResponse,
    extractors::{Method as MethodKey, path::PathExtractor},
    predicates::{request, response},
};
use hitbox_moka::MokaBackend;
use http_body_util::Full;
use tower::{BoxError, ServiceBuilder};
use tower_http_cache::prelude::InMemoryBackend;

pub const AXUM_RESPONSE_CACHE: &str = "axum-response-cache";
pub const TOWER_HTTP_CACHE: &str = "tower-http-cache";
pub const HITBOX: &str = "hitbox";
pub const HAND_WRITTEN: &str = "hand-written moka";

/// How long a peer keeps answers, and how many.
#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub ttl: Duration,
    pub entries: u64,
}

/// It has no bound on its entries.
pub fn axum_response_cache(app: Router, keep: Keep) -> Router {
    app.layer(axum_response_cache::CacheLayer::with_lifespan(keep.ttl).use_stale_on_failure())
}

/// With the negative TTL and the stale window of its quick start, scaled to the TTL.
pub fn tower_http_cache_layer(keep: Keep) -> tower_http_cache::CacheLayer<InMemoryBackend> {
    tower_http_cache::CacheLayer::builder(InMemoryBackend::new(keep.entries))
        .ttl(keep.ttl)
        .negative_ttl(keep.ttl / 12)
        .stale_while_revalidate(keep.ttl / 4)
        .refresh_before(keep.ttl / 24)
        .build()
}

/// It needs a body that is `Sync`, which axum's isn't, and it can fail, which a route can't.
pub fn tower_http_cache(app: Router, keep: Keep) -> Router {
    let layers = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: BoxError| StatusCode::BAD_GATEWAY))
        .layer(tower_http_cache_layer(keep))
        .and_then(async |response| {
            Ok::<_, Infallible>(Whole::read(response).await.with(Full::new))
        });
    app.layer(layers)
}

/// Keeps each 200 to a GET of `/users/{id}`, with its dogpile prevention on, in its fast format.
pub fn hitbox(app: Router, keep: Keep) -> Router {
    let one_load = ConcurrencyLimit::new(1).expect("a limit in range");
    let config = Config::builder()
        .request_predicate(request::Method::new(Method::GET).expect("a method"))
        .response_predicate(response::StatusCode::new(StatusCode::OK))
        .extractor(MethodKey::new().path("/users/{id}"))
        .policy(PolicyConfig::builder().ttl(keep.ttl).concurrency(one_load).build())
        .build();
    let loads =
        BroadcastConcurrencyManager::<Result<CacheableHttpResponse<Body>, Infallible>>::new();
    let layer = hitbox_tower::Cache::builder()
        .backend(
            MokaBackend::builder().max_entries(keep.entries).value_format(BincodeFormat).build(),
        )
        .config(config)
        .concurrency_manager(loads)
        .build();
    app.layer(layer)
}

pub fn hand_written(app: Router, keep: Keep) -> Router {
    app.layer(from_fn_with_state(moka_cache(keep), through_moka))
}

/// One `Arc` round the cache, as the state is cloned for each request and moka's handle has many.
type MokaCache = Arc<moka::future::Cache<String, Whole>>;

fn moka_cache(keep: Keep) -> MokaCache {
    let cache = moka::future::Cache::builder().max_capacity(keep.entries).time_to_live(keep.ttl);
    Arc::new(cache.build())
}

/// Keeps each 200 by its URL, with one load at a time, and deletes it after a write.
async fn through_moka(State(cache): State<MokaCache>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let key = uri.path_and_query().map_or("/", |key| key.as_str());
    if request.method() != Method::GET {
        let response = next.run(request).await;
        cache.invalidate(key).await;
        return response;
    }
    let load = async {
        let whole = Whole::read(next.run(request).await).await;
        if whole.status == StatusCode::OK { Ok(whole) } else { Err(whole) }
    };
    cache.try_get_with_by_ref(key, load).await.unwrap_or_else(Arc::unwrap_or_clone).with(Body::from)
}

/// A response whose body has been read.
#[derive(Clone)]
struct Whole {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Whole {
    async fn read(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.expect("a body in memory");
        Self { status: head.status, headers: head.headers, body }
    }

    fn with<B>(self, body: impl FnOnce(Bytes) -> B) -> Response<B> {
        let mut response = Response::new(body(self.body));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}
