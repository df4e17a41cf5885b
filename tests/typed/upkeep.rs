//! Warming and pinning.

use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_shield::{KnownIds, Outcome, ShieldLayer, Unfilled};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn warming_keeps_to_its_concurrency_and_the_limit_and_shows_progress() {
    let (shield, origin, service) = preset_with(|layer| layer.rate_limit(50, secs(1)));
    origin.set_latency(millis(10));
    let (seen, began) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let log = Arc::clone(&seen);
    let warmer = shield.warm(service.clone(), |&id| id).concurrency(4);
    let report = warmer.progress(move |it| log.lock().unwrap().push(it.warmed)).run(0..200).await;

    assert_eq!((report.warmed, report.failed), (200, vec![]));
    assert!(seen.lock().unwrap().iter().copied().eq(1..=200));
    assert_eq!((origin.calls(), origin.most_at_once()), (200, 4));
    assert!(began.elapsed() >= secs(3));
    assert_eq!(service.outcome(&shield, 199).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn warming_reports_each_item_that_failed_and_why() {
    let known = KnownIds::new(100);
    known.load([1, 2, 3, 4, MISSING]);
    let (shield, origin, service) = preset_with(|layer| layer.gate(&known, |&id| Some(id)));
    origin.write(3, PRIVATE);
    origin.hold_next().panic();
    let _stuck = origin.hold_next();
    let items = futures_util::stream::iter([1, 2, 3, 4, 5, MISSING]);
    let report = shield.warm(service, |&id| id).concurrency(1).run_stream(items).await;
    let failure = Unfilled::Failure;
    assert_eq!(
        report.failed,
        [(1, failure), (2, failure), (3, Unfilled::Private), (5, Unfilled::Gated)]
    );
    assert_eq!((report.warmed, report.absent), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pinned_key_outlasts_ten_idle_ttls_and_a_flood() {
    let (shield, origin) = (builder().found_budget(64 * 1024).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(origin.clone());
    let pinned = shield.pin(service.clone(), secs(10), || 1);
    pinned.latest().await.unwrap();
    settle().await;
    for period in 1..=100 {
        origin.write(1, period);
        sleep(secs(10)).await;
        for id in (10..200).cycle().take(400) {
            service.read(u64::from(period) * 1000 + id).await;
        }
    }
    let (row, served) = shield.observe(service.read(1)).await;
    assert_eq!((row, served.unwrap().outcome), (Some(100), Outcome::Hit));
    assert!(shield.stats().pinned_bytes > 0);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_key_is_still_invalidated_and_still_ages() {
    let (shield, origin, service) = preset();
    let pinned = shield.pin(service.clone(), secs(10), || 1);
    pinned.latest().await.unwrap();
    origin.write(1, 2);
    shield.invalidate(1).await.unwrap();
    assert_eq!(service.read(1).await, Some(2));

    origin.fail();
    sleep(2 * TTL + secs(11)).await;
    assert_eq!(pinned.latest().await, Err(Unfilled::Failure));
    assert!(service.try_read(1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_pin_survives_a_panic_and_ends_when_it_is_dropped() {
    let (shield, origin, service) = preset();
    origin.hold_next().panic();
    let pinned = shield.pin(service, secs(10), || 1);
    assert_eq!(pinned.latest().await, Err(Unfilled::Failure));
    sleep(secs(11)).await;
    assert_eq!(pinned.latest().await, Ok(()));
    drop(pinned);
    sleep(TTL).await;
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn warming_waits_for_the_limit_although_a_fallback_would_answer() {
    let (shield, _, service) =
        preset_with(|layer| layer.rate_limit(50, secs(1)).fallback(|_| Some(None)));
    assert_eq!(shield.warm(service, |&id| id).run(0..200).await.warmed, 200);
}

#[tokio::test(start_paused = true)]
async fn warming_waits_for_its_load_past_a_soft_timeout() {
    let (shield, origin, service) = preset_with(|layer| layer.soft_timeout(millis(50)));
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded);
    shield.expire(1).await.unwrap();
    origin.set_latency(millis(500));
    let report = shield.warm(service.clone(), |&id| id).run([1]).await;
    assert_eq!((report.warmed, report.failed), (1, vec![]));
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_key_stays_pinned_when_a_caller_reloads_it() {
    let (shield, _, service) = preset();
    let pinned = shield.pin(service.clone(), secs(10), || 1);
    pinned.latest().await.unwrap();
    shield.invalidate(1).await.unwrap();
    service.read(1).await;
    assert_eq!(shield.stats().found_bytes, 0);
}
