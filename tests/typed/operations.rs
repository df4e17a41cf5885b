//! Stats, spans, and the switches for an incident.

use std::sync::{Arc, Mutex};

use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_shield::{Bypass, ErrorKind, KnownIds, Outcome, ShieldLayer, Switch};
use tracing::{Instrument, Span, info_span};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn stats_show_outcomes_latency_open_loads_and_memory() {
    let (shield, origin, service) = preset();
    origin.set_latency(millis(10));
    let loading = service.start_many(1, 3).await;
    assert_eq!(shield.stats().loads_open, 1);
    answers(loading).await;
    for id in [1, MISSING, MISSING] {
        service.read(id).await;
    }
    let stats = shield.stats();
    let outcomes = [Outcome::Loaded, Outcome::Coalesced, Outcome::Hit, Outcome::Absent];
    assert_eq!(outcomes.map(|outcome| stats.requests.count(outcome)), [2, 2, 1, 1]);
    assert_eq!(stats.origin_latency.total(), millis(20));
    assert_eq!(stats.origin_latency.quantile(0.99), Some(millis(16)));
    assert_eq!((stats.entries, stats.loads_open), (2, 0));
    assert!(stats.found_bytes > stats.absent_bytes && stats.absent_bytes > 0);
}

#[tokio::test(start_paused = true)]
async fn with_the_cache_bypassed_the_limit_and_invalidation_stay_on() {
    let (shield, origin, service) = preset_with(|layer| layer.rate_limit(3, secs(60)));
    service.read(1).await;
    service.read(2).await;
    shield.switch_on(Switch::BypassCache);
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Bypassed(Bypass::Switch));
    assert_eq!(service.try_read(1).await.unwrap_err().kind(), ErrorKind::OverLimit);
    origin.write(1, 2);
    shield.invalidate(1).await.unwrap();

    shield.switch_off(Switch::BypassCache);
    sleep(secs(60)).await;
    assert_eq!(service.read(1).await, Some(2));
    assert_eq!(service.outcome(&shield, 2).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn preferring_stale_spares_the_origin_within_the_stale_window() {
    let (shield, origin, service) = preset();
    service.read(1).await;
    shield.switch_on(Switch::PreferStale);
    sleep(TTL).await;
    assert_eq!((service.outcome(&shield, 1).await, origin.calls()), (Outcome::Stale, 1));
    sleep(TTL).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded);
}

#[tokio::test(start_paused = true)]
async fn the_gate_can_be_opened() {
    let known = KnownIds::new(100);
    known.load([1]);
    let (shield, _, service) = preset_with(|layer| layer.gate(&known, |&id| Some(id)));
    assert_eq!(service.read(2).await, None);
    shield.switch_on(Switch::OpenGate);
    assert_eq!(service.read(2).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_load_and_a_refresh_run_in_the_span_of_their_request() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let (shield, spans) = (shield(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&spans);
    let service = ShieldLayer::new(&shield, TTL..=TTL).layer(service_fn(move |_| {
        let log = Arc::clone(&log);
        async move {
            sleep(millis(10)).await;
            log.lock().unwrap().push(Span::current().metadata().map(|span| span.name()));
            std::io::Result::Ok(Some(1))
        }
    }));
    // The future is dropped outside its span, as hyper does when a client hangs up.
    let mut leaving = Box::pin(service.clone().oneshot(1));
    let poll_once = async { futures_util::poll!(&mut leaving).is_pending() };
    assert!(poll_once.instrument(info_span!("leaving")).await);
    drop(leaving);

    sleep(secs(95)).await;
    service.read(1).instrument(info_span!("refreshing")).await;
    shield.idle().await;
    assert_eq!(*spans.lock().unwrap(), [Some("leaving"), Some("refreshing")]);
}

#[test]
fn each_switch_is_turned_on_and_off_by_itself() {
    let shield = shield();
    let switches = [Switch::BypassCache, Switch::PreferStale, Switch::OpenGate];
    shield.switch_on(Switch::PreferStale);
    shield.switch_on(Switch::OpenGate);
    assert_eq!(switches.map(|switch| shield.is_on(switch)), [false, true, true]);
    shield.switch_off(Switch::OpenGate);
    assert_eq!(switches.map(|switch| shield.is_on(switch)), [false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_latency_bucket_includes_its_upper_bound() {
    let (shield, origin, service) = preset();
    origin.set_latency(millis(16));
    service.read(1).await;
    assert_eq!(shield.stats().origin_latency.quantile(1.0), Some(millis(16)));
}

#[tokio::test(start_paused = true)]
async fn bypasses_count_towards_the_origins_latency_only_in_a_stack_with_a_limit() {
    let limited = preset_with(|layer| layer.rate_limit(10, secs(1)));
    for ((shield, _, service), timed) in [(preset(), 0), (limited, 1)] {
        shield.switch_on(Switch::BypassCache);
        service.read(1).await;
        assert_eq!(shield.stats().origin_latency.count(), timed);
    }
}
