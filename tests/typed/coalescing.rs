//! One load, and nobody stranded.

use std::{
    hash::{Hash, Hasher},
    io,
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_shield::{
    CoalesceLayer, ErrorKind, JitterTtlLayer, Outcome, RateLimitFallbackLayer, Shield, ShieldLayer,
};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_share_one_load_whether_found_or_absent() {
    for (id, expected) in [(1, Some(1)), (MISSING, None)] {
        let (shield, origin, service) = preset();
        let hold = origin.hold_next();
        let readings = service.start_many(id, 1000).await;
        hold.release();
        assert_eq!(answers(readings).await, [expected; 1000]);
        assert_eq!(origin.calls(), 1);
        assert_eq!(shield.stats().requests.count(Outcome::Coalesced), 999);
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_share_one_failure_and_each_can_read_it() {
    let (_, origin, service) = preset();
    origin.fail();
    let hold = origin.hold_next();
    let readings = service.start_many(1, 1000).await;
    hold.release();
    for result in finish(readings).await {
        let error = result.unwrap_err();
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().to_string(), "the database is down");
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_others_get_the_value_when_the_first_caller_leaves() {
    let (_, origin, service) = preset();
    let hold = origin.hold_next();
    let first = service.start(1).await;
    let others = service.start_many(1, 999).await;
    first.abort();
    settle().await;
    hold.release();
    assert_eq!(answers(others).await, [Some(1); 999]);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_load_still_fills_also_in_a_stack_made_by_hand() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(CoalesceLayer::new(&shield))
        .service(origin.clone());
    let hold = origin.hold_next();
    service.start(1).await.abort();
    settle().await;
    hold.release();
    shield.idle().await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_load_is_cancelled_at_the_stuck_deadline() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    service.start(1).await.abort();
    sleep(secs(9)).await;
    assert!(!hold.is_cancelled());
    sleep(secs(2)).await;
    assert!(hold.is_cancelled());
    assert_eq!(shield.stats().loads_open, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_who_leaves_leaves_nothing_running() {
    let (shield, origin, service) = preset();
    let _hold = origin.hold_next();
    let _first = service.start(1).await;
    service.start(1).await.abort();
    settle().await;
    let before = Instant::now();
    shield.idle().await;
    assert_eq!(Instant::now(), before);
}

#[tokio::test(start_paused = true)]
async fn a_panic_ends_all_waiters_at_once_and_the_next_request_loads() {
    let (_, origin, service) = preset();
    let hold = origin.hold_next();
    let first = service.start(1).await;
    let waiters = service.start_many(1, 5).await;
    let before = Instant::now();
    hold.panic();
    assert!(first.await.unwrap_err().is_panic());
    for result in finish(waiters).await {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Lost);
    }
    assert_eq!(Instant::now(), before);
    assert_eq!(service.read(1).await, Some(1));
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_panics_ends_all_waiters_too() {
    let (_, origin, service) =
        preset_with(|layer| layer.fallback(|_| panic!("the fallback panics, as the test asked")));
    origin.fail();
    origin.set_latency(millis(10));
    let first = service.start(1).await;
    let waiters = service.start_many(1, 5).await;
    assert!(first.await.unwrap_err().is_panic());
    for result in finish(waiters).await {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Lost);
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stale_copy_stands_in_for_a_panic_as_for_an_error() {
    async fn check(origin: &Origin, service: impl Reads) {
        assert_eq!(service.read(1).await, Some(1));
        sleep(TTL).await;
        origin.write(1, 2);
        let hold = origin.hold_next();
        let readers = service.start_many(1, 5).await;
        hold.panic();
        assert_eq!(answers(readers).await, [Some(1); 5]);
        // The key backs off.
        assert_eq!((service.read(1).await, origin.calls()), (Some(1), 2));

        let hold = origin.hold_next();
        let without_a_copy = service.start(2).await;
        hold.panic();
        let panic = without_a_copy.await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&"the origin panics, as the test asked"));
    }

    let (_, origin, service) = preset();
    check(&origin, service).await;

    let (shield, origin) = (shield(), Origin::new());
    let by_hand = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(RateLimitFallbackLayer::new(&shield, 500, secs(1)))
        .layer(CoalesceLayer::new(&shield))
        .service(origin.clone());
    check(&origin, by_hand).await;
    assert_eq!(shield.stats().requests.total(), 8);
}

#[tokio::test(start_paused = true)]
async fn one_waiter_relieves_a_stuck_load_whose_own_caller_is_not_cut_off() {
    let (_, origin, service) = preset();
    let hold = origin.hold_next();
    let began = Instant::now();
    let first = service.start(1).await;
    let waiters = service.start_many(1, 50).await;
    assert_eq!(answers(waiters).await, [Some(1); 50]);
    assert_eq!((began.elapsed(), origin.calls()), (secs(10), 2));

    sleep(secs(60)).await;
    hold.release();
    assert_eq!(answer(first).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn waiters_take_a_slow_load_that_ends_before_its_relief() {
    let (_, origin, service) = preset();
    origin.set_latency(secs(12));
    let began = Instant::now();
    let mut readings = service.start_many(1, 10).await;
    sleep(secs(12)).await;
    readings.retain(|reading| !reading.is_finished());
    assert_eq!(readings.len(), 1, "only the reliever waits for its own load");
    assert_eq!(origin.call_times(), [began, began + secs(10)]);
}

#[tokio::test(start_paused = true)]
async fn coalescing_alone_keeps_nothing() {
    let origin = Origin::new();
    let service = CoalesceLayer::new(&shield()).layer(origin.clone());
    let hold = origin.hold_next();
    let mut unpolled_waiter = Box::pin(service.try_read(1));
    let first = service.start(1).await;
    assert!(futures_util::poll!(&mut unpolled_waiter).is_pending());
    hold.release();
    assert_eq!(answer(first).await, Some(1));

    origin.write(1, 2);
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn waiters_for_a_private_answer_go_side_by_side_and_later_callers_do_not_queue() {
    let (shield, origin, service) = preset();
    origin.write(1, PRIVATE);
    origin.set_latency(millis(100));
    for expected in [millis(200), millis(100)] {
        let began = Instant::now();
        answers(service.start_many(1, 20).await).await;
        assert_eq!(began.elapsed(), expected);
    }
    assert_eq!(origin.calls(), 40);

    origin.write(1, 2);
    service.read(1).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_missed_just_before_the_fill_gets_that_fill() {
    let (shield, origin) = (shield(), Origin::new());
    let coalesced = CoalesceLayer::new(&shield).layer(origin.clone());
    static ARRIVALS: AtomicUsize = AtomicUsize::new(0);
    let delays_the_second = tower::service_fn(move |id| {
        let coalesced = coalesced.clone();
        async move {
            if ARRIVALS.fetch_add(1, Ordering::Relaxed) == 1 {
                sleep(millis(20)).await;
            }
            coalesced.oneshot(id).await
        }
    });
    let service = JitterTtlLayer::new(&shield, TTL).layer(delays_the_second);
    origin.set_latency(millis(10));
    assert_eq!(answers(service.start_many(1, 2).await).await, [Some(1); 2]);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn callers_on_real_threads_load_each_key_once() {
    const KEYS: u64 = 20_000;
    let origin = Origin::new();
    let service = ShieldLayer::new(&shield(), secs(3600)).layer(origin.clone());
    let callers = (0..4).map(|_| {
        let service = service.clone();
        tokio::spawn(async move {
            for id in 0..KEYS {
                service.clone().oneshot(id).await.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(callers).await.unwrap();
    assert_eq!(origin.calls(), KEYS as usize);
}

#[tokio::test(start_paused = true)]
async fn waiters_and_newcomers_stay_with_the_relief_when_the_stuck_load_is_cancelled() {
    let (_, origin, service) = preset();
    let (stuck, relief) = (origin.hold_next(), origin.hold_next());
    let first = service.start(1).await;
    let mut waiters = service.start_many(1, 5).await;
    sleep(secs(11)).await;
    first.abort();
    settle().await;
    assert!(stuck.is_cancelled());

    waiters.push(service.start(1).await);
    relief.release();
    assert_eq!(answers(waiters).await, [Some(1); 6]);
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_given_to_a_caller_who_came_after_it() {
    let (_, origin, service) = preset();
    origin.fail();
    let hold = origin.hold_next();
    let first = service.start(1).await;
    let mut unpolled_waiter = Box::pin(service.try_read(1));
    assert!(futures_util::poll!(&mut unpolled_waiter).is_pending());
    hold.release();
    assert!(first.await.unwrap().is_err());

    origin.recover();
    assert_eq!(service.read(1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn two_layers_on_one_key_each_share_a_load_of_their_own() {
    let (shield, origin) = (shield(), Origin::new());
    origin.set_latency(millis(100));
    let plain = CoalesceLayer::new(&shield).layer(origin.clone());
    let mapped = CoalesceLayer::new(&shield).layer(origin.clone().map_response(|_| Some(7)));
    let mut readings = Vec::new();
    for _ in 0..2 {
        readings.extend([plain.start(1).await, mapped.start(1).await]);
    }
    assert_eq!(answers(readings).await, [1, 7, 1, 7].map(Some));
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_private_key_is_queued_again_after_a_public_answer_or_ten_seconds() {
    for (public_reads, pause, loads) in [(0, millis(9999), 5), (0, secs(10), 1), (1, secs(0), 1)] {
        let origin = Origin::new();
        let service = CoalesceLayer::new(&shield()).layer(origin.clone());
        origin.write(1, PRIVATE);
        service.read(1).await;
        origin.write(1, 2);
        for _ in 0..public_reads {
            service.read(1).await;
        }
        sleep(pause).await;

        let before = origin.calls();
        origin.set_latency(millis(10));
        assert_eq!(answers(service.start_many(1, 5).await).await, [Some(2); 5]);
        assert_eq!(origin.calls() - before, loads, "after {pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_with_the_same_hash_share_neither_a_load_nor_a_copy() {
    #[derive(Clone, PartialEq, Eq)]
    struct Colliding(u64);

    impl Hash for Colliding {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    let (shield, origin) = (Shield::keyed(|&id: &u64| Colliding(id)), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(origin.clone());
    origin.write(2, 2);
    origin.set_latency(millis(10));
    for _ in 0..2 {
        assert_eq!(tokio::join!(service.read(1), service.read(2)), (Some(1), Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_loads_at_once_when_the_first_caller_is_dropped_outside_a_runtime() {
    let (_, origin, service) = preset();
    let hold = origin.hold_next();
    let mut first = Box::pin(service.clone().oneshot(1));
    assert!(futures_util::poll!(&mut first).is_pending());
    let waiter = service.start(1).await;
    let before = Instant::now();
    std::thread::spawn(|| drop(first)).join().unwrap();
    assert!(hold.is_cancelled());
    assert_eq!(answer(waiter).await, Some(1));
    assert_eq!(Instant::now(), before);
}
