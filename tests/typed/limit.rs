//! Bounded origin.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_shield::{ErrorKind, Limit, Outcome, RateLimitFallbackLayer, ShieldLayer};

use crate::origin::*;

fn limited(limit: &Limit) -> (Origin, Shielded) {
    let origin = Origin::new();
    (origin.clone(), RateLimitFallbackLayer::with_limit(&shield(), limit).layer(origin))
}

async fn admitted(service: &Shielded, ids: std::ops::Range<u64>) -> usize {
    let mut admitted = 0;
    for id in ids {
        admitted += usize::from(service.try_read(id).await.is_ok());
    }
    admitted
}

#[tokio::test(start_paused = true)]
async fn at_a_hundred_times_the_limit_known_keys_get_stale_answers_and_the_rest_a_retry_time() {
    let (shield, origin, service) = preset_with(|layer| layer.rate_limit(50, secs(1)));
    assert_eq!(admitted(&service, 0..50).await, 50);
    sleep(TTL).await;
    for tick in 0..2000 {
        shield.expire(tick % 50).await.unwrap();
        assert_eq!(service.read(tick % 50).await, Some(1));
        for id in 0..4 {
            if let Err(refusal) = service.try_read(1000 + 4 * tick + id).await {
                assert_eq!(refusal.kind(), ErrorKind::OverLimit);
                assert!(
                    refusal.retry_after().is_some_and(|wait| !wait.is_zero() && wait <= secs(1))
                );
            }
        }
        sleep(millis(1)).await;
    }
    assert!((140..=150).contains(&(origin.calls() - 50)), "{} calls in 2 s", origin.calls() - 50);
}

