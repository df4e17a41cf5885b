//! Finds how much the origin can hold with the cache gone, and the limit to set.

use std::time::Duration;

use tower::BoxError;
use tower_shield::{Limit, Shield, ShieldLayer, Switch};

use super::{
    rig::{Ask, Rig, USERS, Verdict},
    scenes::LONG_TTL,
    table::milliseconds,
};

const FIRST_RATE: u32 = 200;
const STEP: Duration = Duration::from_secs(2);
/// The origin holds a rate if nothing fails and 99% of its answers come within this time.
const TOLERABLE: Duration = Duration::from_millis(100);
/// The limit is this percentage of what the origin held, which leaves room for a bad day.
const HEADROOM: u32 = 70;
const OVERLOAD: u32 = 5;

pub async fn run() -> Result<(), BoxError> {
    println!("capacity: reads at a rising rate, {STEP:?} each, with no cache\n");
    let held = ramp().await?;
    let rate = held * HEADROOM / 100;
    // A burst queues at the origin, so it should be gone in half of the tolerable time.
    let burst = (f64::from(held) * TOLERABLE.as_secs_f64() / 2.0) as u32;
    println!("\nThe origin holds {held} queries a second. Set {HEADROOM}% of that:\n");
    println!("    .limit(&Limit::new({rate}, Duration::from_secs(1)).burst({burst}))\n");
    check(rate, burst, held * OVERLOAD).await
}

/// The last rate that the origin holds, going up by a fifth each time.
async fn ramp() -> Result<u32, BoxError> {
    let rig = Rig::start(|app| app).await?;
    let (mut rate, mut held) = (FIRST_RATE, None);
    println!("reads/s  errors  p50 ms  p99 ms");
    loop {
        let run = rig.steady(rate, STEP, any_user).await;
        let (p50, p99) = (milliseconds(run.latency(50)), milliseconds(run.latency(99)));
        println!("{rate:>7} {:>7} {p50:>7} {p99:>7}", run.errors());
        if run.errors() > 0 || run.latency(99) > TOLERABLE {
            return held
                .ok_or_else(|| format!("the origin can't hold even {rate} a second").into());
        }
        held = Some(rate);
        rate += rate / 5;
    }
}

/// Offers far more than the origin holds, to a shield with that limit and its cache switched off.
async fn check(rate: u32, burst: u32, offered: u32) -> Result<(), BoxError> {
    let shield = Shield::http();
    shield.switch_on(Switch::BypassCache);
    let limit = Limit::new(rate, Duration::from_secs(1)).burst(burst);
    let rig =
        Rig::start(|app| app.layer(ShieldLayer::new(&shield, LONG_TTL).limit(&limit))).await?;

    let mut run = rig.steady(offered, STEP, any_user).await;
    let refused = run.count(Verdict::Refused);
    run.samples.retain(|sample| sample.verdict != Verdict::Refused);
    println!("With that limit, the cache off and {offered} reads a second offered for {STEP:?}:");
    println!(
        "{} reached the origin (p99 {} ms, {} errors), and {refused} were refused.",
        run.queries.len(),
        milliseconds(run.latency(99)),
        run.errors(),
    );
    if run.is_within(rate, burst) { Ok(()) } else { Err("the shield broke its limit".into()) }
}

fn any_user(_: u64) -> Ask {
    Ask::Read(fastrand::u64(USERS))
}
