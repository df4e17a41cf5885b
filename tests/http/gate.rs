//! The id that a gate finds in a URL is the one that the handler gets.

use std::{borrow::Cow, collections::HashMap};

use axum::{
    Router,
    extract::{Path, Query},
    routing::any,
};
use tower::ServiceExt;
use tower_shield::{Head, Http, KnownIds, Shield, ShieldLayer};

use crate::support::*;

const GATED: &str = "shield; detail=gated";

/// Each handler answers with the name that axum gives it.
fn app(
    names: &[&str],
    name: fn(Head<'_>) -> Option<Cow<'_, str>>,
) -> impl AsyncFn(&str, &str) -> Got + use<> {
    let known = KnownIds::<String>::new(100).seed(1);
    known.load(names.iter().map(|&name| name.to_owned()));
    let shield = Shield::builder(Http::new().id_param("name")).build();
    let in_query = async |Query(mut query): Query<HashMap<String, String>>| {
        query.remove("name").unwrap_or_default()
    };
    let router = Router::new()
        .route("/users/{name}", any(async |Path(name): Path<String>| name))
        .route(
            "/teams/{team}/users/{name}/posts",
            any(async |Path((_, name)): Path<(u8, String)>| name),
        )
        .route("/v{version}/files/{*name}", any(async |Path((_, name)): Path<(u8, String)>| name))
        .route("/users", any(in_query))
        .fallback("another page")
        .layer(ShieldLayer::new(&shield, TTL).gate(&known, move |it| Some(name(it)?.into_owned())));
    async move |method, uri| {
        Got::read(router.clone().oneshot(request(method, uri, &[])).await.unwrap()).await
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_in_the_path_is_judged_decoded() {
    let ids =
        [("a@b.c", "a%40b.c"), ("zoë", "zo%C3%aB"), ("a/b c+", "a%2Fb%20c+"), ("%41", "%2541")];
    let call = app(&ids.map(|(name, _)| name), |it| it.path_param("/users/{name}"));
    for (name, sent) in ids {
        assert_eq!(call("GET", &format!("/users/{sent}?page=2")).await.body, name);
    }

    for unknown in ["/users/A", "/users/%41"] {
        assert_eq!(call("GET", unknown).await.header("cache-status"), GATED);
    }
    call("PUT", "/users/%41").await;
    assert_eq!(call("GET", "/users/A").await.body, "A");
    assert_eq!(call("GET", "/users/%FF").await.status, 400, "it is left to the handler");
}

#[tokio::test(start_paused = true)]
async fn only_a_path_that_matches_the_route_has_an_id() {
    let call = app(&["ann"], |it| it.path_param("/teams/{team}/users/{user-name}/posts"));
    assert_eq!(call("GET", "/teams/1/users/ann/posts").await.body, "ann");
    assert_eq!(call("GET", "/teams/1/users/bob/posts").await.header("cache-status"), GATED);
    for other in
        ["/teams/1/users/bob", "/teams/1/users/bob/posts/", "/teams/1/guests/bob/posts", "/"]
    {
        assert_eq!(call("GET", other).await.body, "another page", "{other}");
    }
    assert_ne!(call("GET", "/teams/1/users//posts").await.header("cache-status"), GATED);
}

#[tokio::test(start_paused = true)]
async fn a_route_may_have_a_prefix_in_a_segment_and_end_in_a_wildcard() {
    let call = app(&["a/b"], |it| it.path_param("/v{version}/files/{*name}"));
    for uri in ["/v1/files/a/b", "/v2/files/a%2Fb"] {
        assert_eq!(call("GET", uri).await.body, "a/b");
    }
    assert_eq!(call("GET", "/v1/files/a%2Fc").await.header("cache-status"), GATED);
    call("PUT", "/v1/files/a/c").await;
    assert_eq!(call("GET", "/v1/files/a%2Fc").await.body, "a/c");
}

#[tokio::test(start_paused = true)]
async fn an_id_in_the_query_is_judged_decoded() {
    let call = app(&["a b&c"], |it| it.query_param("name"));
    for sent in ["name=a+b%26c", "x=1&n%61me=a%20b%26c", "name=bob&name=a+b%26c"] {
        assert_eq!(call("GET", &format!("/users?{sent}")).await.body, "a b&c");
    }
    assert_eq!(call("GET", "/users?page=2").await.status, 200);

    for unknown in ["/users?name=bob", "/users?name=bob&name=b%6Fb"] {
        assert_eq!(call("GET", unknown).await.header("cache-status"), GATED);
    }
    call("PUT", "/users?name=bob&name=eve").await;
    for name in ["bob", "eve"] {
        assert_eq!(call("GET", &format!("/users?name={name}")).await.body, name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_tells_the_gate_however_it_spells_its_resource() {
    let alias = |name: &str| Some(name.strip_prefix("/v1")?.to_owned());
    for (route, read) in [("/users/{id}", "/users/9"), ("/users/{id}/", "/users/9/")] {
        for written in ["/users/9", "/users/9/", "//users/./9", "/x/../users/9//", "/v1/users/9"] {
            for (target, location) in [(written, "/"), ("/new", &format!("http://a{written}"))] {
                let shield = Shield::builder(Http::new().alias(alias)).build();
                let known = KnownIds::<u64>::new(100).seed(1);
                known.load([1]);
                let id = move |it: Head<'_>| it.path_param(route)?.parse().ok();
                let headers = [("location", location.to_owned())];
                let app = App::on(&shield, |it| it.gate(&known, id), move |_, _| headers.clone());
                assert_eq!(app.get(read).await.header("cache-status"), GATED);
                app.call("PUT", target, &[]).await;
                assert_eq!(app.get(read).await.status, 200, "{read} after {target} {location}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_aliased_write_keeps_its_encoding_its_host_and_the_rest_of_its_query() {
    let alias = |name: &str| Some(name.replacen("/v1/tags?name=", "/tags/", 1).replace("/v1", ""));
    let shield = Shield::builder(Http::new().id_param("name").alias(alias)).build();
    let known = KnownIds::<String>::new(100).seed(1);
    known.load([String::new()]);
    let id = |it: Head<'_>| {
        Some([it.uri().host()?, &it.query_param("org")?, &it.path_param("/tags/{name}")?].join(" "))
    };
    let app = App::on(&shield, |layer| layer.gate(&known, id), |_, _| ());
    for name in ["c%23", "a%26b%2B", "why%3F", "a%2Fb", "%2541", "zo%C3%AB"] {
        for (org, write) in
            [(1, format!("/v1/tags/{name}?")), (2, format!("/v1/tags?name={name}&"))]
        {
            let read = format!("http://a/tags/{name}?org={org}");
            assert_eq!(app.get(&read).await.header("cache-status"), GATED);
            app.call("PUT", &format!("http://a{write}org={org}"), &[]).await;
            assert_eq!(app.get(&read).await.status, 200, "{write}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_alias_sees_a_writes_letters_decoded_and_may_return_spaces() {
    let alias =
        |name: &str| Some(name.replace("/café/", "/tags/").replace('+', " ").to_lowercase());
    let shield = Shield::builder(Http::new().alias(alias)).build();
    let known = KnownIds::<String>::new(100).seed(1);
    known.load([String::new()]);
    let id = |it: Head<'_>| Some(it.path_param("/tags/{name}")?.into_owned());
    let app = App::on(&shield, |layer| layer.gate(&known, id), |_, _| ());
    for (write, read) in [("/tags/Zo%C3%8B", "/tags/zo%C3%AB"), ("/caf%C3%A9/a+b", "/tags/a%20b")] {
        assert_eq!(app.get(read).await.header("cache-status"), GATED);
        app.call("PUT", write, &[]).await;
        assert_eq!(app.get(read).await.status, 200, "{write}");
    }
}
