//! Resident memory after a flood of distinct keys. Each case has a process of its own.

use std::{
    convert::Infallible,
    env, fs,
    process::{Command, Stdio},
};

use axum::{body::Body, extract::Request, response::Response};
use http::{StatusCode, header::CONTENT_TYPE};
use shield_benches::{
    Goal, Table, block_on, setting,
    workload::{DEFAULT_BUDGET, MIB, TTL, ask_each, call},
};
use tower::{Layer, service_fn};
use tower_shield::{Keyed, Outcome, Shield, ShieldLayer, Stats};

/// Names the case that a child process is to run.
const CASE_VARIABLE: &str = "MEMORY_CASE";
const ABSENT_BUDGET: u64 = 8 * MIB;

struct Case {
    name: &'static str,
    budgets: u64,
    flood: fn(u64) -> Stats,
}

const CASES: [Case; 2] = [
    Case { name: "typed, 100 B answers", budgets: DEFAULT_BUDGET, flood: typed },
    Case { name: "HTTP, 1 KiB or absent", budgets: DEFAULT_BUDGET + ABSENT_BUDGET, flood: http },
];

fn keys() -> u64 {
    setting("KEYS", 10_000_000)
}

pub fn memory() {
    let children = CASES.map(|case| {
        let mut command = Command::new(env::current_exe().expect("this program's path"));
        command.env(CASE_VARIABLE, case.name).stdout(Stdio::piped()).spawn().expect("a process")
    });
    let header = ["", "Distinct keys", "Budgets", "Peak growth of resident memory", "Ratio"];
    let mut table = Table::new("Memory after a flood of keys", header);
    for (case, child) in CASES.iter().zip(children) {
        let output = child.wait_with_output().expect("the process's output").stdout;
        let grown: u64 = String::from_utf8_lossy(&output).trim().parse().expect("a size");
        let ratio = grown as f64 / case.budgets as f64;
        let [budgets, grown] = [case.budgets, grown].map(|bytes| format!("{} MiB", bytes / MIB));
        table.row([case.name.into(), keys().to_string(), budgets, grown, format!("{ratio:.2}x")]);
        let what = format!("Resident memory against the budgets: {}", case.name);
        Goal::AtMost(1.25).judge(what, Some(ratio), "x");
    }
    table.print();
}

/// In a child process, runs its case and prints the growth in bytes.
pub fn flood_if_asked() -> bool {
    let Ok(name) = env::var(CASE_VARIABLE) else { return false };
    let case = CASES.iter().find(|case| case.name == name).expect("a known case");
    block_on(async {});
    let before = peak_resident();
    let stats = (case.flood)(keys());
    assert_eq!(stats.requests.count(Outcome::Loaded), keys());
    assert!(stats.found_bytes > DEFAULT_BUDGET * 9 / 10, "the store never filled: {stats:?}");
    println!("{}", peak_resident() - before);
    true
}

fn typed(keys: u64) -> Stats {
    let keyed = Keyed::new(|&id: &u64| id).weigher(|_, bytes: &Vec<u8>| bytes.len());
    let shield = Shield::builder(keyed).build();
    let origin = service_fn(async |_| Ok::<_, Infallible>(vec![7; 100]));
    let mut service = ShieldLayer::new(&shield, TTL).layer(origin);
    ask_each(0..keys, &async move |id| drop(call(&mut service, id).await));
    shield.stats()
}

/// Odd ids are absent.
fn http(keys: u64) -> Stats {
    let origin = service_fn(async |request: Request| {
        let response = if request.uri().path().ends_with(['1', '3', '5', '7', '9']) {
            Response::builder().status(StatusCode::NOT_FOUND).body(Body::empty())
        } else {
            Response::builder().header(CONTENT_TYPE, "application/json").body(vec![7; 1024].into())
        };
        Ok::<_, Infallible>(response.expect("a response"))
    });
    let shield = Shield::http();
    let mut service = ShieldLayer::new(&shield, TTL).layer(origin);
    ask_each(0..keys, &async move |id| {
        let request = Request::get(format!("/users/{id}")).header("host", "api.example.com");
        drop(call(&mut service, request.body(Body::empty()).expect("a request")).await);
    });
    shield.stats()
}

fn peak_resident() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("this benchmark needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    line.trim_end_matches("kB").trim().parse::<u64>().expect("a size") * 1024
}
