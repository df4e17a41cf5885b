//! Puts a user service on SQLite through five cache failures, with a plain cache and then with the
//! shield, and prints what the database and the callers went through. See `docs/drill.md`.
//!
//! ```text
//! cargo run --release --example drill              # the five scenes, in about a minute
//! cargo run --release --example drill -- stampede  # some of them, by name
//! ```

mod contenders;
mod rig;
mod scenes;
mod table;

use std::{env, process::ExitCode};

use tower::BoxError;

use crate::{
    contenders::{BURST, PLAIN_CACHE, RATE, SHIELD},
    rig::{Record, Verdict, database::POOL_SIZE},
    scenes::{Promise, SCENES, Scene},
    table::Row,
};

/// What the shield promises in every scene.
const ALWAYS: [Promise; 3] = [
    Promise { text: "no answer is wrong", is_kept: |run| run.count(Verdict::Wrong) == 0 },
    Promise { text: "nobody is stranded", is_kept: |run| run.count(Verdict::Stranded) == 0 },
    Promise {
        text: "the origin stays within the limit",
        is_kept: |run| {
            let allowed = f64::from(RATE) * (run.ended - run.began).as_secs_f64();
            run.queries.len() as f64 <= allowed + f64::from(BURST)
        },
    },
];

#[tokio::main]
async fn main() -> ExitCode {
    match drill().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("drill: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn drill() -> Result<(), BoxError> {
    let names: Vec<String> = env::args().skip(1).collect();
    let scenes = choose(&SCENES, &names)?;
    eprintln!("The origin is an axum service on SQLite, with a pool of {POOL_SIZE} connections.");
    eprintln!("The plain cache keeps each 200 for a fixed TTL, and deletes it after a write.\n");

    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for (number, scene) in (1..).zip(&scenes) {
        eprintln!("[{number}/{}] {}: {}", scenes.len(), scene.name, scene.story);
        for contender in [PLAIN_CACHE, SHIELD] {
            eprint!("      {:<12}", contender.name);
            let record = scene.run(contender).await?;
            eprintln!("{} queries", record.queries.len());
            if contender.name == SHIELD.name {
                broken.extend(broken_promises(scene, &record));
            }
            rows.push(Row { scene: scene.name, contender: contender.name, record });
        }
    }
    println!("\n{}\n{}\n", table::render(&rows), table::LEGEND);
    if !broken.is_empty() {
        return Err(format!("the shield broke its promises:\n{}", broken.join("\n")).into());
    }
    println!("The shield kept every promise.");
    Ok(())
}

/// The scenes with these names, or all of them if there are no names.
fn choose<'a>(scenes: &'a [Scene], names: &[String]) -> Result<Vec<&'a Scene>, String> {
    if names.is_empty() {
        return Ok(scenes.iter().collect());
    }
    let find = |name: &String| {
        scenes.iter().find(|scene| scene.name == name).ok_or_else(|| {
            let known: Vec<_> = scenes.iter().map(|scene| scene.name).collect();
            format!("there is no scene {name:?}; choose from {}", known.join(", "))
        })
    };
    names.iter().map(find).collect()
}

fn broken_promises(scene: &Scene, record: &Record) -> Vec<String> {
    let broken = ALWAYS.iter().chain(scene.promises).filter(|promise| !(promise.is_kept)(record));
    broken.map(|promise| format!("  {}: {}", scene.name, promise.text)).collect()
}
