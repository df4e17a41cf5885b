//! Every table stays within its budget, and the right entries stay in it.

use std::{convert::Infallible, future::ready, ops::Range};

use tower::{Layer, ServiceExt, service_fn};
use tower_shield::{Bypass, JitterTtlLayer, Keyed, Outcome, Shield, ShieldLayer};

use crate::origin::*;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

fn small() -> (Shield<Users>, Origin, Shielded) {
    let (shield, origin) =
        (builder().found_budget(MIB).absent_budget(MIB / 8).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(origin.clone());
    (shield, origin, service)
}

#[tokio::test(start_paused = true)]
async fn a_million_distinct_keys_stay_within_the_budgets_and_hot_keys_still_hit() {
    let (shield, origin, service) = small();
    let mut hot_loads = 0;
    for cold in 100..500_100 {
        service.read(cold).await;
        service.read(MISSING + cold).await;
        let before = origin.calls();
        service.read(cold % 50).await;
        hot_loads += origin.calls() - before;
    }
    let stats = shield.stats();
    assert!(stats.found_bytes <= MIB && stats.absent_bytes <= MIB / 8, "{stats:?}");
    assert!(stats.entries < 1000 && stats.loads_open == 0, "{stats:?}");
    assert!(hot_loads < 500, "50 hot keys were loaded {hot_loads} times in 500,000 reads");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_missing_ids_evicts_no_found_answer() {
    let (shield, _, service) = small();
    for id in (0..200).chain(MISSING..MISSING + 20_000).chain(0..200) {
        service.read(id).await;
    }
    assert_eq!(shield.stats().requests.count(Outcome::Hit), 200);
}

#[tokio::test(start_paused = true)]
async fn a_newly_hot_key_gets_into_a_cache_full_of_favourites() {
    let (shield, origin, service) = small();
    for id in (0..1000).cycle().take(100_000) {
        service.read(id).await;
    }
    let before = origin.calls();
    for _ in 0..100 {
        service.read(5000).await;
        // Makes the eviction policy catch up.
        shield.stats();
    }
    assert_eq!(origin.calls() - before, 1);
}

#[tokio::test(start_paused = true)]
async fn values_are_weighed_and_what_is_over_a_limit_passes_through() {
    let texts =
        Keyed::new(|(name, _): &(String, u64)| name.clone()).weigher(|_, text: &String| text.len());
    let shield = Shield::builder(texts).found_budget(4 * MIB).build();
    let origin = service_fn(|(_, size)| ready(Ok::<_, Infallible>("x".repeat(size as usize))));
    let service = JitterTtlLayer::new(&shield, TTL).layer(origin);
    let outcome = async |name: &str, size| {
        let (text, served) = shield.observe(service.clone().oneshot((name.to_owned(), size))).await;
        assert_eq!(text.unwrap().len() as u64, size);
        served.unwrap().outcome
    };
    assert_eq!([outcome("a", MIB).await, outcome("a", MIB).await], [Outcome::Loaded, Outcome::Hit]);
    assert_eq!([outcome("b", MIB + 1).await, outcome("b", MIB + 1).await], [Outcome::Loaded; 2]);
    assert_eq!(outcome(&"c".repeat(9000), 1).await, Outcome::Bypassed(Bypass::KeyTooLarge));

    for name in 0..100 {
        outcome(&name.to_string(), 100 * KIB).await;
    }
    assert!(shield.stats().entries <= 40);
}

#[tokio::test(start_paused = true)]
async fn tags_count_against_the_budget() {
    let many_tags = Keyed::new(|id: &u64| *id)
        .tags(|id, _| (0..1000).map(|tag| format!("{id}:{tag}")).collect());
    let shield = Shield::builder(many_tags).found_budget(MIB).build();
    let service = ShieldLayer::new(&shield, TTL).layer(Origin::new());
    for id in 0..100 {
        service.read(id).await;
    }
    assert!(shield.stats().entries <= 10);
}

/// Odd ids have no tags, so all their answers of one class weigh the same.
fn odd(ids: Range<u64>) -> impl Iterator<Item = u64> {
    ids.filter(|id| id % 2 == 1)
}

#[tokio::test(start_paused = true)]
async fn each_budget_fills_up_and_is_charged_for_exactly_what_it_holds() {
    let (shield, origin, service) = small();
    service.read(1).await;
    service.read(MISSING + 1).await;
    let one = shield.stats();
    let audit = || {
        let stats = shield.stats();
        assert!(stats.found_bytes <= MIB && stats.absent_bytes <= MIB / 8, "{stats:?}");
        let charged = stats.found_bytes / one.found_bytes + stats.absent_bytes / one.absent_bytes;
        assert_eq!(charged, stats.entries as u64, "{stats:?}");
        stats
    };

    for id in odd(0..3000) {
        for id in [id, id, MISSING + id] {
            service.read(id).await;
        }
        audit();
    }
    let full = audit();
    assert!(full.found_bytes > MIB * 9 / 10 && full.absent_bytes > MIB / 9, "{full:?}");

    for row in [Some(2), None] {
        for id in odd(0..3000) {
            origin.write(id, row);
            shield.invalidate(id).await.unwrap();
            assert_eq!(service.read(id).await, row);
        }
        audit();
    }
    assert_eq!(audit().found_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_scan_flushes_none_of_the_answers_that_are_in_use() {
    let (_, origin, service) = small();
    for id in (0..200).cycle().take(600).chain(1000..7000) {
        service.read(id).await;
    }
    let before = origin.calls();
    for id in 0..200 {
        service.read(id).await;
    }
    assert_eq!(origin.calls(), before);
}

/// The share of the last half of `ids` that hits, in a store for about 600 answers.
async fn hit_rate(ids: impl Iterator<Item = u64>) -> f64 {
    let (shield, origin) = (builder().seed(7).found_budget(MIB).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(origin.clone());
    let mut calls = Vec::new();
    for id in ids {
        service.read(id).await;
        calls.push(origin.calls());
    }
    let counted = &calls[calls.len() / 2..];
    1.0 - (counted[counted.len() - 1] - counted[0]) as f64 / counted.len() as f64
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_hot_for_a_while_displace_those_that_were() {
    let mut random = fastrand::Rng::with_seed(1);
    let rate = hit_rate((0..40_000).map(|turn| turn / 10 + random.u64(..300))).await;
    assert!(rate > 0.75, "{rate}, where each key is asked for ten times");
}

#[tokio::test(start_paused = true)]
async fn a_loop_over_more_keys_than_fit_keeps_some_instead_of_evicting_each_in_turn() {
    let rate = hit_rate((0..1200).cycle().take(40_000)).await;
    assert!(rate > 0.35, "{rate}, where half of the keys fit");
}

/// A store of 1 MiB, in which these ids weigh 100 KiB and all others next to nothing.
fn with_large(ids: Range<u64>) -> Shield<Users> {
    let weigh = move |id: &u64, _: &Version| if ids.contains(id) { 100 * KIB as usize } else { 10 };
    Shield::builder(Keyed::new(|id: &u64| *id).weigher(weigh)).found_budget(MIB).seed(7).build()
}

#[tokio::test(start_paused = true)]
async fn large_answers_in_use_displace_small_ones_that_are_not() {
    const LARGE: Range<u64> = 5000..5006;
    let origin = Origin::new();
    let service = JitterTtlLayer::new(&with_large(LARGE), TTL).layer(origin.clone());
    let mut random = fastrand::Rng::with_seed(1);
    for id in (0..2000).cycle().take(6000).chain((0..120).map(|_| random.u64(LARGE))) {
        service.read(id).await;
    }
    let before = origin.calls();
    for id in LARGE {
        service.read(id).await;
    }
    assert_eq!(origin.calls(), before);
}

#[tokio::test(start_paused = true)]
async fn hot_answers_of_the_largest_size_get_in_among_small_ones_in_use() {
    const LARGE: Range<u64> = 0..3;
    let shield = with_large(LARGE);
    let service = JitterTtlLayer::new(&shield, TTL).layer(Origin::new());
    let (mut random, mut loads) = (fastrand::Rng::with_seed(1), 0);
    for turn in 0..20_000 {
        service.read(100 + turn / 10 + random.u64(..3000)).await;
        if turn > 10_000 && turn % 10 == 0 {
            let outcome = service.outcome(&shield, random.u64(LARGE)).await;
            loads += usize::from(outcome == Outcome::Loaded);
        }
    }
    assert!(loads < 100, "3 hot answers were loaded {loads} times in 1,000 reads");
}

#[tokio::test(start_paused = true)]
async fn the_hottest_key_is_never_evicted_while_all_else_turns_over() {
    let (shield, _, service) = small();
    service.read(0).await;
    for id in 1..5000 {
        for _ in 0..4 {
            service.read(id).await;
        }
        assert_eq!(service.outcome(&shield, 0).await, Outcome::Hit, "after {id} others");
    }
}

#[tokio::test(start_paused = true)]
async fn answers_that_grow_when_reloaded_stay_within_the_budget() {
    let weigh = |_: &u64, row: &Version| if *row == Some(2) { 20 * KIB as usize } else { 0 };
    let shield = Shield::builder(Keyed::new(|id: &u64| *id).weigher(weigh)).found_budget(MIB);
    let (shield, origin) = (shield.build(), Origin::new());
    let service = JitterTtlLayer::new(&shield, TTL).layer(origin.clone());
    for id in 0..1100 {
        service.read(id).await;
    }
    for id in 0..40 {
        origin.write(id, Some(2));
        shield.invalidate(id).await.unwrap();
        service.read(id).await;
        assert!(shield.stats().found_bytes <= MIB, "{:?}", shield.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_outlasts_the_reloads_of_another_and_still_gives_way_to_newer_ones() {
    let (shield, _, service) = small();
    service.read(MISSING).await;
    for _ in 0..500 {
        shield.invalidate(MISSING + 1).await.unwrap();
        service.read(MISSING + 1).await;
    }
    assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Absent);
    for id in MISSING + 2..MISSING + 500 {
        service.read(id).await;
    }
    assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Loaded);
}

#[tokio::test(start_paused = true)]
async fn pinned_answers_stay_within_a_budget_of_their_own() {
    let shield = builder().pinned_budget(16 * KIB).build();
    let service = ShieldLayer::new(&shield, TTL).layer(Origin::new());
    let _pins: Vec<_> = (0..50).map(|id| shield.pin(service.clone(), TTL, move || id)).collect();
    settle().await;
    let stats = shield.stats();
    assert!((12 * KIB..=16 * KIB).contains(&stats.pinned_bytes), "{stats:?}");
}

/// Asking for stats makes the eviction policy catch up, so this counts hits instead.
#[tokio::test(start_paused = true)]
async fn large_answers_stay_within_the_budget_although_nobody_asks_for_stats() {
    let large = Keyed::new(|id: &u64| *id).weigher(|_, _: &Version| 100 * KIB as usize);
    let (shield, origin) =
        (Shield::builder(large).seed(7).found_budget(MIB).build(), Origin::new());
    let service = JitterTtlLayer::new(&shield, TTL).layer(origin.clone());
    for id in (0..20).flat_map(|id| [id; 2]) {
        service.read(id).await;
    }
    origin.fail();
    let mut kept = 0;
    for id in 0..20 {
        kept += usize::from(service.try_read(id).await.is_ok());
    }
    assert!((5..=10).contains(&kept), "{kept} answers of 100 KiB in 1 MiB");
}
