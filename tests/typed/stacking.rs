//! What layers tell each other, through other middleware too.

use std::{
    future::{Ready, ready},
    io,
    sync::{Arc, OnceLock},
};

use tokio::time::{Instant, sleep};
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt, retry::Policy, service_fn,
    util::BoxCloneSyncService,
};
use tower_shield::{
    BloomGateLayer, CoalesceLayer, Error, JitterTtlLayer, Keyed, KnownIds, NegativeCacheLayer,
    Outcome, RateLimitFallbackLayer, Shield, ShieldLayer, Tags, Ttl,
};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn five_layers_by_hand_keep_one_entry_count_once_and_wrap_an_error_once() {
    let (shield, origin, known) = (shield(), Origin::new(), KnownIds::new(100));
    known.load([1, 2]);
    let service = ServiceBuilder::new()
        .layer(BloomGateLayer::new(&shield, &known, |&id| Some(id)))
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(NegativeCacheLayer::new(&shield, secs(10)))
        .layer(CoalesceLayer::new(&shield))
        .layer(RateLimitFallbackLayer::new(&shield, 500, secs(1)))
        .service(origin.clone());
    assert_eq!([service.read(1).await, service.read(1).await], [Some(1); 2]);
    sleep(TTL).await;
    origin.fail();
    assert_eq!(service.read(1).await, Some(1));
    assert!(service.try_read(2).await.unwrap_err().downcast_ref::<io::Error>().is_some());

    let stats = shield.stats();
    let counts = [Outcome::Loaded, Outcome::Hit, Outcome::Stale].map(|it| stats.requests.count(it));
    assert_eq!((counts, stats.requests.total()), ([2, 1, 1], 4));
    assert_eq!((stats.entries, stats.origin_latency.count()), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn each_layer_replays_what_it_would_have_got_from_below() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .map_response(|row: Version| row.map(|version| version + 10))
        .layer(RateLimitFallbackLayer::new(&shield, 500, secs(1)))
        .service(origin.clone());
    assert_eq!([service.read(1).await, service.read(1).await], [Some(11); 2]);
    sleep(TTL).await;
    origin.fail();
    assert_eq!(service.read(1).await, Some(11));
    origin.recover();
    sleep(secs(1)).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded, "stale wasn't stored as fresh");
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_copy_ends_with_it() {
    let shield = shield();
    let inner = JitterTtlLayer::new(&shield, Ttl::fixed(secs(10))).without_refresh();
    let origin = Origin::new();
    let inner = inner.layer(origin.clone());
    let outer = || JitterTtlLayer::new(&shield, TTL).without_refresh();
    let adjacent = outer().layer(inner.clone());
    let buffered = ServiceBuilder::new().layer(outer()).buffer(8).service(inner.clone());
    inner.read(1).await;
    sleep(secs(9)).await;
    assert_eq!([adjacent.read(1).await, buffered.read(1).await], [Some(1); 2]);
    origin.write(1, 2);
    sleep(secs(1)).await;
    assert_eq!([adjacent.read(1).await, buffered.read(1).await], [Some(2); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_skips_the_copies_further_in() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, Ttl::fixed(secs(10))))
        .layer(JitterTtlLayer::new(&shield, TTL))
        .service(origin.clone());
    service.read(1).await;
    origin.write(1, 2);
    sleep(millis(9500)).await;
    service.read(1).await;
    shield.idle().await;
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_gates_refusal_does_not_outlive_the_insert() {
    let (shield, known) = (shield(), KnownIds::new(100));
    known.load([0]);
    let gate = BloomGateLayer::new(&shield, &known, |&id| Some(id)).layer(Origin::new());
    let negative = || NegativeCacheLayer::new(&shield, TTL);
    let adjacent = negative().layer(gate.clone());
    let buffered = ServiceBuilder::new().layer(negative()).buffer(8).service(gate);
    assert_eq!([adjacent.read(1).await, buffered.read(1).await], [None; 2]);
    known.insert(&1);
    assert_eq!([adjacent.read(1).await, buffered.read(1).await], [Some(1); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_middleware_turns_into_absence_is_not_remembered() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(NegativeCacheLayer::new(&shield, TTL))
        .map_result(|result: Result<Version, Error>| Ok::<_, Error>(result.unwrap_or(None)))
        .layer(CoalesceLayer::new(&shield))
        .service(origin.clone());
    origin.fail();
    assert_eq!(service.read(1).await, None);
    origin.recover();
    assert_eq!(service.read(1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn one_callers_refusal_does_not_spoil_anothers_answer() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(RateLimitFallbackLayer::new(&shield, 1, secs(3600)))
        .service(origin.clone());
    let hold = origin.hold_next();
    let admitted = service.start(1).await;
    assert!(service.try_read(1).await.is_err());
    hold.release();
    answer(admitted).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn the_origin_may_call_the_same_shield_for_another_key() {
    let (shield, known) = (shield(), KnownIds::new(100));
    known.load([1, 2]);
    let itself = Arc::new(OnceLock::<BoxCloneSyncService<u64, Version, Error>>::new());
    let inner = Arc::clone(&itself);
    let origin = service_fn(move |id: u64| {
        let service = inner.get().unwrap().clone();
        async move {
            match id {
                1 => Ok::<_, BoxError>(service.read(2).await.max(service.read(404).await)),
                _ => Ok(Some(2)),
            }
        }
    });
    let service = ShieldLayer::new(&shield, TTL).gate(&known, |&id| Some(id)).layer(origin);
    itself.set(BoxCloneSyncService::new(service.clone())).unwrap();
    assert_eq!(service.read(1).await, Some(2));
    assert_eq!(
        [service.outcome(&shield, 1).await, service.outcome(&shield, 2).await],
        [Outcome::Hit; 2]
    );
}

#[derive(Clone)]
struct RetryAbsence(usize);

impl Policy<u64, Version, Error> for RetryAbsence {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut Result<Version, Error>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1)?;
        matches!(result, Ok(None)).then(|| ready(()))
    }

    fn clone_request(&mut self, id: &u64) -> Option<u64> {
        Some(*id)
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_between_layers_gets_a_new_load() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .retry(RetryAbsence(2))
        .layer(CoalesceLayer::new(&shield))
        .service(origin.clone());
    assert_eq!(service.read(MISSING).await, None);
    assert_eq!(origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_hit_needs_no_permit_and_a_miss_and_a_refresh_get_one() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(ShieldLayer::new(&shield, TTL..=TTL))
        .buffer(1)
        .concurrency_limit(1)
        .service(origin.clone());
    service.read(1).await;
    let _ready_and_idle = service.clone().ready_oneshot().await.unwrap();
    let hold = origin.hold_next();
    let holder = service.start(2).await;
    let queued = service.start(3).await;
    assert_eq!(service.read(1).await, Some(1));
    hold.release();
    assert_eq!(answers(vec![holder, queued]).await, [Some(1); 2]);

    origin.write(1, 2);
    sleep(secs(95)).await;
    service.read(1).await;
    shield.idle().await;
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn another_shields_refusal_is_a_failure_for_waiters_too() {
    let known = KnownIds::<u64>::new(100);
    known.load([0]);
    let other = tower_shield::Shield::keyed(|id: &u64| *id);
    let refusing = BloomGateLayer::new(&other, &known, |&id| Some(id)).layer(Origin::new());
    let service = CoalesceLayer::new(&shield()).layer(service_fn(move |id| {
        let refusing = refusing.clone();
        async move {
            sleep(millis(10)).await;
            refusing.oneshot(id).await
        }
    }));
    assert!(finish(service.start_many(1, 3).await).await.iter().all(Result::is_err));
}

#[tokio::test(start_paused = true)]
async fn a_tag_covers_an_outer_copy_in_which_middleware_has_hidden_it() {
    let users = Keyed::new(|id: &u64| *id)
        .tags(|_, row: &Version| Tags::from_iter((*row == Some(1)).then_some("first edition")));
    let (shield, origin) = (Shield::builder(users).build(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .map_response(|row: Version| row.map(|version| version + 10))
        .layer(JitterTtlLayer::new(&shield, TTL))
        .service(origin.clone());
    assert_eq!(service.read(1).await, Some(11));
    origin.write(1, 2);
    shield.invalidate_tag("first edition").await.unwrap();
    assert_eq!(service.read(1).await, Some(12));
}

#[tokio::test(start_paused = true)]
async fn waiters_share_a_copy_from_further_in_only_until_it_ends() {
    for (asked_after, expected, answered_after) in [(5, 1, 7), (9, 2, 13)] {
        let (shield, origin) = (shield(), Origin::new());
        let inner = JitterTtlLayer::new(&shield, Ttl::fixed(secs(10))).without_refresh();
        let inner = inner.layer(origin.clone());
        let service = ServiceBuilder::new()
            .layer(CoalesceLayer::new(&shield))
            .then(|result: Result<Version, Error>| async {
                sleep(secs(2)).await;
                result
            })
            .service(inner.clone());
        let began = Instant::now();
        inner.read(1).await;
        origin.write(1, 2);
        sleep(secs(asked_after)).await;
        let _first = service.start(1).await;
        sleep(secs(1)).await;
        assert_eq!(service.read(1).await, Some(expected));
        assert_eq!(began.elapsed(), secs(answered_after));
    }
}

#[tokio::test]
async fn calls_can_be_joined_in_a_spawned_task() {
    let origin = service_fn(async |key: &'static str| Ok::<_, BoxError>(key.len()));
    let shield = Shield::keyed(|key: &&'static str| *key);
    let mut service = ShieldLayer::new(&shield, TTL).layer(origin);
    let both = tokio::spawn(async move { tokio::join!(service.call("a"), service.call("bb")) });
    let (first, second) = both.await.unwrap();
    assert_eq!((first.unwrap(), second.unwrap()), (1, 2));
}