#[tokio::test(start_paused = true)]
async fn a_whole_period_brings_the_whole_rate_and_no_more() {
    let (_, service) = limited(&Limit::new(3, secs(1)));
    for round in 0..5 {
        assert_eq!(admitted(&service, round * 10..round * 10 + 10).await, 3);
        sleep(secs(1 + round)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_burst_can_be_set_and_the_retry_time_is_exact() {
    let (_, service) = limited(&Limit::new(10, secs(1)).burst(2));
    assert_eq!(admitted(&service, 0..10).await, 2);
    assert_eq!(service.try_read(10).await.unwrap_err().retry_after(), Some(millis(100)));
    sleep(millis(100)).await;
    assert_eq!(admitted(&service, 20..30).await, 1);
}

#[tokio::test(start_paused = true)]
async fn hits_and_waiters_spend_no_token() {
    let (_, origin, service) = preset_with(|layer| layer.rate_limit(2, secs(3600)));
    origin.set_latency(millis(10));
    assert_eq!(answers(service.start_many(1, 100).await).await, [Some(1); 100]);
    assert_eq!(answers(service.start_many(1, 100).await).await, [Some(1); 100]);
    assert_eq!(admitted(&service, 2..10).await, 1);
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_capped_and_a_cancelled_call_frees_its_place() {
    let (origin, service) = limited(&Limit::new(1000, secs(1)).concurrency(2));
    let _holds = [origin.hold_next(), origin.hold_next()];
    let running = [service.start(1).await, service.start(2).await];
    assert_eq!(service.try_read(3).await.unwrap_err().kind(), ErrorKind::OverLimit);
    running[0].abort();
    settle().await;
    assert_eq!(service.read(3).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_unknown_keys_leaves_known_keys_their_share() {
    let (shield, _, service) = preset_with(|layer| layer.rate_limit(100, secs(1)));
    service.read(1).await;
    let mut reloaded = 0;
    for tick in 0..5000 {
        admitted(&service, MISSING + 2 * tick..MISSING + 2 * tick + 2).await;
        if tick % 25 == 0 {
            shield.expire(1).await.unwrap();
            reloaded += usize::from(service.outcome(&shield, 1).await == Outcome::Loaded);
        }
        sleep(millis(1)).await;
    }
    assert!(reloaded >= 198, "{reloaded} of 200 reloads got a token");
}

#[tokio::test(start_paused = true)]
async fn layers_that_share_a_limit_share_its_tokens() {
    let limit = Limit::new(5, secs(60));
    let ((_, first), (_, second)) = (limited(&limit), limited(&limit));
    assert_eq!(admitted(&first, 0..3).await + admitted(&second, 0..10).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_rate_holds_at_once() {
    let limit = Limit::new(100, secs(1));
    let (_, service) = limited(&limit);
    assert_eq!(admitted(&service, 0..50).await, 50);
    limit.set_rate(10, secs(1));
    assert_eq!(admitted(&service, 100..200).await, 0);
    sleep(secs(5)).await;
    assert_eq!(admitted(&service, 200..300).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_queue_spaces_calls_out_and_refuses_at_once_what_would_wait_too_long() {
    let (origin, service) = limited(&Limit::new(10, secs(1)).burst(1).queue(millis(250)));
    let began = Instant::now();
    let results = futures_util::future::join_all((0..5).map(|id| service.try_read(id))).await;
    assert_eq!(
        results.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, true, true, false, false]
    );
    assert_eq!(origin.call_times(), [0, 100, 200].map(|at| began + millis(at)));
}

#[tokio::test(start_paused = true)]
async fn alone_it_serves_the_last_good_answer_for_a_minute() {
    let (origin, service) = limited(&Limit::new(100, secs(1)));
    service.read(1).await;
    origin.write(1, 2);
    assert_eq!(service.read(1).await, Some(2), "it is no cache");
    origin.fail();
    sleep(secs(59)).await;
    assert_eq!(service.read(1).await, Some(2));
    sleep(secs(1)).await;
    assert!(service.try_read(1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_stale_window_is_one_more_ttl_and_can_be_shut() {
    for (window, stale_for) in [(None, TTL), (Some(Duration::ZERO), Duration::ZERO)] {
        let origin = Origin::new();
        let layer = ShieldLayer::new(&shield(), TTL..=TTL).without_refresh();
        let service =
            window.into_iter().fold(layer, ShieldLayer::stale_window).layer(origin.clone());
        service.read(1).await;
        origin.fail();
        sleep(TTL + stale_for - millis(1)).await;
        assert_eq!(service.read(1).await, Some(1));
        sleep(millis(1)).await;
        assert!(service.try_read(1).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn the_fallback_comes_after_stale_is_shared_and_is_never_stored() {
    let (_, origin, service) =
        preset_with(|layer| layer.fallback(|&id| (id != 9).then_some(Some(0))));
    service.read(1).await;
    sleep(TTL).await;
    origin.fail();
    origin.set_latency(millis(10));
    assert_eq!(service.read(1).await, Some(1));
    assert_eq!(answers(service.start_many(2, 10).await).await, [Some(0); 10]);
    assert_eq!(origin.calls(), 3);
    assert!(service.try_read(9).await.is_err(), "the fallback declined");

    origin.recover();
    assert_eq!(service.read(2).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_period_mints_no_tokens() {
    let limit = Limit::new(10, secs(1));
    let (_, service) = limited(&limit);
    assert_eq!(admitted(&service, 0..7).await, 7);
    limit.set_rate(10, secs(60));
    assert_eq!(admitted(&service, 100..200).await, 3);
}

#[tokio::test(start_paused = true)]
async fn unknown_keys_get_half_the_burst_for_as_long_as_a_known_key_that_went_short_returns() {
    let (origin, service) = limited(&Limit::new(10, secs(1)));
    assert_eq!(admitted(&service, 0..20).await, 10);
    service.read(1).await;
    assert_eq!(origin.calls(), 10, "the known key went short");
    for round in 1..=4 {
        sleep(secs(6)).await;
        service.read(1).await;
        assert_eq!(admitted(&service, round * 100..round * 100 + 20).await, 5);
    }
    sleep(secs(10)).await;
    service.read(1).await;
    assert_eq!(admitted(&service, 1000..1020).await, 9);
}
