//! What an operator sees: metrics, logs and `Debug`, none of which may show a credential.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, http::Request, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::ServiceExt;
use tower_shield::{Bypass, Http, KnownIds, Redis, Shield, ShieldLayer};

const PERIOD: Duration = Duration::from_secs(5);

fn app(shield: &Shield<Http>) -> Router {
    let layer = ShieldLayer::new(shield, Duration::from_secs(60)).rate_limit(10_000, PERIOD);
    Router::new().route("/{*any}", get("a page").put("done")).layer(layer)
}

async fn send(app: &Router, request: http::request::Builder) {
    app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn prometheus_gets_the_stats_under_labels_that_no_request_can_add_to() {
    let prometheus = PrometheusBuilder::new().install_recorder().unwrap();
    let shield = Shield::http();
    shield.export_metrics("pages", PERIOD);
    let app = app(&shield);
    for request in
        [Request::get("/a"), Request::get("/a"), Request::get("/a").header("cookie", "a")]
    {
        send(&app, request).await;
    }
    tokio::time::sleep(2 * PERIOD).await;
    let page = prometheus.render();
    for line in [
        r#"shield_requests_total{shield="pages",outcome="hit",reason=""} 1"#,
        r#"shield_requests_total{shield="pages",outcome="bypassed",reason="cookie"} 1"#,
        r#"shield_origin_seconds_count{shield="pages"} 2"#,
        r#"shield_entries{shield="pages"} 1"#,
        r#"shield_breakers_open{shield="pages"} 0"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} is not in\n{page}");
    }

    for number in 0..100 {
        send(&app, Request::get(format!("/{number}")).header(format!("x-{number}"), "1")).await;
    }
    tokio::time::sleep(2 * PERIOD).await;
    assert_eq!(prometheus.render().lines().count(), page.lines().count());

    let (gated, known) = (Shield::http(), KnownIds::<u64>::new(100).seed(1));
    let _layer = ShieldLayer::new(&gated, PERIOD).gate(&known, |_| None);
    gated.export_metrics("gated", PERIOD);
    assert!(prometheus.render().contains("shield_gates_open{shield=\"gated\"} 1\n"));
    known.load(0..50);
    tokio::time::sleep(2 * PERIOD).await;
    let page = prometheus.render();
    assert!(page.contains("shield_gates_open{shield=\"gated\"} 0\n"), "{page}");
    assert!(page.contains("shield_gate_fill_ratio{shield=\"gated\"} 0.5\n"), "{page}");

    // A port that this test holds and never answers on: an outage from the start.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let redis = Redis::open(&format!("redis://{}", silent.local_addr().unwrap()), "test").unwrap();
    Shield::builder(Http::new()).redis(redis).build().export_metrics("fleet", PERIOD);
    let page = prometheus.render();
    assert!(page.contains(r#"shield_redis_member{shield="fleet"} 0"#), "{page}");

    let manual = include_str!("../docs/operations.md");
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[tokio::test]
async fn stats_name_the_headers_that_split_and_bypass_the_most() {
    let shield = Shield::http();
    let app = app(&shield);
    for device in 0..200 {
        let language = if device == 7 { "fr" } else { "en" };
        let request = Request::get("/a").header("accept-language", language);
        send(&app, request.header("x-device-id", device).header(format!("x-rare-{device}"), 1))
            .await;
        send(&app, Request::get("/b").header("x-device-id", device)).await;
        send(&app, Request::get("/a").header("cookie", "theme=dark")).await;
    }
    send(&app, Request::get("/a").header("range", "bytes=0-1")).await;

    let stats = shield.stats();
    assert_eq!(stats.splitting_headers[0].0, "x-device-id");
    assert!(stats.splitting_headers.len() <= 32);
    assert_eq!(stats.requests.bypassed(), [(Bypass::Cookie, 200), (Bypass::Range, 1)]);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_credential_shows_in_logs_stats_errors_or_debug() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    tracing::subscriber::set_global_default(
        subscriber.with_writer(move || writer.clone()).finish(),
    )
    .unwrap();
    let shield = Shield::http();
    for app in [app(&shield), app(&shield.per_credential())] {
        for (method, device) in [("GET", 1), ("GET", 1), ("GET", 2), ("PUT", 1)] {
            let request = Request::builder().method(method).uri("/me?token=hunter2");
            let request =
                request.header("authorization", "Bearer hunter2").header("cookie", "hunter2");
            send(&app, request.header("x-device", format!("hunter2-{device}"))).await;
        }
    }
    let error = shield.invalidate("me?token=hunter2").await.unwrap_err();
    let logged = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(logged.contains("outcome=Hit"), "{logged}");
    let shown = format!("{logged} {shield:?} {:?} {error} {error:?}", shield.stats());
    assert!(!shown.contains("hunter2"), "{shown}");
}
