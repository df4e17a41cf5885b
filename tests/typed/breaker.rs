//! The circuit breaker.

use tokio::time::sleep;
use tower::Layer;
use tower_shield::{
    Breaker, BreakerState, ErrorKind, Keyed, Limit, RateLimitFallbackLayer, Shield,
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
