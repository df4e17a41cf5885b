//! Runs a fleet of three nodes under mixed traffic and one fault after another, checking the
//! promises throughout and that nothing leaks. It needs Linux and `redis-server`.
//!
//! ```text
//! cargo run --release --features redis --example soak        # 20 minutes
//! cargo run --release --features redis --example soak -- 5   # 5 minutes
//! ```

mod faults;
mod node;
#[path = "../support/redis.rs"]
mod redis_server;
mod referee;
#[allow(dead_code, reason = "the soak uses a part of the drill's rig")]
#[path = "../drill/rig/mod.rs"]
mod rig;
mod traffic;
mod vitals;
mod watch;

use std::{env, process::ExitCode, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::sleep};
use tower::BoxError;

use crate::{
    faults::Fault,
    node::{EPOCH, Mode, Node},
    referee::Referee,
    rig::database::Database,
    traffic::{Caller, PACE},
    vitals::Vitals,
};

const DEFAULT_MINUTES: u32 = 20;
/// The quiet time after each recovery.
const CALM: Duration = Duration::from_secs(4);

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = soak().await else { return ExitCode::SUCCESS };
    eprintln!("soak: {error}");
    ExitCode::FAILURE
}

async fn soak() -> Result<(), BoxError> {
    let minutes = minutes()?;
    let (database, mut redis) = (Database::create()?, redis_server::Server::start());
    let referee = Arc::new(Referee::default());

    let (mut callers, mut background) = (Vec::new(), JoinSet::new());
    for mode in [Mode::Lenient, Mode::Lenient, Mode::Strict] {
        let caller =
            Caller::of(Node::start(&redis.url(), &database, mode).await?, &referee).await?;
        background.spawn(watch::the_limit(Arc::clone(&caller), Arc::clone(&referee)));
        callers.push(caller);
    }
    background.spawn(traffic::flow(callers.clone()));

    println!("{PACE} requests a second for {minutes} min, in rounds of {:?}.\n", Fault::ALL);
    println!("seconds   requests  recovery ms{}", Vitals::headings());
    let mut history = Vec::new();
    while EPOCH.elapsed() < Duration::from_secs(60) * minutes {
        let mut slowest = Duration::ZERO;
        for fault in Fault::ALL {
            let breaches = referee.breaches();
            fault.inflict(&database, &mut redis).await;
            slowest = slowest.max(watch::the_recovery(&callers, &referee).await);
            sleep(CALM).await;
            watch::a_stampede(&callers, &referee).await;
            if referee.breaches() > breaches {
                println!("That was during or after {fault:?}.");
            }
            // Nothing here reads the log, which would look like a leak.
            database.take_log();
        }
        let vitals = Vitals::take(&redis).await?;
        let (seconds, requests) = (EPOCH.elapsed().as_secs(), referee.total("requests"));
        println!("{seconds:>7} {requests:>10} {:>12}{vitals}", slowest.as_millis());
        history.push(vitals);
    }
    background.shutdown().await;
    conclude(&referee, &history)
}

fn minutes() -> Result<u32, String> {
    let Some(text) = env::args_os().nth(1) else { return Ok(DEFAULT_MINUTES) };
    let minutes = text.to_str().and_then(|it| it.parse().ok()).filter(|&minutes| minutes > 0);
    minutes.ok_or_else(|| format!("expected a whole number of minutes above zero, not {text:?}"))
}

fn conclude(referee: &Referee, history: &[Vitals]) -> Result<(), BoxError> {
    println!();
    for (what, count) in referee.counts() {
        println!("{count:>10} {what}");
    }
    println!();
    // A shield that refused everything would break no other promise.
    if referee.total("answers") < referee.total("requests") / 2 {
        referee.breach("most requests got no answer");
    }
    match Vitals::growth(history) {
        None => println!("The run was too short to tell whether anything grows."),
        Some(grown) if grown.is_empty() => println!("Memory, tasks and connections stayed flat."),
        Some(grown) => grown.into_iter().for_each(|what| referee.breach(what)),
    }
    match referee.breaches() {
        0 => println!("The shield kept every promise."),
        count => return Err(format!("promises were broken {count} times").into()),
    }
    Ok(())
}
