//! Drives random stacks of layers through random scripts, and checks the crate's promises.
//!
//! `MODEL_SEEDS=0..100000 cargo test --all-features --test model` runs other seeds than the usual ones. A failure
//! prints its seed, its stack, the shortest script that still fails, and what happened.

mod dialect;
mod dice;
mod history;
mod middleware;
mod origin;
mod promises;
mod run;
mod script;
mod stack;

use std::{env, ops::Range};

use crate::{
    dialect::{Dialect, Typed, Web},
    run::run,
    script::Script,
};

const USUAL_SEEDS: Range<u64> = 0..1000;

#[test]
fn any_stack_keeps_the_promises_for_a_typed_service() {
    check::<Typed>();
}

#[test]
fn any_stack_keeps_the_promises_for_http() {
    check::<Web>();
}

fn check<D: Dialect>() {
    for seed in seeds() {
        let script = Script::random(seed);
        if let Err(report) = run::<D>(&script) {
            let (script, report) = shrink::<D>(script, report);
            panic!("MODEL_SEEDS={seed}..{}\n{script}\n{report}", seed + 1);
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("MODEL_SEEDS") else { return USUAL_SEEDS };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|it| !it.is_empty()).expect("MODEL_SEEDS must be a range, such as 0..1000")
}

fn shrink<D: Dialect>(script: Script, report: String) -> (Script, String) {
    let simpler = script.simplifications().find_map(|it| Some((run::<D>(&it).err()?, it)));
    match simpler {
        Some((report, script)) => shrink::<D>(script, report),
        None => (script, report),
    }
}
