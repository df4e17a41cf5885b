//! What Redis adds to a fleet, and what it costs when it fails.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::time::sleep;
use tower::BoxError;

use super::{Fleet, servers::Server};
use crate::{
    rig::{Ask, Condition, Record, Rig},
    scenes::{ALL_ANSWERED, Promise, RACES, STAMPEDE},
};

pub(super) struct FleetScene {
    pub name: &'static str,
    pub story: &'static str,
    pub play: fn(&mut Fleet) -> LocalBoxFuture<'_, Result<Record, BoxError>>,
    pub promises: &'static [Promise],
}

const SECOND: Duration = Duration::from_secs(1);
const CACHED: u64 = 200;

pub(super) const SCENES: [FleetScene; 5] = [
    FleetScene {
        name: STAMPEDE.name,
        story: STAMPEDE.story,
        play: |fleet| Box::pin(async { Ok((STAMPEDE.play)(&fleet.rig().await?).await) }),
        promises: STAMPEDE.promises,
    },
    FleetScene {
        name: RACES.name,
        story: RACES.story,
        play: |fleet| Box::pin(async { Ok((RACES.play)(&fleet.rig().await?).await) }),
        promises: RACES.promises,
    },
    FleetScene {
        name: "newcomer",
        story: "a new node is asked for 200 keys that the others have",
        play: |fleet| Box::pin(newcomer(fleet)),
        promises: &[
            Promise { text: "it fills from Redis", is_kept: |run| run.queries.is_empty() },
            ALL_ANSWERED,
        ],
    },
    FleetScene {
        name: "takeover",
        story: "a node is killed while it loads a key, and the others get 300 reads of that key",
        play: |fleet| Box::pin(takeover(fleet)),
        promises: &[
            Promise { text: "one other node takes over", is_kept: |run| run.queries.len() == 1 },
            ALL_ANSWERED,
        ],
    },
    FleetScene {
        name: "redis-down",
        story: "Redis is frozen for 2 s, dead for 1 s, then back; 1 read in 20 is of a new key",
        play: |fleet| Box::pin(redis_down(fleet)),
        promises: &[
            Promise {
                text: "no cached key is reloaded more than once a node",
                is_kept: |run| {
                    let reloads = run.queries.iter().filter(|query| query.user <= CACHED);
                    reloads.count() as u64 <= CACHED * u64::from(super::NODES)
                },
            },
            ALL_ANSWERED,
        ],
    },
];

async fn newcomer(fleet: &mut Fleet) -> Result<Record, BoxError> {
    fleet.rig().await?.warm(1..=CACHED).await;
    let node = fleet.start_node().await?;
    let rig = Rig::aimed_at(&[node.address], &fleet.database).await?;
    Ok(rig.steady(CACHED as u32, SECOND, |n| Ask::Read(1 + n)).await)
}

async fn takeover(fleet: &mut Fleet) -> Result<Record, BoxError> {
    let doomed = fleet.nodes.pop().ok_or("the fleet is empty")?;
    let its_caller = Rig::aimed_at(&[doomed.address], &fleet.database).await?;
    let rig = fleet.rig().await?;

    fleet.database.set(Condition::Takes(5 * SECOND));
    let kill = async {
        sleep(SECOND / 10).await;
        drop(doomed);
    };
    tokio::join!(its_caller.burst(1, Ask::Read(1)), kill);
    fleet.database.set(Condition::NORMAL);
    Ok(rig.burst(300, Ask::Read(1)).await)
}

async fn redis_down(fleet: &mut Fleet) -> Result<Record, BoxError> {
    let rig = fleet.rig().await?;
    for node in &fleet.nodes {
        Rig::aimed_at(&[node.address], &fleet.database).await?.warm(1..=CACHED).await;
    }
    let ask = |n| Ask::Read(1 + if n % 20 == 0 { CACHED + n } else { n % CACHED });
    let faults: [(_, fn(&mut Server)); 3] =
        [(1, |redis| redis.freeze()), (2, Server::kill), (1, Server::restart)];
    let outage = async {
        for (seconds, fault) in faults {
            sleep(seconds * SECOND).await;
            fleet.redis.iter_mut().for_each(fault);
        }
    };
    Ok(tokio::join!(rig.steady(2000, 7 * SECOND, ask), outage).0)
}
