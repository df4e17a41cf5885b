//! Bounded age, jitter, refresh ahead, absence and stale answers.

use std::{collections::HashMap, time::Duration};

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_shield::{ErrorKind, JitterTtlLayer, NegativeCacheLayer, Outcome, ShieldLayer, Ttl};

use crate::origin::*;

/// When each of 1,000 keys that were filled together is first loaded again, under steady reads.
async fn reload_times(layer: JitterTtlLayer<Users>, from: Duration, to: Duration) -> Vec<Duration> {
    let origin = Origin::new();
    let service = layer.layer(origin.clone());
    let began = Instant::now();
    let read_all = async || {
        for id in 0..1000 {
            service.read(id).await;
        }
    };
    read_all().await;
    sleep(from).await;
    while began.elapsed() <= to {
        read_all().await;
        sleep(secs(1)).await;
    }
    origin.call_times()[1000..].iter().map(|&call| call - began).collect()
}

fn peak(times: &[Duration]) -> usize {
    let mut per_second = HashMap::new();
    times.iter().for_each(|time| *per_second.entry(time.as_secs()).or_default() += 1);
    per_second.into_values().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn jitter_cuts_the_peak_of_reloads_tenfold() {
    let shield = shield();
    let fixed = reload_times(JitterTtlLayer::new(&shield, Ttl::fixed(TTL)), secs(70), TTL).await;
    let jittered = reload_times(JitterTtlLayer::new(&shield, TTL), secs(70), TTL).await;
    assert_eq!((fixed.len(), jittered.len()), (1000, 1000));
    assert!(peak(&fixed) >= 10 * peak(&jittered), "{} and {}", peak(&fixed), peak(&jittered));
}

#[tokio::test(start_paused = true)]
async fn answers_live_80_to_100_percent_of_the_ttl_or_within_the_range() {
    for (ttl, shortest, longest) in
        [(Ttl::from(TTL), 80, 100), ((secs(30)..secs(50)).into(), 30, 50)]
    {
        let layer = JitterTtlLayer::new(&shield(), ttl).without_refresh();
        let times = reload_times(layer, secs(shortest - 2), secs(longest)).await;
        assert_eq!(times.len(), 1000);
        assert_eq!((times[0], times[999]), (secs(shortest + 1), secs(longest)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_seed_gives_the_same_lives() {
    let run = || reload_times(JitterTtlLayer::new(&shield(), TTL), secs(70), secs(80));
    assert_eq!(run().await, run().await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_can_have_a_ttl_of_its_own() {
    let (shield, origin, service) =
        preset_with(|layer| layer.ttl_by(|row| (*row == Some(2)).then_some(secs(1))));
    origin.write(2, 2);
    service.read(1).await;
    service.read(2).await;
    sleep(secs(1)).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    assert_eq!(service.outcome(&shield, 2).await, Outcome::Loaded);
}

#[tokio::test(start_paused = true)]
async fn age_counts_from_the_start_of_the_load() {
    let (shield, origin) = (shield(), Origin::new());
    let service = JitterTtlLayer::new(&shield, Ttl::fixed(secs(10))).layer(origin.clone());
    origin.set_latency(secs(8));
    service.read(1).await;
    sleep(secs(2)).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_never_waits_for_the_origin_again() {
    for (latency, between_reads) in
        [(millis(5), millis(100)), (millis(5), secs(5)), (secs(9), secs(1))]
    {
        let (_, origin, service) = preset();
        origin.set_latency(latency);
        service.read(1).await;
        let began = Instant::now();
        while began.elapsed() < 10 * TTL {
            let asked = Instant::now();
            service.read(1).await;
            assert_eq!(asked.elapsed(), Duration::ZERO);
            sleep(between_reads).await;
        }
        assert!((11..=20).contains(&origin.calls()), "{} loads", origin.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_while_it_has_a_copy_then_gives_the_failure() {
    let (shield, origin) = (shield(), Origin::new());
    let layer = ShieldLayer::new(&shield, Ttl::fixed(secs(1))).stale_window(secs(2));
    let service = layer.layer(origin.clone());
    let began = Instant::now();
    service.read(1).await;
    origin.fail();
    while began.elapsed() < secs(3) {
        assert_eq!(service.read(1).await, Some(1));
        sleep(millis(1)).await;
    }
    assert!((15..=25).contains(&origin.calls()), "{} tries, 100 ms apart", origin.calls());
    assert_eq!(service.try_read(1).await.unwrap_err().kind(), ErrorKind::Origin);
    assert_eq!(shield.stats().requests.count(Outcome::Stale), 2000);
}

#[tokio::test(start_paused = true)]
async fn waiters_share_the_stale_answer_of_a_failed_load() {
    let (_, origin, service) = preset();
    service.read(1).await;
    sleep(TTL).await;
    origin.fail();
    origin.set_latency(millis(10));
    assert_eq!(answers(service.start_many(1, 100).await).await, [Some(1); 100]);
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_absent_or_private_answer_drops_the_old_copy() {
    for replacement in [None, Some(PRIVATE)] {
        let (_, origin, service) = preset();
        service.read(1).await;
        sleep(TTL).await;
        origin.write(1, replacement);
        assert_eq!(service.read(1).await, replacement);
        sleep(secs(10)).await;
        origin.fail();
        assert!(service.try_read(1).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn the_preset_remembers_absence_for_ten_seconds_or_the_ttl_if_less() {
    for (ttl, remembered) in [(TTL, secs(10)), (secs(5), secs(5))] {
        let shield = shield();
        let service = ShieldLayer::new(&shield, ttl).layer(Origin::new());
        service.read(MISSING).await;
        sleep(remembered.mul_f64(0.79)).await;
        assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Absent);
        sleep(remembered.mul_f64(0.21)).await;
        assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Loaded);
    }
}

#[tokio::test(start_paused = true)]
async fn the_negative_cache_keeps_neither_failures_nor_found_answers() {
    let origin = Origin::new();
    let service = NegativeCacheLayer::new(&shield(), TTL).layer(origin.clone());
    origin.fail();
    assert!(service.try_read(1).await.is_err());
    origin.recover();
    assert_eq!([service.read(1).await, service.read(1).await], [Some(1); 2]);
    assert_eq!(origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_do_not_overflow() {
    let forever = Duration::MAX;
    let shield = builder().stuck_after(forever).replica_lag(forever).guard_lease(forever).build();
    let layer = ShieldLayer::new(&shield, forever).stale_window(forever).soft_timeout(forever);
    let service = layer.rate_limit(u32::MAX, forever).layer(Origin::new());
    shield.guard(1).await.unwrap().close().await.unwrap();
    service.read(1).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    shield.expire(1).await.unwrap();
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded);
}

#[tokio::test(start_paused = true)]
async fn with_a_soft_timeout_a_stale_copy_answers_in_time_and_is_refilled() {
    for patience in [millis(50), Duration::ZERO] {
        let (shield, origin, service) = preset_with(|layer| layer.soft_timeout(patience));
        service.read(1).await;
        sleep(TTL).await;
        origin.write(1, 2);
        origin.set_latency(secs(2));
        for _ in 0..3 {
            let asked = Instant::now();
            assert_eq!(service.read(1).await, Some(1));
            assert_eq!(asked.elapsed(), patience);
        }
        shield.idle().await;
        assert_eq!((service.read(1).await, origin.calls()), (Some(2), 2));

        let asked = Instant::now();
        service.read(3).await;
        assert_eq!(asked.elapsed(), secs(2), "with no copy, a caller waits");
    }
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_gives_a_quick_load_and_never_an_invalidated_copy() {
    let (shield, origin, service) = preset_with(|layer| layer.soft_timeout(millis(50)));
    service.read(1).await;
    sleep(TTL).await;
    origin.write(1, 2);
    origin.set_latency(millis(10));
    assert_eq!(service.read(1).await, Some(2));

    origin.write(1, 3);
    origin.set_latency(secs(2));
    shield.invalidate(1).await.unwrap();
    assert_eq!(service.read(1).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn an_answer_whose_own_ttl_is_zero_is_never_served_again() {
    let (_, origin, service) = preset_with(|layer| layer.ttl_by(|_| Some(Duration::ZERO)));
    service.read(1).await;
    origin.fail();
    assert!(service.try_read(1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_of_zero_reloads_once_with_no_coalescing_to_help() {
    for readers in [1, 5] {
        let (shield, origin) = (shield(), Origin::new());
        let layer = JitterTtlLayer::new(&shield, TTL).soft_timeout(Duration::ZERO);
        let service = layer.layer(origin.clone());
        service.read(1).await;
        sleep(TTL).await;
        origin.write(1, 2);
        origin.set_latency(secs(2));
        for _ in 0..readers {
            assert_eq!(service.read(1).await, Some(1));
        }
        shield.idle().await;
        assert_eq!((service.read(1).await, origin.calls()), (Some(2), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn however_slow_the_origin_no_refresh_starts_in_the_first_half_of_a_life() {
    let (shield, origin) = (shield(), Origin::new());
    let service = JitterTtlLayer::new(&shield, Ttl::fixed(secs(10))).layer(origin.clone());
    origin.set_latency(secs(4));
    let began = Instant::now();
    while began.elapsed() < secs(8) {
        service.read(1).await;
        sleep(millis(500)).await;
    }
    assert_eq!(origin.call_times(), [began, began + secs(5)]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_does_not_replace_the_answer_of_a_later_one() {
    let origin = Origin::new();
    let service = JitterTtlLayer::new(&shield(), TTL).layer(origin.clone());
    let hold = origin.hold_next();
    let slow = service.start(1).await;
    origin.write(1, 2);
    assert_eq!(service.read(1).await, Some(2));
    hold.release();
    assert_eq!(answer(slow).await, Some(1));
    assert_eq!((service.read(1).await, origin.calls()), (Some(2), 2));
}

#[tokio::test(start_paused = true)]
async fn one_refresh_runs_at_a_time_and_a_failed_one_is_repeated_a_second_later() {
    let origin = Origin::new();
    let service = JitterTtlLayer::new(&shield(), Ttl::fixed(TTL)).layer(origin.clone());
    let began = Instant::now();
    service.read(1).await;
    sleep(secs(90)).await;
    origin.fail();
    origin.set_latency(millis(1950));
    while began.elapsed() < TTL {
        assert_eq!(service.read(1).await, Some(1));
        sleep(millis(100)).await;
    }
    assert_eq!(origin.call_times(), [0, 90, 93, 96, 99].map(|at| began + secs(at)));
}
