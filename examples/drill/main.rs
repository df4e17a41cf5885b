//! Puts a user service on SQLite through five cache failures, with a plain cache and then with the
//! shield, and prints what the database and the callers went through. See `docs/drill.md`.
//!
//! ```text
//! cargo run --release --example drill
//! ```

mod capacity;
mod contenders;
#[cfg(feature = "redis")]
mod fleet;
mod plot;
mod report;
mod rig;
mod scenes;
mod table;

use std::{env, path::Path, process::ExitCode};

use tower::BoxError;

use crate::{
    contenders::{PLAIN_CACHE, SHIELD},
    report::Report,
    rig::database::POOL_SIZE,
    scenes::{SCENES, Scene},
};

const USAGE: &str = "\
usage: drill [--plot FILE.svg] [SCENE...]  flood, stampede, expiry, outage, races; by default all
       drill capacity                      find the limit to set
       drill fleet                         four nodes on Redis; needs --features redis";

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    let arguments: Vec<_> = arguments.iter().skip(1).map(String::as_str).collect();
    let result = match arguments.as_slice() {
        ["--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["capacity"] => capacity::run().await,
        #[cfg(feature = "redis")]
        ["fleet"] => fleet::run().await,
        // The fleet's scenes start this program again for each node.
        #[cfg(feature = "redis")]
        ["node", origin, redis @ ..] => fleet::node::serve(origin, redis.first().copied()).await,
        ["--plot", file, names @ ..] => drill(names, Some(Path::new(file))).await,
        names => drill(names, None).await,
    };
    result.map_or_else(
        |error| {
            eprintln!("drill: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn drill(names: &[&str], plot: Option<&Path>) -> Result<(), BoxError> {
    let scenes = choose(names)?;
    if cfg!(debug_assertions) {
        eprintln!("Without --release, the drill may not keep up with its own traffic.");
    }
    eprintln!("The origin is an axum service on SQLite, with a pool of {POOL_SIZE} connections.");
    eprintln!("The plain cache keeps each 200 for a fixed TTL, and deletes it after a write.\n");

    let mut report = Report::default();
    for (number, scene) in (1..).zip(&scenes) {
        eprintln!("[{number}/{}] {}: {}", scenes.len(), scene.name, scene.story);
        report.add(scene.name, PLAIN_CACHE.name, scene.run(PLAIN_CACHE).await?);

        let shielded = scene.run(SHIELD).await?;
        report.check(scene.name, scene.promises, &shielded);
        report.add(scene.name, SHIELD.name, shielded);
    }
    report.finish()?;
    if let Some(file) = plot {
        plot::draw(&report.rows, file).map_err(|why| format!("{}: {why}", file.display()))?;
    }
    Ok(())
}

/// The scenes with these names, or all of them if there are no names.
fn choose(names: &[&str]) -> Result<Vec<&'static Scene>, String> {
    if names.is_empty() {
        return Ok(SCENES.iter().collect());
    }
    let find = |&name| {
        let scene = SCENES.iter().find(|scene| scene.name == name);
        scene.ok_or_else(|| format!("there is no scene {name:?}\n{USAGE}"))
    };
    names.iter().map(find).collect()
}
