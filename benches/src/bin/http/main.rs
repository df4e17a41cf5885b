//! HTTP, in process and over sockets.

mod features;
mod field;
mod sockets;
mod traffic;

use std::process::ExitCode;

use shield_benches::{
    Calls, Goal, Race, Table, Threads, Timings,
    peers::{self, AXUM_RESPONSE_CACHE, HAND_WRITTEN, Keep},
    run_groups,
    workload::{DEFAULT_BUDGET, MIB, OURS, OVERFILL, TTL, Workload, ask_each, unseen},
};
use tower_shield::{Http, Shield, ShieldLayer};

use crate::{
    field::{CONSTANT, PEERS, bare_hits, finished, routed_hits},
    traffic::{BROWSER, CACHE_AWARE, Client, Origin, Shape, USUAL},
};

fn main() -> ExitCode {
    run_groups(&[
        ("hit", hit),
        ("router", router),
        ("hot", hot),
        ("features", features::features),
        ("bypass", features::bypass),
        ("miss", miss),
        ("wide", wide),
        ("sockets", sockets::sockets),
    ])
}

/// Prints each contender's whole time, and its cost above the constant, which it returns.
fn costs(title: &str, mut race: Race<'_>) -> [(Threads, Timings); 2] {
    let runs = race.run_both();
    let costs = runs.clone().map(|(threads, timings)| (threads, timings.above(CONSTANT)));
    let mut table = Table::of_runs(title, costs.clone());
    let floors = runs.iter().filter_map(|(_, timings)| timings.of(CONSTANT));
    let floors = floors.flat_map(|floor| [floor.to_string(), String::new()]);
    table.row([format!("{CONSTANT} (taken off the others)")].into_iter().chain(floors));
    table.print();
    costs
}

fn hit() {
    let work = Workload::zipf(USUAL.keys);
    let mut race = bare_hits(&work, USUAL);
    field::enter_reference(&mut race, &work, USUAL);
    for (threads, costs) in costs("HTTP hit, 1 KiB, round a bare service", race) {
        let what = format!("HTTP hit: cost against {AXUM_RESPONSE_CACHE}, {threads}");
        Goal::AtMost(0.5).judge(what, costs.ratio(OURS, AXUM_RESPONSE_CACHE), "x");
    }
}

fn router() {
    let work = Workload::zipf(USUAL.keys);
    let race = routed_hits(&work, USUAL, &PEERS);
    for (threads, costs) in costs("HTTP hit, 1 KiB, in an axum router", race) {
        let what = format!("HTTP hit in a router: cost against {HAND_WRITTEN}, {threads}");
        Goal::AtMost(0.5).judge(what, costs.ratio(OURS, HAND_WRITTEN), "x");
    }
}

fn hot() {
    let work = Workload::zipf(1);
    let runs = bare_hits(&work, Shape { keys: 1, ..USUAL }).run_both();
    Table::of_runs("HTTP hit, one hot key: the whole exchange", runs.clone()).print();
    let [one, two] = runs.map(|(_, timings)| timings.of(OURS));
    let slowdown = one.zip(two).map(|(one, two)| two.0 / one.0);
    Goal::AtMost(1.2).judge("One hot key, HTTP: time on 2 threads against 1", slowdown, "x");
}

fn miss() {
    let client = Client::new(USUAL);
    let mut table = Table::new("HTTP miss and fill, in a router: cost above the origin", ["Store"]);
    for (state, budget) in [("full", DEFAULT_BUDGET), ("with room", 4096 * MIB)] {
        let calls = [(); 3].map(|()| Calls::default());
        let [ours, theirs, alone] =
            calls.each_ref().map(|calls| Origin::counting(USUAL.body, calls).router());
        let shield = Shield::builder(Http::new()).found_budget(budget).build();
        let ours = client.asking(finished(ours.layer(ShieldLayer::new(&shield, TTL))));
        ask_each(0..OVERFILL, &ours);
        let stats = shield.stats();
        let keep = Keep { ttl: TTL, entries: budget * stats.entries as u64 / stats.found_bytes };
        let theirs = client.asking(finished(peers::hand_written(theirs, keep)));
        ask_each(0..OVERFILL, &theirs);

        let mut race = Race::new();
        race.enter(unseen(OURS, ours).always_calling(&calls[0]));
        race.enter(unseen(HAND_WRITTEN, theirs).always_calling(&calls[1]));
        race.enter(unseen(CONSTANT, client.asking(finished(alone))).always_calling(&calls[2]));
        let costs = race.run(Threads::One).above(CONSTANT);
        table.case(state, &costs);
        let what = format!("Miss and fill, HTTP, store {state}: cost against {HAND_WRITTEN}");
        Goal::AtMost(1.0).judge(what, costs.ratio(OURS, HAND_WRITTEN), "x");
    }
    table.print();
}

fn wide() {
    let cases = [
        ("100 keys", Shape { keys: 100, ..USUAL }),
        ("1,000,000 keys of 100 B", Shape { keys: 1_000_000, body: 100, ..USUAL }),
        ("100 B bodies", Shape { body: 100, ..USUAL }),
        ("10 KiB bodies", Shape { body: 10 * 1024, ..USUAL }),
        ("100 keys of 1 MiB", Shape { keys: 100, body: MIB as usize, ..USUAL }),
        ("a browser's 20 headers", Shape { headers: BROWSER, ..USUAL }),
        ("6 response headers", Shape { response_headers: CACHE_AWARE, ..USUAL }),
        ("200 B URLs", Shape { query: 200, ..USUAL }),
        ("2,000 B URLs", Shape { query: 2000, ..USUAL }),
    ];
    let title = "HTTP hits on other inputs, in a router: cost above a constant";
    let mut table = Table::new(title, ["Input"]);
    for (label, shape) in cases {
        let work = Workload::zipf(shape.keys);
        for (threads, timings) in routed_hits(&work, shape, &PEERS[..2]).run_both() {
            table.case(format!("{label}, {threads}"), &timings.above(CONSTANT));
        }
    }
    table.print();
}
