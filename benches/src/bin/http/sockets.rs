//! Hits over loopback: `wrk` on one thread, against a server on one thread, each with a core.

use std::{net::SocketAddr, process::Command, thread};

use axum::Router;
use shield_benches::{
    Calls, Core, Goal, Nanos, Race, Table,
    peers::Keep,
    workload::{OURS, TTL},
};
use tokio::{net::TcpListener, runtime::Builder};
use tower_shield::{Shield, ShieldLayer};

use crate::{
    field::{CONSTANT, PEERS},
    traffic::{Origin, USUAL},
};

/// `wrk` runs for whole seconds.
const ROUNDS: usize = 25;

pub fn sockets() {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(1).on_thread_start(|| Core::First.hold_this_thread()).enable_all();
    let runtime = runtime.build().expect("a runtime");
    let serve = |app: Router| {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
        let address = listener.local_addr().expect("a bound port");
        runtime.spawn(axum::serve(listener, app.with_state(()).into_make_service()).into_future());
        address
    };
    let calls = Calls::default();
    let origin = || Origin::counting(USUAL.body, &calls).router();
    let mut servers = vec![
        (CONSTANT, serve(Origin::constant(USUAL.body).router())),
        (OURS, serve(origin().layer(ShieldLayer::new(&Shield::http(), TTL)))),
    ];
    let keep = Keep { ttl: TTL, entries: USUAL.keys };
    servers.extend(PEERS[..2].iter().map(|&(name, wrap)| (name, serve(wrap(origin(), keep)))));
    servers.retain(|&(name, _)| name == CONSTANT || Race::admits(name));

    let round = || -> Vec<Nanos> { servers.iter().map(|&(_, address)| wrk(address)).collect() };
    round();
    let warming_calls = calls.count();
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    assert_eq!(calls.count(), warming_calls, "a request missed");

    let header = ["", "Requests a second", "Share of the constant's"];
    let mut table = Table::new("Hits over sockets, with `wrk`", header);
    for (place, &(name, _)) in servers.iter().enumerate() {
        let each = Nanos::typical(rounds.iter().map(|round| round[place]));
        let share = 100.0 * Nanos::typical(rounds.iter().map(|round| round[0])).0 / each.0;
        table.row([name.into(), format!("{:.0}", 1e9 / each.0), format!("{share:.1}%")]);
        if name == OURS {
            Goal::AtLeast(95.0).judge(
                "Sockets: share of a constant's throughput",
                Some(share),
                "%",
            );
        }
    }
    table.print();
}

/// The time for each request, which the busier of the two ends sets.
fn wrk(address: SocketAddr) -> Nanos {
    let url = format!("http://{address}/users/42");
    let run = move || {
        Core::Second.hold_this_thread();
        Command::new("wrk").args(["-t1", "-c64", "-d1s", &url]).output()
    };
    let output = thread::spawn(run).join().expect("a thread");
    let output = output.expect("this benchmark needs `wrk` on the PATH");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    let rate: f64 = rate.and_then(|rate| rate.trim().parse().ok()).expect("a rate in wrk's report");
    Nanos(1e9 / rate)
}
