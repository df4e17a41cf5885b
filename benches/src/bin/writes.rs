//! Invalidation, tags and the gate's rebuild, in one process.

use std::{
    convert::Infallible,
    hint::black_box,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use axum::{body::Body, extract::Request, response::Response};
use shield_benches::{
    Calls, Contender, Core, Nanos, Race, Table, Threads, block_on, run_groups,
    workload::{Ask, TTL, UNSEEN, Workload, ask_each, call, forever},
};
use tower::{Layer, service_fn};
use tower_shield::{Keyed, KnownIds, Shield, ShieldLayer, Tags};

const KEYS: u64 = 10_000;
const TAG: &str = "users";

fn main() -> ExitCode {
    run_groups(&[("invalidate", invalidate), ("tags", tags), ("gate", gate), ("beside", beside)])
}

/// A warm typed cache whose every answer has [`TAG`].
struct Cached<A> {
    shield: Shield<Keyed<u64, u64, u64>>,
    calls: Calls,
    ask: A,
}

fn cached(work: &Workload, known: Option<&KnownIds<u64>>) -> Cached<impl Ask + use<>> {
    let keyed = Keyed::new(|&id: &u64| id).tags(|_, _| Tags::from_iter([TAG]));
    let shield = work.shield(keyed, 1024);
    let calls = forever(Calls::default());
    let origin = service_fn(move |id| async move {
        calls.record();
        Ok::<u64, Infallible>(id)
    });
    let mut layer = ShieldLayer::new(&shield, TTL);
    if let Some(known) = known {
        layer = layer.gate(known, |&id| Some(id));
    }
    let mut service = layer.layer(origin);
    let ask = async move |id| assert_eq!(call(&mut service, id).await, id);
    ask_each(0..work.keys, &ask);
    Cached { shield, calls: calls.clone(), ask }
}

fn invalidate() {
    let work = Workload::zipf(KEYS);
    let [idle, reread] = [(); 2].map(|()| cached(&work, None));
    let (shield, http) = (&idle.shield, &Shield::http());
    let put = {
        let origin = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let mut service = ShieldLayer::new(http, TTL).layer(origin);
        async move |id| {
            let request = Request::put(format!("/users/{id}")).body(Body::empty());
            drop(call(&mut service, request.expect("a request")).await);
        }
    };
    let applied = |result: Result<(), _>| result.expect("a local change can't fail");

    let mut race = Race::new();
    race.enter(work.replay("`invalidate`", async |id| applied(shield.invalidate(id).await)));
    race.enter(work.replay("`expire`", async |id| applied(shield.expire(id).await)));
    race.enter(work.replay("`guard` and `close`", async |id| {
        applied(shield.guard(id).await.expect("a guard").close().await);
    }));
    race.enter(work.replay("`invalidate_tag`, with its name's `format!`", async |id| {
        applied(shield.invalidate_tag(&format!("team:{id}")).await);
    }));
    race.enter(work.replay("`invalidate` of a path, with its `format!`", async |id| {
        applied(http.invalidate(format!("/users/{id}").as_str()).await);
    }));
    race.enter(work.replay("a whole PUT through the layer", put));
    // Each thread has keys of its own, so that every read is a load.
    let cycle = Contender::new("`invalidate`, and the read that refills", |lane| {
        let (shield, mut ask) = (&reread.shield, reread.ask.clone());
        async move |turn| {
            let id = (turn * 2 + lane.0 as u64) % KEYS;
            applied(shield.invalidate(id).await);
            ask(id).await;
        }
    });
    race.enter(cycle.always_calling(&reread.calls));
    Table::of_race("Writes", &mut race, &Threads::BOTH).print();
}

fn tags() {
    let header = ["Entries", "`invalidate_tag`", "`clear`"];
    let mut table = Table::new("One call that drops every entry", header);
    // Each sample needs every entry loaded again.
    let cases = [("100", 100, 9), ("10,000", 10_000, 9), ("1,000,000", 1_000_000, 1)];
    for (label, keys, samples) in cases {
        let Cached { shield, calls, ask } = cached(&Workload::zipf(keys), None);
        let time = |drop_all: &dyn Fn()| {
            Nanos::typical((0..samples).map(|_| {
                let (before, time) = (calls.count(), timed(drop_all));
                ask_each(0..keys, &ask);
                assert_eq!(calls.count() - before, keys, "an entry was served again");
                time
            }))
        };
        let by_tag = time(&|| block_on(shield.invalidate_tag(TAG)).expect("a local change"));
        let clear = time(&|| block_on(shield.clear()).expect("a local change"));
        table.row([label.into(), by_tag.to_string(), clear.to_string()]);
    }
    table.print();
}

fn gate() {
    const PROBES: u64 = 1_000_000;
    let header =
        ["Ids", "Rebuild", "Size", "A known id", "A missing id", "Missing ids let through"];
    let mut table = Table::new("The gate", header);
    for (label, ids) in [("100", 100), ("1,000,000", 1_000_000), ("10,000,000", 10_000_000)] {
        let known = KnownIds::<u64>::new(ids as usize);
        let rebuild = Nanos::typical((0..4).map(|_| timed(|| known.load(0..ids))));
        let probe = |id: &dyn Fn(u64) -> u64| {
            let start = Instant::now();
            let passed = (0..PROBES).filter(|&n| known.may_contain(&black_box(id(n)))).count();
            (Nanos::each(start.elapsed(), PROBES), passed as u64)
        };
        let (present, admitted) = probe(&|n| n % ids);
        assert_eq!(admitted, PROBES, "a known id was refused");
        let (missing, let_through) = probe(&|n| UNSEEN + n);
        table.row([
            label.into(),
            rebuild.to_string(),
            format!("{:.1} KiB", known.stats().bytes as f64 / 1024.0),
            present.to_string(),
            missing.to_string(),
            format!("{:.4}%", 100.0 * let_through as f64 / PROBES as f64),
        ]);
    }
    table.print();
}

/// Hits on one core, while the other does nothing but write.
fn beside() {
    let work = Workload::zipf(KEYS);
    let known = KnownIds::<u64>::new(1_000_000);
    known.load(0..1_000_000);
    let Cached { shield, calls, ask } = cached(&work, Some(&known));
    let invalidate = |n| block_on(shield.invalidate(UNSEEN + n)).expect("a local change");
    let by_tag = |n| block_on(shield.invalidate_tag(&format!("{}", n % 100))).expect("a change");
    let chores: [(&str, &(dyn Fn(u64) + Sync)); 4] = [
        ("spins", &|n| _ = black_box(n)),
        ("rebuilds the gate", &|_| known.load(0..1_000_000)),
        ("invalidates other keys", &invalidate),
        ("invalidates 100 other tags", &by_tag),
    ];
    let header = ["The other thread", "A typed hit, tagged and gated", "Share that missed"];
    let mut table = Table::new("Hits beside a writer", header);
    for (name, chore) in chores {
        let (stop, mut operations) = (AtomicBool::new(false), 0);
        let before = calls.count();
        let timings = thread::scope(|scope| {
            scope.spawn(|| {
                Core::Second.hold_this_thread();
                (0..).take_while(|_| !stop.load(Ordering::Relaxed)).for_each(chore);
            });
            let reader = scope.spawn(|| {
                Core::First.hold_this_thread();
                let mut race = Race::new();
                race.enter(work.replay(name, ask.clone()).checked(|_, more| operations += more));
                race.run(Threads::One)
            });
            let timings = reader.join();
            stop.store(true, Ordering::Relaxed);
            timings.expect("the hits panicked")
        });
        if let Some(time) = timings.of(name) {
            let missed = 100.0 * (calls.count() - before) as f64 / operations as f64;
            table.row([name.into(), time.to_string(), format!("{missed:.2}%")]);
        }
    }
    table.print();
}

fn timed(work: impl FnOnce()) -> Nanos {
    let start = Instant::now();
    work();
    start.elapsed().into()
}
