//! Typed services: a `u64` in, a small struct out.

mod field;
mod origin;

use std::{convert::Infallible, hint::black_box, process::ExitCode, sync::Arc};

use shield_benches::{
    Calls, Goal, Race, Table, run_groups,
    workload::{
        DEFAULT_BUDGET, MIB, OURS, OVERFILL, TTL, Workload, ask_each, call, forever, unseen,
    },
};
use tower::{Layer, ServiceBuilder};
use tower_shield::{
    CoalesceLayer, JitterTtlLayer, Keyed, KnownIds, NegativeCacheLayer, RateLimitFallbackLayer,
    Shield, ShieldLayer, ShieldedFn, Tags,
};

use crate::{
    field::{AMALGAM, MOKA, PINGORA, RESILIENCE, asking},
    origin::{User, Value, load, origin, verify},
};

const KEYS: u64 = 10_000;

fn main() -> ExitCode {
    run_groups(&[
        ("hit", hit),
        ("hot", hot),
        ("features", features),
        ("miss", miss),
        ("wide", wide),
    ])
}

fn hit() {
    let work = Workload::zipf(KEYS);
    let mut race = field::hits::<User>(&work);
    field::enter_floors(&mut race, &work);
    let runs = race.run_both();
    Table::of_runs("Typed hit, Zipf over 10,000 keys", runs.clone()).print();

    let [one, two] = &runs;
    let goals = [(RESILIENCE, one, 2.0), (RESILIENCE, two, 4.0), (MOKA, two, 4.0)];
    let ahead =
        [AMALGAM, PINGORA].into_iter().flat_map(|peer| [(peer, one, 1.0), (peer, two, 1.0)]);
    for (peer, (threads, timings), goal) in goals.into_iter().chain(ahead) {
        let what = format!("Typed hit: speed against {peer}, {threads}");
        Goal::AtLeast(goal).judge(what, timings.ratio(peer, OURS), "x");
    }
}

fn hot() {
    let work = Workload::zipf(1);
    let runs = field::hits::<User>(&work).run_both();
    Table::of_runs("Typed hit, one hot key", runs.clone()).print();
    let [one, two] = runs.map(|(_, timings)| timings.of(OURS));
    let slowdown = one.zip(two).map(|(one, two)| two.0 / one.0);
    Goal::AtMost(1.2).judge("One hot key, typed: time on 2 threads against 1", slowdown, "x");
}

/// What each feature adds to a hit, and what the gate's refusal costs.
fn features() {
    const GATED: &str = "hit, behind a gate";
    const REFUSED: &str = "missing id, refused by the gate";
    let work = Workload::zipf(KEYS);
    let keyed = || Keyed::new(|&id: &u64| id).absence(None, Option::<User>::is_none);
    let shield = || Shield::builder(keyed()).build();
    let preset = |shield: &_| ShieldLayer::new(shield, TTL);
    let known = KnownIds::<u64>::new(1_000_000);
    known.load(0..1_000_000);
    let gated = |shield: &_| preset(shield).gate(&known, |&id| Some(id));

    let mut race = Race::new();
    let mut enter = |name, layer: ShieldLayer<_>| {
        let calls = Calls::default();
        race.enter(work.hits(name, &calls, asking(layer.layer(origin::<Option<User>>(&calls)))));
    };
    enter("hit", preset(&shield()));
    enter(GATED, gated(&shield()));
    enter("hit, with a rate limit", preset(&shield()).rate_limit(u32::MAX, TTL));
    let tags = |id: &u64, _: &_| Tags::from_iter(["users".into(), format!("team:{}", id % 100)]);
    enter("hit, with two tags", preset(&Shield::builder(keyed().tags(tags)).build()));

    let (stacked, calls) = (shield(), Calls::default());
    let by_hand = ServiceBuilder::new()
        .layer(JitterTtlLayer::new(&stacked, TTL))
        .layer(NegativeCacheLayer::new(&stacked, TTL))
        .layer(CoalesceLayer::new(&stacked))
        .layer(RateLimitFallbackLayer::new(&stacked, u32::MAX, TTL))
        .service(origin::<Option<User>>(&calls));
    race.enter(work.hits("hit, four layers stacked by hand", &calls, asking(by_hand)));

    let calls = forever(Calls::default());
    let function = ShieldedFn::new(TTL, move |id| async move {
        Ok::<_, Infallible>(load::<Option<User>>(calls, id))
    });
    let ask = async move |id| verify(id, function.call(id).await.expect("an answer"));
    race.enter(work.hits("hit, through `ShieldedFn`", calls, ask));

    let calls = Calls::default();
    let mut service = gated(&shield()).layer(origin::<Option<User>>(&calls));
    let ask = async move |id| drop(black_box(call(&mut service, id).await));
    race.enter(unseen(REFUSED, ask).calling(&calls, 0.0..=0.001));

    let runs = race.run_both();
    Table::of_runs("Typed features, with 1,000,000 ids in the gate", runs.clone()).print();
    let what = "Gate's refusal, typed: time against a hit behind that gate";
    Goal::AtMost(1.0).judge(what, runs[0].1.ratio(REFUSED, GATED), "x");
}

fn miss() {
    const FUTURE_MOKA: &str = "moka `future`, `get_with`";
    let mut table = Table::new("Typed miss and fill, on keys never seen before", ["Store"]);
    for (state, budget) in [("full", DEFAULT_BUDGET), ("with room", 4096 * MIB)] {
        let calls = [(); 3].map(|()| Calls::default());
        let shield = Shield::builder(Keyed::new(|&id: &u64| id)).found_budget(budget).build();
        let ours = asking(ShieldLayer::new(&shield, TTL).layer(origin::<User>(&calls[0])));
        ask_each(0..OVERFILL, &ours);
        let stats = shield.stats();
        let entries = budget * stats.entries as u64 / stats.found_bytes;

        let cache = moka::future::Cache::builder().max_capacity(entries).time_to_live(TTL).build();
        let future =
            async |id| verify(id, cache.get_with(id, async { load::<User>(&calls[1], id) }).await);
        let sync = field::moka::<User>(entries, &calls[2]);
        ask_each(0..OVERFILL, &future);
        ask_each(0..OVERFILL, &sync);

        let mut race = Race::new();
        race.enter(unseen(OURS, ours).always_calling(&calls[0]));
        race.enter(unseen(FUTURE_MOKA, future).always_calling(&calls[1]));
        race.enter(unseen("moka `sync`, `get_with`", sync).always_calling(&calls[2]));
        let runs = race.run_both();
        let what = format!("Miss and fill, typed, store {state}: time against moka's `get_with`");
        Goal::AtMost(1.0).judge(what, runs[0].1.ratio(OURS, FUTURE_MOKA), "x");
        for (threads, timings) in runs {
            table.case(format!("{state}, {threads}"), &timings);
        }
    }
    table.print();
}

fn wide() {
    fn case<V: Value>(table: &mut Table, label: &str, keys: u64) {
        for (threads, timings) in field::hits::<V>(&Workload::zipf(keys)).run_both() {
            table.case(format!("{label}, {threads}"), &timings);
        }
    }
    let mut table = Table::new("Typed hits on other inputs", ["Input"]);
    case::<User>(&mut table, "100 keys", 100);
    case::<User>(&mut table, "100,000 keys", 100_000);
    case::<User>(&mut table, "1,000,000 keys", 1_000_000);
    case::<Arc<User>>(&mut table, "`Arc<User>`", KEYS);
    table.print();
}
