//! The share of a trace that hits, in a store too small for it.

use std::convert::Infallible;

use shield_benches::{
    Calls, Goal, Table,
    workload::{Ask, MIB, OURS, TTL, UNSEEN, Zipf, ask_each, call},
};
use tower::{Layer, service_fn};
use tower_shield::{Keyed, Shield, ShieldLayer};

const BUDGET: u64 = 16 * MIB;
const VALUE_BYTES: u64 = 1024;
/// moka's own bookkeeping for an entry, which the shield's budget includes too.
const MOKA_OVERHEAD: u64 = 260;
const KEYS: u64 = 200_000;
const REQUESTS: usize = 1_000_000;
/// Requests that are left out of the rate, while the store fills.
const WARM_UP: usize = 200_000;

fn traces() -> [(&'static str, Vec<u64>); 3] {
    let zipf = || (0..).zip(Zipf::new(KEYS, 1)).take(REQUESTS);
    let shifting = |(turn, id): (u64, u64)| id + turn / 200_000 * KEYS;
    let scanning = |(turn, id)| if turn % 100_000 < 30_000 { UNSEEN + turn } else { id };
    [
        ("Zipf", zipf().map(|(_, id)| id).collect()),
        ("a shifting hot set", zipf().map(shifting).collect()),
        ("Zipf with scans", zipf().map(scanning).collect()),
    ]
}

/// Traces with no target, some of which favour recent keys and some popular ones.
fn other_traces() -> [(&'static str, Vec<u64>); 5] {
    let zipf = |exponent| (0..).zip(Zipf::with_exponent(KEYS, 2, exponent)).take(REQUESTS);
    let newest_first = |(turn, age): (u64, u64)| KEYS + turn / 10 - age;
    let mut random = fastrand::Rng::with_seed(2);
    [
        ("Zipf, exponent 0.7", zipf(0.7).map(|(_, id)| id).collect()),
        ("Zipf, exponent 1.2", zipf(1.2).map(|(_, id)| id).collect()),
        ("a feed: the newest keys are hottest", zipf(1.0).map(newest_first).collect()),
        ("sessions", (0..REQUESTS as u64).map(|turn| turn / 10 + random.u64(..5000)).collect()),
        ("a loop over 20,000 keys", (0..20_000).cycle().take(REQUESTS).collect()),
    ]
}

pub fn hit_rate() {
    let header = ["Trace", OURS, "moka, same bytes", "moka, same number of entries"];
    let mut table = Table::new("Hit rate in 16 MiB, with 1 KiB answers", header);
    let mut shortfall = |name: &str, trace: &[u64]| {
        let (ours, entries) = shield(trace);
        let same_bytes = moka(trace, BUDGET / (VALUE_BYTES + MOKA_OVERHEAD));
        let rates = [ours, same_bytes, moka(trace, entries)].map(|rate| format!("{rate:.1}%"));
        table.row([name.to_owned()].into_iter().chain(rates));
        same_bytes - ours
    };
    for (name, trace) in traces() {
        let what = format!("Hit rate below moka's, {name}");
        Goal::AtMost(1.0).judge(what, Some(shortfall(name, &trace)), " points");
    }
    for (name, trace) in other_traces() {
        shortfall(name, &trace);
    }
    table.print();
}

/// Its rate, and how many entries it held at the end.
fn shield(trace: &[u64]) -> (f64, u64) {
    let calls = Calls::default();
    let keyed = Keyed::new(|&id: &u64| id).weigher(|_, _: &u64| VALUE_BYTES as usize);
    let shield = Shield::builder(keyed).found_budget(BUDGET).build();
    let counted = calls.clone();
    let mut service = ShieldLayer::new(&shield, TTL).layer(service_fn(move |id| {
        counted.record();
        std::future::ready(Ok::<u64, Infallible>(id))
    }));
    let rate = rate(trace, &calls, async move |id| assert_eq!(call(&mut service, id).await, id));
    (rate, shield.stats().entries as u64)
}

fn moka(trace: &[u64], entries: u64) -> f64 {
    let calls = Calls::default();
    let cache = moka::sync::Cache::new(entries);
    rate(trace, &calls, async |id| cache.get_with(id, || calls.record()))
}

fn rate(trace: &[u64], origin: &Calls, ask: impl Ask) -> f64 {
    let (warm_up, counted) = trace.split_at(WARM_UP);
    ask_each(warm_up.iter().copied(), &ask);
    let before = origin.count();
    ask_each(counted.iter().copied(), &ask);
    100.0 * (1.0 - (origin.count() - before) as f64 / counted.len() as f64)
}
