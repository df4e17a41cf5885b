//! Settings that can't work are refused at construction, by name.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use tower_shield::{
    Breaker, JitterTtlLayer, KnownIds, Limit, NegativeCacheLayer, RateLimitFallbackLayer,
    ShieldLayer,
};

use crate::origin::*;

const ZERO: Duration = Duration::ZERO;

#[track_caller]
fn assert_refused<T>(name: &str, construct: impl FnOnce() -> T) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(construct)) else {
        panic!("a bad `{name}` was accepted");
    };
    let message = panic.downcast::<String>().unwrap();
    assert!(message.contains(&format!("`{name}`")), "{message}");
}

#[test]
fn layers() {
    let shield = shield();
    assert_refused("ttl", || ShieldLayer::new(&shield, ZERO));
    assert_refused("ttl", || JitterTtlLayer::new(&shield, ZERO..TTL));
    assert_refused("ttl", || NegativeCacheLayer::new(&shield, TTL..secs(1)));
    assert_refused("calls", || RateLimitFallbackLayer::new(&shield, 0, secs(1)));
    assert_refused("period", || ShieldLayer::new(&shield, TTL).rate_limit(1, ZERO));
    assert_refused("interval", || ShieldLayer::new(&shield, TTL).audit(ZERO, |_| ()));
    assert_refused("burst", || Limit::new(1, TTL).burst(0));
    assert_refused("concurrency", || Limit::new(1, TTL).concurrency(0));
    assert_refused("failure_ratio", || Breaker::default().failure_ratio(1.5));
    assert_refused("failure_ratio", || Breaker::default().failure_ratio(0.0));
    assert_refused("min_calls", || Breaker::default().min_calls(0));
    assert_refused("window", || Breaker::default().window(ZERO));
}

#[test]
fn known_ids() {
    assert_refused("capacity", || KnownIds::<u64>::new(0));
    assert_refused("capacity", || KnownIds::<u64>::new(usize::MAX));
    for rate in [0.0, 1.0, -0.1, f64::NAN] {
        assert_refused("false_positive_rate", || KnownIds::<u64>::new(1).false_positive_rate(rate));
    }
}

#[test]
fn budgets_and_limits() {
    assert_refused("found_budget", || builder().found_budget(0));
    assert_refused("absent_budget", || builder().absent_budget(0));
    assert_refused("max_body", || builder().max_body(0));
    assert_refused("max_key", || builder().max_key(0));
    assert_refused("stuck_after", || builder().stuck_after(ZERO));
}
