//! The circuit breaker.

use tokio::time::sleep;
use tower::{Layer, ServiceBuilder};
use tower_shield::{
    BloomGateLayer, Breaker, BreakerState, ErrorKind, JitterTtlLayer, Keyed, KnownIds, Limit,
    RateLimitFallbackLayer, Shield,
};

use crate::origin::*;

async fn kind(service: &Shielded) -> Option<ErrorKind> {
    service.try_read(MISSING).await.err().map(|error| error.kind())
}

fn guarded(shield: &Shield<Users>, breaker: Breaker) -> (Origin, Shielded) {
    let origin = Origin::new();
    let layer = RateLimitFallbackLayer::new(shield, 1000, secs(1)).breaker(breaker);
    (origin.clone(), layer.layer(origin))
}

async fn trip(origin: &Origin, service: &Shielded) {
    origin.fail();
    for _ in 0..20 {
        assert_eq!(kind(service).await, Some(ErrorKind::Origin));
    }
}

#[tokio::test(start_paused = true)]
async fn it_opens_probes_and_closes() {
    let shield = shield();
    let (origin, service) = guarded(&shield, Breaker::default());
    trip(&origin, &service).await;
    let refusal = service.try_read(1).await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.retry_after()), (ErrorKind::BreakerOpen, Some(secs(5))));
    assert_eq!(shield.stats().breakers, [BreakerState::Open]);

    sleep(secs(5)).await;
    assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
    origin.recover();
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));

    sleep(secs(5)).await;
    assert_eq!([kind(&service).await, kind(&service).await], [None; 2]);
    assert_eq!(shield.stats().breakers, [BreakerState::Closed]);
}

#[tokio::test(start_paused = true)]
async fn one_probe_goes_at_a_time_and_a_cancelled_one_is_replaced() {
    let (origin, service) = guarded(&shield(), Breaker::default());
    trip(&origin, &service).await;
    origin.recover();
    sleep(secs(5)).await;
    let _hold = origin.hold_next();
    let probe = service.start(1).await;
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));
    probe.abort();
    settle().await;
    assert_eq!(kind(&service).await, None);
}

#[tokio::test(start_paused = true)]
async fn failures_that_are_few_or_old_do_not_open_it() {
    let (origin, service) = guarded(&shield(), Breaker::default());
    for _ in 0..100 {
        origin.recover();
        assert_eq!([kind(&service).await, kind(&service).await], [None; 2]);
        origin.fail();
        assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
    }
    sleep(secs(10)).await;
    for _ in 0..100 {
        assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_even_when_their_callers_give_up() {
    let (origin, service) = guarded(&shield(), Breaker::default().min_calls(2).slow_call(secs(1)));
    origin.set_latency(secs(2));
    service.read(1).await;
    assert!(tokio::time::timeout(secs(1), service.read(2)).await.is_err());
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn routes_on_one_limit_keep_their_own_breakers() {
    let (shield, limit) = (shield(), Limit::new(1000, secs(1)));
    let (broken, healthy) = (Origin::new(), Origin::new());
    let first = RateLimitFallbackLayer::with_limit(&shield, &limit).layer(broken.clone());
    let second = RateLimitFallbackLayer::with_limit(&shield, &limit).layer(healthy);
    trip(&broken, &first).await;
    assert_eq!([kind(&first).await, kind(&second).await], [Some(ErrorKind::BreakerOpen), None]);
}

#[tokio::test(start_paused = true)]
async fn errors_that_are_the_callers_fault_do_not_open_it() {
    let users = Keyed::new(|id: &u64| *id).personal_errors(|error| error.is::<std::io::Error>());
    let (origin, service) = guarded(&Shield::builder(users).build(), Breaker::default());
    trip(&origin, &service).await;
    assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
}

#[tokio::test(start_paused = true)]
async fn loads_that_hang_until_they_are_cut_off_open_it() {
    let limit = Limit::new(100, secs(1)).burst(1).queue(secs(1));
    let (_, origin, service) = preset_with(|layer| layer.limit(&limit));
    origin.set_latency(secs(3600));
    for id in 0..25 {
        service.start(id).await.abort();
    }
    sleep(secs(11)).await;
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn the_origins_panics_open_it_and_a_callers_own_do_not() {
    let (origin, service) = guarded(&shield(), Breaker::default().min_calls(1));
    let (_hold, reader) = (origin.hold_next(), service.clone());
    let caller = tokio::spawn(async move {
        tokio::join!(reader.try_read(1), async { panic!("the caller panics, as the test asked") })
    });
    assert!(caller.await.is_err_and(|error| error.is_panic()));
    assert_eq!((origin.calls(), kind(&service).await), (1, None));

    origin.hold_next().panic();
    assert!(service.start(1).await.await.unwrap_err().is_panic());
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn the_ratio_and_the_rest_can_be_set() {
    let breaker = Breaker::default().min_calls(2).failure_ratio(0.75).open_for(secs(60));
    let (origin, service) = guarded(&shield(), breaker);
    assert_eq!(kind(&service).await, None);
    origin.fail();
    for _ in 0..3 {
        assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
    }
    let refusal = service.try_read(MISSING).await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.retry_after()), (ErrorKind::BreakerOpen, Some(secs(60))));
}

#[tokio::test(start_paused = true)]
async fn failures_add_up_for_as_long_as_the_window_and_no_longer() {
    use BreakerState::{Closed, Open};
    for age in [0, 30, 250] {
        for (apart, expected) in [(0, Open), (10, Open), (99, Open), (100, Closed), (110, Closed)] {
            let shield = shield();
            let (origin, service) =
                guarded(&shield, Breaker::default().min_calls(2).window(secs(100)));
            origin.fail();
            for pause in [age, apart] {
                sleep(secs(pause)).await;
                assert_eq!(kind(&service).await, Some(ErrorKind::Origin));
            }
            assert_eq!(shield.stats().breakers, [expected], "{apart} s apart, from {age} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_it_opened_does_not_close_it() {
    let (origin, service) = guarded(&shield(), Breaker::default());
    let hold = origin.hold_next();
    let early = service.start(1).await;
    trip(&origin, &service).await;
    hold.release();
    assert_eq!(answer(early).await, Some(1));
    assert_eq!(kind(&service).await, Some(ErrorKind::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn stats_show_each_breaker_that_is_in_use() {
    let shield = shield();
    let (origin, broken) = guarded(&shield, Breaker::default());
    let _healthy = guarded(&shield, Breaker::default());
    trip(&origin, &broken).await;
    assert_eq!(shield.stats().breakers, [BreakerState::Open, BreakerState::Closed]);
}

#[tokio::test(start_paused = true)]
async fn hits_and_refusals_further_in_do_not_outweigh_the_origins_failures() {
    let (shield, origin, known) = (shield(), Origin::new(), KnownIds::new(100).seed(7));
    known.load([1, MISSING]);
    let service = ServiceBuilder::new()
        .layer(RateLimitFallbackLayer::new(&shield, 1000, secs(1)))
        .layer(BloomGateLayer::new(&shield, &known, |&id| Some(id)))
        .layer(JitterTtlLayer::new(&shield, TTL))
        .service(origin.clone());
    for _ in 0..100 {
        assert_eq!([service.read(1).await, service.read(2).await], [Some(1), None]);
    }
    origin.fail();
    for _ in 0..20 {
        assert!(service.try_read(MISSING).await.is_err());
    }
    assert_eq!(shield.stats().breakers, [BreakerState::Open]);
}
