//! The promises that no single answer shows.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_shield::{BreakerState, FleetStats};

use crate::{
    node::{BURST, RATE},
    referee::Referee,
    rig::client::PATIENCE,
    traffic::Caller,
};

/// Calls that had their token, but weren't yet counted, when a count was read.
const IN_TRANSIT: f64 = 8.0;

/// Checks, every second and for ever, that a node keeps to its limit.
pub async fn the_limit(caller: Arc<Caller>, referee: Arc<Referee>) {
    let admitted = || caller.node.app.admitted.load(SeqCst);
    loop {
        let (since, before) = (Instant::now(), admitted());
        sleep(Duration::from_secs(1)).await;
        let (calls, span) = (admitted() - before, since.elapsed());
        if calls as f64 > f64::from(RATE) * span.as_secs_f64() + f64::from(BURST) + IN_TRANSIT {
            referee.breach(format!("a node let {calls} calls through in {span:?}"));
        }
    }
}

/// Waits for the fleet to heal by itself. From then on, the writes that it had left unconfirmed
/// must show on every node.
pub async fn the_recovery(callers: &[Arc<Caller>], referee: &Referee) -> Duration {
    let (pending, since) = (referee.take_pending(), Instant::now());
    for caller in callers {
        let shield = &caller.node.app.shield;
        let heal = async {
            // A node sends its changes in order, so this one is confirmed after all of those.
            while shield.invalidate("/healed").await.is_err()
                || !fleet_stats(caller).is_some_and(|fleet| fleet.member)
                || shield.stats().breakers.contains(&BreakerState::Open)
            {
                sleep(Duration::from_millis(50)).await;
            }
        };
        if timeout(PATIENCE, heal).await.is_err() {
            referee.breach(format!("a node didn't recover: {:?}", shield.stats()));
        }
    }
    referee.confirm_all(pending);
    since.elapsed()
}

/// Asks every node at once for a user whom nobody else reads. One load must serve them all.
pub async fn a_stampede(callers: &[Arc<Caller>], referee: &Referee) {
    let trouble = || -> Vec<_> {
        let of = |fleet: FleetStats| fleet.member.then_some((fleet.errors, fleet.gaps));
        callers.iter().map(|caller| fleet_stats(caller).and_then(of)).collect()
    };
    let (id, before) = (90_000 + referee.count("stampedes") % 10_000, trouble());
    let crowd = callers.iter().cycle().take(60).map(|caller| caller.read(id));
    let loads: HashSet<_> = join_all(crowd).await.into_iter().flatten().collect();

    // A busy machine can make Redis miss its deadline, and then each node rightly loads for itself.
    if before.contains(&None) || trouble() != before {
        referee.count("stampedes, during trouble with Redis");
    } else if loads.len() > 1 {
        referee.breach(format!("a stampede on user {id} made loads at {loads:?}"));
    }
}

fn fleet_stats(caller: &Caller) -> Option<FleetStats> {
    caller.node.app.shield.stats().fleet
}
