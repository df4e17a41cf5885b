//! Which requests share an answer.

use axum::body::Body;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_shield::{Http, Shield};

use crate::support::*;

/// The names in code type in the table under one heading of the manual.
fn published(heading: &str) -> Vec<&'static str> {
    let page = include_str!("../../docs/http.md");
    let section = page.split_once(heading).unwrap().1.split("\n#").next().unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect()
}

async fn is_harmless(name: &str) -> bool {
    let app = App::with_headers(&[]);
    app.get_with("/", &[(name, "1")]).await;
    app.get_with("/", &[(name, "2")]).await.is_hit()
}

#[tokio::test(start_paused = true)]
async fn the_published_headers_are_harmless_and_no_others_are() {
    let published = published("## Harmless headers");
    // Every name that the classifier has, so that one added there must be published too.
    let source = include_str!("../../src/protocol/http/headers.rs");
    let quoted = source.split('"').skip(1).step_by(2).map(str::to_owned);
    let words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let constants = words.filter(|word| !word.contains(char::is_lowercase));
    let names = quoted.chain(constants.map(|word| word.to_lowercase().replace('_', "-")));
    let classified: Vec<_> =
        names.filter(|name| http::HeaderName::try_from(name).is_ok()).collect();
    let others = ["origin", "baggage", "forwarded", "accept", "x-tenant", "x-request-id-2"];
    let forwarded = ["x-forwarded-host", "x-forwarded-proto", "x-forwarded-user"];

    assert!(published.contains(&"user-agent"));
    assert!(others.iter().chain(&forwarded).all(|name| !published.contains(name)));
    assert!(classified.iter().any(|name| name == "if-modified-since"));
    let classified = classified.iter().map(String::as_str);
    for name in classified.chain(published.clone()).chain(others).chain(forwarded) {
        assert_eq!(is_harmless(name).await, published.contains(&name), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_ranges_upgrades_and_preconditions_bypass() {
    for (name, why) in [
        ("authorization", "authorization"),
        ("proxy-authorization", "proxy-authorization"),
        ("cookie", "cookie"),
        ("x-api-key", "x-api-key"),
        ("range", "range"),
        ("upgrade", "upgrade"),
        ("if-match", "precondition"),
        ("if-range", "precondition"),
        ("if-unmodified-since", "precondition"),
    ] {
        let (app, headers) = (App::with_headers(&[]), [(name, "a")]);
        let (first, second, plain) =
            tokio::join!(app.get_with("/", &headers), app.get_with("/", &headers), app.get("/"));
        let later = app.get_with("/", &headers).await;

        assert_eq!([first.body, second.body, plain.body], ["1", "2", "3"], "{name}");
        assert_eq!(later.header("cache-status"), format!("shield; fwd=bypass; detail={why}"));
        assert_eq!(app.origin.last().headers[name], "a");
        assert_eq!(app.get("/").await.body, "3");
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_with_a_body_bypasses() {
    let app = App::with_headers(&[]);
    app.get("/").await;
    let search = request("GET", "/", &[]).map(|_| Body::from("a query"));
    assert_eq!(app.send(search).await.body, "2");
    assert_eq!(app.get("/").await.body, "1");
}

#[tokio::test(start_paused = true)]
async fn each_spelling_of_a_url_is_its_own_variant() {
    let app = App::with_headers(&[]);
    let uris = ["/a", "/a/", "/A", "/%61", "//a", "/a?", "/a?x=1&y=2", "/a?y=2&x=1", "http://h/a"];
    for uri in uris {
        assert!(!app.get(uri).await.is_hit(), "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_order_of_one_headers_lines_counts_and_that_of_different_headers_does_not() {
    let app = App::with_headers(&[]);
    app.get_with("/", &[("x-a", "1"), ("x-a", "2"), ("x-b", "3")]).await;
    assert!(app.get_with("/", &[("x-b", "3"), ("x-a", "1"), ("x-a", "2")]).await.is_hit());
    assert!(!app.get_with("/", &[("x-a", "2"), ("x-a", "1"), ("x-b", "3")]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn each_caller_gets_its_own_variant_in_turn_and_at_once() {
    for name in ["accept-language", "user-agent"] {
        let app = App::new(move |request, _| ([("vary", name)], text(&request.headers, name)));
        let ask = async |uri, value| {
            assert_eq!(app.get_with(uri, &[(name, value)]).await.body, value, "{name}");
        };
        let values = ["a", "b", "c", "a", "b", "c"];
        for value in values {
            ask("/in-turn", value).await;
        }
        join_all(values.map(|value| ask("/at-once", value))).await;
        assert_eq!(app.origin.calls(), 6, "{name}");
        assert_eq!(app.get("/at-once").await.body, "");

        app.shield.invalidate("/at-once").await.unwrap();
        assert!(!app.get_with("/at-once", &[(name, "c")]).await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_header_values_evicts_only_its_own_kind() {
    let app = App::counting(&Shield::builder(Http::new()).max_variants(16).build());
    let hot = async || app.get_with("/", &[("x-tenant", "hot")]).await.is_hit();
    assert_eq!([hot().await, hot().await], [false, true]);

    let values: Vec<_> = (0..5000).map(|value| value.to_string()).collect();
    join_all(values.iter().map(async |it| app.get_with("/", &[("x-tenant", it)]).await)).await;

    assert!(hot().await);
    let stats = app.shield.stats();
    assert!(stats.entries <= 16, "{stats:?}");
    assert_eq!(stats.splitting_headers[0].0, "x-tenant");
}

#[tokio::test(start_paused = true)]
async fn invalidation_covers_a_resource_in_all_its_spellings_and_nothing_else() {
    let app = App::with_headers(&[]);
    let same = ["/users/7", "/users/7?full=1", "/users/%37", "/users/7/", "http://a.test/users/7"];
    let uris = [&same[..], &["/users", "/users/70", "/users/7/posts"]].concat();
    assert_eq!(app.dropped_by(&uris, app.shield.invalidate("/users/7")).await, same);
    assert!(app.shield.invalidate("users/7").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn ids_in_the_query_and_aliases_name_resources() {
    let alias = |name: &str| Some(format!("/n/{}", name.strip_prefix("/n/")?.parse::<u8>().ok()?));
    let app = App::counting(&Shield::builder(Http::new().id_param("id").alias(alias)).build());
    let uris = ["/u?id=7", "/u?x=1&id=%37", "/u?id=8", "/u", "/n/42", "/n/042", "/n/43"];
    assert_eq!(app.dropped_by(&uris, app.shield.invalidate("/u?id=7")).await, uris[..2]);
    assert_eq!(app.dropped_by(&uris, app.shield.invalidate("/n/0042")).await, uris[4..6]);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_repeated_hides_no_answer_from_invalidation() {
    let app = App::counting(&Shield::builder(Http::new().id_param("id")).build());
    let uris = ["/u?id=7", "/u?id=7&id=%37", "/u?id=8"];
    assert_eq!(app.dropped_by(&uris, app.shield.invalidate("/u?id=7")).await, uris[..2]);
    assert!(app.get(uris[1]).await.is_hit(), "equal values are one id");

    let mut answers = app.get_at_once("/u?id=7&id=8", 2).await;
    answers.push(app.get("/u?id=7&id=8").await);
    for several in answers {
        assert_eq!(several.header("cache-status"), "shield; fwd=miss; detail=several-ids");
    }
    let error = app.shield.invalidate("https://ann:secret@a.test/u?id=7&id=8").await.unwrap_err();
    let expected = r#"can't invalidate "/u": expected one value for each id in its query"#;
    assert_eq!(error.to_string(), expected);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn a_nested_router_goes_by_the_full_path() {
    let mut app = App::with_headers(&[]);
    app.router = axum::Router::new().nest("/v1", app.router.clone()).nest("/v2", app.router);
    let uris = ["/v1/users/7", "/v1/users", "/v2/users/7"];

    assert_ne!(app.get(uris[0]).await.body, app.get(uris[2]).await.body);
    assert!(app.dropped_by(&uris, app.shield.invalidate("/users/7")).await.is_empty());
    assert_eq!(app.dropped_by(&uris, app.shield.invalidate(uris[2])).await, uris[2..]);
    assert_eq!(app.dropped_by(&uris, app.call("PUT", uris[0], &[])).await, uris[..2]);
}

#[tokio::test(start_paused = true)]
async fn a_tag_does_not_cover_the_resource_that_is_spelled_the_same() {
    let app = App::with_headers(&[]);
    assert!(app.dropped_by(&["/users"], app.shield.invalidate_tag("/users")).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn reloading_a_variant_uses_up_none_of_its_urls_places() {
    let app = App::counting(&Shield::builder(Http::new()).max_variants(3).build());
    let hits = async |tenant| app.get_with("/", &[("x-tenant", tenant)]).await.is_hit();
    for _ in 0..5 {
        app.shield.invalidate("/").await.unwrap();
        assert_eq!([hits("a").await, hits("b").await], [false; 2]);
    }
    hits("c").await;
    assert_eq!([hits("a").await, hits("b").await, hits("c").await], [true; 3]);
    hits("d").await;
    assert_eq!(app.shield.stats().entries, 3);
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_variants_holds_in_whatever_order_they_return_after_an_invalidation() {
    const CAP: usize = 3;
    let mut tenants = ["a", "b", "c", "d", "e", "f"];
    let mut random = fastrand::Rng::with_seed(1);
    let app = App::counting(&Shield::builder(Http::new()).max_variants(CAP).build());
    for _ in 0..100 {
        app.shield.invalidate("/").await.unwrap();
        random.shuffle(&mut tenants);
        let asking = random.usize(1..=tenants.len());
        for &tenant in &tenants[..asking] {
            app.get_with("/", &[("x-tenant", tenant)]).await;
        }
        let mut kept = 0;
        for tenant in tenants {
            kept += usize::from(app.call("HEAD", "/", &[("x-tenant", tenant)]).await.is_hit());
        }
        assert_eq!(kept, asking.min(CAP));
    }
}

#[tokio::test(start_paused = true)]
async fn a_variant_that_has_run_out_gives_way_before_an_older_one_in_use() {
    let shield = Shield::builder(Http::new()).max_variants(2).build();
    let app = App::on(
        &shield,
        |layer| layer,
        |request, _| [("cache-control", format!("max-age={}", text(&request.headers, "x-life")))],
    );
    let hits = async |life| app.get_with("/", &[("x-life", life)]).await.is_hit();
    for life in ["90", "5"] {
        assert_eq!([hits(life).await, hits(life).await], [false, true]);
    }
    sleep(secs(10)).await;
    hits("60").await;
    assert!(hits("90").await);
}

#[tokio::test(start_paused = true)]
async fn unused_variants_give_way_in_the_order_in_which_they_came() {
    let app = App::counting(&Shield::builder(Http::new()).max_variants(2).build());
    let hits = async |tenant| app.get_with("/", &[("x-tenant", tenant)]).await.is_hit();
    for tenant in ["a", "b", "c", "d"] {
        hits(tenant).await;
    }
    assert_eq!([hits("c").await, hits("d").await, hits("b").await], [true, true, false]);
}
