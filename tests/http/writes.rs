//! Writes that pass through the layer.

use std::{
    panic,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{Router, response::AppendHeaders, routing::get};
use tokio::time::{sleep, timeout};
use tower_shield::{Head, Http, KnownIds, OnWrite, Outcome, Shield, ShieldLayer};

use crate::support::*;

const REFUSED: &str = "shield; detail=refused";
const URIS: [&str; 5] = ["/users/7", "/users", "/users?page=2", "/users/8", "/"];

/// Answers each write with the status and `Location` that it asks for. Users 7 and 8 are known.
fn app(shield: &Shield<Http>) -> App {
    let known = KnownIds::<u64>::new(100).seed(1);
    known.load([7, 8]);
    App::on(
        shield,
        |layer| layer.gate(&known, |it| it.path_param("/users/{id}")?.parse().ok()),
        |request, _| {
            let location = request.headers.get("x-location").map(|it| ("location", it.clone()));
            let code = text(&request.headers, "x-status").parse().unwrap_or(200);
            (status(code), AppendHeaders(location), ())
        },
    )
}

#[tokio::test(start_paused = true)]
async fn the_method_decides_what_a_write_covers() {
    for (method, covered) in [
        ("PUT", 3),
        ("PATCH", 3),
        ("DELETE", 3),
        ("POST", 1),
        ("PURGE", 1),
        ("OPTIONS", 0),
        ("TRACE", 0),
        ("QUERY", 0),
    ] {
        let app = app(&Shield::http());
        let write = app.call(method, "/users/7", &[("authorization", "a"), ("host", "b.test")]);
        assert_eq!(app.dropped_by(&URIS, write).await, URIS[..covered], "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_to_several_ids_covers_each_resource_that_they_name() {
    let app = App::counting(&Shield::builder(Http::new().id_param("id").id_param("org")).build());
    let uris = ["/u?org=a&id=1", "/u?id=2&org=a", "/u?org=b+%26&id=2", "/u?org=a&id=3", "/u?id=1"];
    let write = app.call("DELETE", "/u?id=1&org=a&id=2&org=b%20%26&x=1", &[]);
    assert_eq!(app.dropped_by(&uris, write).await, uris[..3]);

    let app = self::app(&app.shield);
    let write = app.call("POST", "/v", &[("x-location", "/w?id=1&id=2")]);
    let uris = ["/w?id=1", "/w?id=2", "/w?id=3"];
    assert_eq!(app.dropped_by(&uris, write).await, uris[..2]);
}

fn repeated(name: &str, count: usize) -> String {
    (0..count).map(|id| format!("{name}={id}&")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_write_to_thousands_of_ids_covers_their_aliases_and_no_other_id() {
    let alias = |name: &str| Some(format!("/users/{}", name.strip_prefix("/users?id=")?));
    let app = App::counting(&Shield::builder(Http::new().id_param("id").alias(alias)).build());
    let uris = ["/users/0", "/users?id=64", "/users/4095", "/users/4096", "/users?id=4096"];
    let many = format!("/users?{}", repeated("id", 4096));
    assert_eq!(app.dropped_by(&uris, app.call("DELETE", &many, &[])).await, uris[..3]);
}

#[tokio::test(start_paused = true)]
async fn each_id_of_a_write_is_told_to_the_gate_with_the_rest_of_its_url() {
    let known = KnownIds::<String>::new(1000).seed(1);
    known.load([String::new()]);
    let id = |it: Head<'_>| {
        Some([it.uri().host()?, &it.query_param("org")?, &it.query_param("id")?].join(" "))
    };
    let shield = Shield::builder(Http::new().id_param("id")).build();
    let app = App::on(&shield, |layer| layer.gate(&known, id), |_, _| ());
    app.call("PUT", &format!("http://a.test/u?org=a&{}", repeated("id", 100)), &[]).await;
    for (query, expected) in [("org=a&id=99", 200), ("org=a&id=100", 404), ("org=b&id=99", 404)] {
        assert_eq!(app.get(&format!("http://a.test/u?{query}")).await.status, expected, "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_to_too_many_ids_is_refused_before_the_origin() {
    let app = App::counting(&Shield::builder(Http::new().id_param("id").id_param("org")).build());
    let too_many = [
        repeated("id", 4097),
        repeated("id", 65) + &repeated("org", 64),
        repeated("id", 1024) + &"x".repeat(1024),
    ];
    for query in &too_many {
        let got = app.call("DELETE", &format!("/u?{query}"), &[]).await;
        assert_eq!((got.status, got.header("cache-status")), (status(414), REFUSED.into()));
        assert_eq!(got.body, "the URL names too many ids for one write; send fewer at a time");
    }
    let requests = app.shield.stats().requests;
    assert_eq!((requests.count(Outcome::Refused), requests.total(), app.origin.calls()), (3, 3, 0));
    assert_eq!(app.get(&format!("/u?{}", too_many[0])).await.status, 200, "a read passes");
    let search = App::counting(&app.shield.on_write(OnWrite::Ignore));
    assert_eq!(search.call("POST", &format!("/u?{}", too_many[0]), &[]).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_unless_it_is_answered_4xx() {
    for (code, covered) in [("204", 1), ("303", 1), ("500", 1), ("401", 0), ("409", 0)] {
        let (app, headers) = (app(&Shield::http()), [("x-status", code)]);
        let write = app.call("POST", "/users/7", &headers);
        assert_eq!(app.dropped_by(&URIS, write).await, URIS[..covered], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_same_origin_location_is_invalidated_and_told_to_the_gate() {
    for (code, location, is_covered) in [
        ("201", "/users/9", true),
        ("201", "/users/9#top", true),
        ("201", "9", true),
        ("201", "./../users/9", true),
        ("201", "/teams/../users/./9", true),
        ("201", "https://A.test/users/9", true),
        ("201", "//a.test/users/9", true),
        ("201", "https://b.test/users/9", false),
        ("201", "//b.test/users/9", false),
        ("303", "/users/9", true),
        ("302", "/users/9", true),
        ("307", "/users/9", false),
        ("500", "/users/9", false),
    ] {
        let app = app(&Shield::http());
        let post = async |location: &str| {
            let headers = [("host", "a.test"), ("x-status", code), ("x-location", location)];
            app.call("POST", "/users/new", &headers).await
        };
        assert_eq!(app.get("/users/9").await.status, 404);
        post(location).await;
        assert_eq!(app.get("/users/9").await.status == 200, is_covered, "{location}");

        let dropped = app.dropped_by(&["/users/8"], post(&location.replace('9', "8"))).await;
        assert_eq!(!dropped.is_empty(), is_covered, "{location}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_tells_the_gate_and_a_delete_or_a_4xx_does_not() {
    for (method, code, expected) in
        [("PUT", "201", 200), ("PUT", "403", 404), ("DELETE", "204", 404)]
    {
        let app = app(&Shield::http());
        let write = app.call(method, "/users/9", &[("x-status", code)]).await;
        assert_eq!(write.status.as_str(), code);
        assert_eq!(app.get("/users/9").await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_limit_refuses_invalidates_nothing() {
    let app = App::on(&Shield::http(), |layer| layer.rate_limit(1, TTL), |_, _| ());
    let write = async { assert_eq!(app.call("PUT", "/a", &[]).await.status, 429) };
    assert!(app.dropped_by(&["/a"], write).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_route_can_make_its_writes_expire_or_do_nothing() {
    for (rule, expected) in [
        (OnWrite::Invalidate, "shield; fwd=miss"),
        (OnWrite::Expire, "shield; hit; detail=stale"),
        (OnWrite::Ignore, HIT),
    ] {
        let reads = App::new(|_, call| status(if call == 1 { 200 } else { 500 }));
        reads.get("/users/7").await;
        app(&reads.shield.on_write(rule)).call("PUT", "/users/7", &[]).await;
        assert_eq!(reads.get("/users/7").await.header("cache-status"), expected);
    }
}

/// A counter that a `PUT` adds to after a second, and then calls `afterwards`.
fn counter(afterwards: fn()) -> App {
    let (shield, value) = (Shield::http(), Arc::new(AtomicUsize::new(0)));
    let stored = Arc::clone(&value);
    let route = get(async move || stored.load(SeqCst).to_string()).put(async move || {
        sleep(secs(1)).await;
        value.fetch_add(1, SeqCst);
        afterwards();
    });
    let router = Router::new().route("/", route).layer(ShieldLayer::new(&shield, TTL));
    App { shield, router, origin: Origin::default() }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_caller_leaves_runs_to_its_end_and_then_invalidates() {
    let app = counter(|| ());
    assert!(timeout(LOAD_TIME, app.call("PUT", "/", &[])).await.is_err());
    assert_eq!(app.get("/").await.body, "0");
    app.shield.idle().await;
    assert_eq!(app.get("/").await.body, "1");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_panics_after_its_commit_invalidates() {
    let app = counter(|| panic::resume_unwind(Box::new(())));
    assert_eq!(app.get("/").await.body, "0");
    let writer = app.clone();
    let write = tokio::spawn(async move { writer.call("PUT", "/", &[]).await });
    assert!(write.await.unwrap_err().is_panic());
    assert_eq!(app.get("/").await.body, "1");
}

#[tokio::test(start_paused = true)]
async fn a_write_tells_each_of_the_gates_on_a_shield() {
    let shield = Shield::http();
    let (users, teams) = (app(&shield), KnownIds::<u64>::new(100).seed(1));
    teams.load([1]);
    let teams = App::on(
        &shield,
        |layer| layer.gate(&teams, |it| it.uri().path().strip_prefix("/teams/")?.parse().ok()),
        |_, _| (),
    );
    for (app, uri) in [(&users, "/users/9"), (&teams, "/teams/5")] {
        assert_eq!(app.get(uri).await.status, 404);
        app.call("PUT", uri, &[]).await;
        assert_eq!(app.get(uri).await.status, 200, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_routes_gate_that_panics_over_a_write_changes_nothing() {
    let (shield, teams) = (Shield::http(), KnownIds::<u64>::new(100));
    let team = |it: Head<'_>| it.path_param("/teams/{id}").expect("a team").parse().ok();
    let _teams = ShieldLayer::new(&shield, TTL).gate(&teams, team);
    let app = app(&shield);
    let write = async { assert_eq!(app.call("PUT", "/users/7", &[]).await.status, 200) };
    assert_eq!(app.dropped_by(&URIS, write).await, URIS[..3]);
    app.call("PUT", "/users/9", &[]).await;
    assert_eq!(app.get("/users/9").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_panics_after_a_commit_leaves_no_old_copy_and_no_gated_id() {
    let alias = |name: &str| Some(name.strip_prefix("/users/").expect("a user").to_owned());
    let app = app(&Shield::builder(Http::new().alias(alias)).build());
    let write = async { assert_eq!(app.call("PUT", "/users/7", &[]).await.status, 200) };
    assert_eq!(app.dropped_by(&["/users/7"], write).await, ["/users/7"]);
    app.call("PUT", "/users/9", &[]).await;
    assert_eq!(app.get("/users/9").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_replica_lag_covers_a_commit_that_lands_after_a_timeout() {
    let shield = Shield::builder(Http::new()).replica_lag(secs(2)).build();
    let (reads, writes) = (App::counting(&shield), app(&shield));
    writes.call("PUT", "/", &[("x-status", "504")]).await;
    assert_eq!([reads.get("/").await.body, reads.get("/").await.body], ["1", "1"]);
    sleep(secs(2)).await;
    assert_eq!(reads.get("/").await.body, "2");
}
