//! Rules per route.

use axum::{Router, error_handling::HandleError, extract::Request};
use fastrand::Rng;
use futures_util::future::join_all;
use tower::buffer::Buffer;
use tower_shield::{Http, Outcome, Shield, ShieldLayer};

use crate::support::*;

#[derive(Clone)]
struct Subject(&'static str);

fn public(shield: &Shield<Http>) -> App {
    App::counting(&shield.public(&["accept-language"], &["page"]))
}

fn as_subject(subject: &'static str, headers: Headers<'_>) -> Request {
    let mut request = request("GET", "/me", headers);
    request.extensions_mut().insert(Subject(subject));
    request
}

fn by_subject(shield: &Shield<Http>) -> App {
    App::counting(&shield.partitioned(|request| Some(request.extensions().get::<Subject>()?.0)))
}

#[tokio::test(start_paused = true)]
async fn a_public_route_keys_on_what_it_lists_and_hides_the_rest() {
    let app = public(&Shield::builder(Http::new().id_param("id")).build());
    let headers = [("host", "a.test"), ("accept-language", "fr"), ("cookie", "a"), ("via", "b")];
    app.get_with("/p?utm_source=x&page=2&id=7&pages=3", &headers).await;

    let seen = app.origin.last();
    assert_eq!(seen.uri, "/p?page=2&id=7");
    assert_eq!(seen.headers, *request("GET", "/", &headers[..2]).headers());
    for (uri, headers, is_hit) in [
        ("/p?page=2&id=7", &headers[..2], true),
        ("/p?page=3&id=7", &headers[..2], false),
        ("/p?page=2&id=8", &headers[..2], false),
        ("/p?page=2&id=7&p%61ge=3", &headers[..2], false),
        ("/p?page=2&id=7", &headers[..1], false),
        ("/p?page=2&id=7", &headers[1..2], false),
    ] {
        assert_eq!(app.get_with(uri, headers).await.is_hit(), is_hit, "{uri} {headers:?}");
    }
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn a_nested_public_route_hides_the_query_in_the_original_uri_too() {
    let mut app = public(&Shield::http());
    app.router = Router::new().nest("/shop", app.router);
    app.get("/shop/p?fbclid=1&page=2").await;

    let seen = app.origin.last();
    assert_eq!(seen.uri, "/p?page=2");
    assert_eq!(seen.extensions.get::<axum::extract::OriginalUri>().unwrap().0, "/shop/p?page=2");
    assert!(app.get("/shop/p?page=2").await.is_hit());
}

/// Two thousand visits to twenty pages, from browsers or with nothing but the URL.
async fn browse(app: &App, from_browsers: bool) -> u64 {
    let mut random = Rng::with_seed(1);
    for _ in 0..100 {
        let visits = (0..20).map(|_| {
            let (page, visitor) = (random.u8(..20), random.u64(..).to_string());
            if !from_browsers {
                return request("GET", &format!("/p?page={page}"), &[]);
            }
            let cookie = format!("_ga=GA1.2.{visitor}");
            let headers = [("cookie", &*cookie), ("x-device-id", &visitor), ("referer", &visitor)];
            request("GET", &format!("/p?utm_term={visitor}&page={page}&fbclid={visitor}"), &headers)
        });
        join_all(visits.map(|visit| app.send(visit))).await;
    }
    app.shield.stats().requests.count(Outcome::Hit)
}

#[tokio::test(start_paused = true)]
async fn browsers_hit_a_public_route_as_often_as_clean_traffic_and_me_stays_private() {
    let clean_hits = browse(&public(&Shield::http()), false).await;
    let shield = Shield::http();
    let mut app = public(&shield);
    let me = App::on(&shield, |layer| layer, |request, _| text(&request.headers, "cookie"));
    app.router = Router::new().nest_service("/me", me.router).fallback_service(app.router);

    assert!(clean_hits > 1900);
    assert_eq!(browse(&app, true).await, clean_hits);
    for seen in app.origin.requests() {
        assert!(seen.headers.is_empty() && !seen.uri.to_string().contains('&'), "{seen:?}");
    }
    for user in ["ann", "bob"] {
        assert_eq!(app.get_with("/me", &[("cookie", user)]).await.body, user);
    }
}

#[tokio::test(start_paused = true)]
async fn caching_per_credential_keeps_each_credential_apart() {
    for name in ["authorization", "proxy-authorization", "cookie", "x-api-key"] {
        let shield = Shield::http().per_credential();
        let app = App::on(&shield, |it| it, move |request, _| text(&request.headers, name));
        for _ in 0..2 {
            let ask = async |user| app.get_with("/me", &[(name, user)]).await.body;
            assert_eq!(join_all(["ann", "bob"].map(ask)).await, ["ann", "bob"]);
            assert_eq!(app.get("/me").await.body, "");
        }
        assert_eq!(app.origin.calls(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_stands_in_for_credentials_and_no_partition_bypasses() {
    let app = by_subject(&Shield::http());
    let ask = async |subject, token| {
        app.send(as_subject(subject, &[("authorization", token)])).await.body
    };
    assert_eq!(
        [ask("ann", "a").await, ask("bob", "a").await, ask("ann", "b").await],
        ["1", "2", "1"]
    );
    for _ in 0..2 {
        let status = app.get("/me").await.header("cache-status");
        assert_eq!(status, "shield; fwd=bypass; detail=no-partition");
    }
}

#[tokio::test(start_paused = true)]
async fn one_invalidation_reaches_every_route_and_partition() {
    let shield = Shield::http();
    let apps = [public(&shield), by_subject(&shield), App::counting(&shield.per_credential())];
    let ask = || join_all(apps.iter().map(|app| app.send(as_subject("ann", &[("cookie", "a")]))));
    ask().await;
    assert!(ask().await.iter().all(Got::is_hit));
    shield.invalidate("/me").await.unwrap();
    assert!(!ask().await.iter().any(Got::is_hit));
}

#[tokio::test(start_paused = true)]
async fn a_head_with_no_copy_is_stripped_on_a_public_route_too() {
    let app = public(&Shield::http());
    app.call("HEAD", "/p?fbclid=1", &[("cookie", "a")]).await;
    let seen = app.origin.last();
    assert!(seen.uri == "/p" && seen.headers.is_empty(), "{seen:?}");
}

/// Puts another layer round the whole app, with or without a `Buffer` between.
fn inside(outer: &Shield<Http>, mut app: App, is_buffered: bool) -> App {
    if is_buffered {
        let buffer = HandleError::new(Buffer::new(app.router, 8), async |_| status(500));
        app.router = Router::new().fallback_service(buffer);
    }
    App { router: app.router.layer(ShieldLayer::new(outer, TTL)), ..app }
}

#[tokio::test(start_paused = true)]
async fn a_layer_further_out_does_not_mix_partitions_up() {
    for (is_buffered, is_partitioned) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let shield = Shield::http();
        let outer =
            if is_partitioned { shield.partitioned(|_| Some("all")) } else { shield.clone() };
        let app = inside(&outer, by_subject(&shield), is_buffered);
        for _ in 0..2 {
            let ask = async |subject| app.send(as_subject(subject, &[])).await.body;
            assert_eq!(join_all(["ann", "bob"].map(ask)).await, ["1", "2"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_further_out_does_not_keep_the_answer_to_a_caller_with_no_partition() {
    for is_buffered in [false, true] {
        let shield = Shield::http();
        let app = inside(&shield, by_subject(&shield), is_buffered);
        assert_eq!(app.get("/me").await.body, "1");
        assert_eq!(app.send(as_subject("ann", &[])).await.body, "2", "buffered: {is_buffered}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_further_out_does_not_mix_credentials_up() {
    let shield = Shield::http();
    let app = App::counting(&shield.per_credential());
    let app = inside(&shield.partitioned(|_| Some("all")), app, false);
    for _ in 0..2 {
        let ask = async |user| app.get_with("/me", &[("authorization", user)]).await.body;
        assert_eq!(join_all(["ann", "bob"].map(ask)).await, ["1", "2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_further_out_does_not_keep_what_bypassed_a_layer_further_in() {
    for is_buffered in [false, true] {
        let shield = Shield::http();
        let app = inside(&shield.partitioned(|_| Some("all")), App::counting(&shield), is_buffered);
        for (user, expected) in [("ann", "1"), ("bob", "2")] {
            let got = app.get_with("/me", &[("authorization", user)]).await;
            assert_eq!(got.body, expected, "buffered: {is_buffered}");
        }
    }
}

/// A `Buffer` calls the inner layer from a task of its own, where no outer layer is in sight.
#[tokio::test(start_paused = true)]
async fn a_bypass_right_behind_a_buffer_is_not_kept_by_a_layer_further_out() {
    use tower::{Layer, ServiceExt};

    let shield = Shield::http();
    let origin = Origin::default().router(|request, _| text(&request.headers, "authorization"));
    let inner = Buffer::new(ShieldLayer::new(&shield, TTL).layer(origin), 8);
    let service = ShieldLayer::new(&shield.partitioned(|_| Some("all")), TTL).layer(inner);
    for user in ["ann", "bob"] {
        let response = service.clone().oneshot(request("GET", "/me", &[("authorization", user)]));
        assert_eq!(Got::read(response.await.unwrap()).await.body, user);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_fallback_carries_nothing_of_one_caller() {
    for sets_cookie in [false, true] {
        let fallback = move |request: &http::Request<()>| {
            let echo = format!("{} {}", request.uri(), text(request.headers(), "cookie"));
            let cookie = sets_cookie.then(|| ("set-cookie".parse().unwrap(), 1.into()));
            let mut response = http::Response::new(echo.into());
            response.headers_mut().extend::<Option<(http::HeaderName, _)>>(cookie);
            Some(response)
        };
        let public = Shield::http().public(&[], &[]);
        let app = App::on(&public, |layer| layer.fallback(fallback), |_, _| status(500));
        let ann = app.get_with("/a?token=ann", &[("cookie", "ann")]);
        let (ann, bob) = tokio::join!(ann, app.get("/a"));
        assert_eq!([ann.body, bob.body], ["/a "; 2]);
        assert_eq!(app.origin.calls(), if sets_cookie { 2 } else { 1 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_header_values_does_not_evict_a_pinned_variant() {
    let app = App::counting(&Shield::builder(Http::new()).max_variants(4).build());
    let home = || request("GET", "/", &[("accept", "text/html")]);
    let pinned = app.shield.pin(app.router.clone(), secs(60), home);
    pinned.latest().await.unwrap();
    for value in 0..20 {
        app.get_with("/", &[("accept", &value.to_string())]).await;
    }
    assert!(app.send(home()).await.is_hit());
}
