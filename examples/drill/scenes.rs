//! Five ways in which a cache fails its origin, and what the shield promises in each.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::time::sleep;
use tower::BoxError;

use super::rig::{Ask, Condition, Contender, Record, Rig, Sample, USERS, Verdict};

pub const SCENES: [Scene; 5] = [FLOOD, STAMPEDE, EXPIRY, OUTAGE, RACES];

/// Longer than any scene.
pub const LONG_TTL: Duration = Duration::from_secs(300);

pub struct Scene {
    /// What to call it on the command line.
    pub name: &'static str,
    pub story: &'static str,
    pub ttl: Duration,
    pub play: fn(&Rig) -> LocalBoxFuture<'_, Record>,
    pub promises: &'static [Promise],
}

/// Something that the shield must do however slow the machine is.
pub struct Promise {
    pub text: &'static str,
    pub is_kept: fn(&Record) -> bool,
}

impl Scene {
    /// Plays the scene on a new database, with a new instance of the contender.
    pub async fn run(&self, contender: Contender) -> Result<Record, BoxError> {
        let rig = Rig::start(|app| (contender.wrap)(app, self.ttl)).await?;
        Ok((self.play)(&rig).await)
    }
}

const FLOOD: Scene = Scene {
    name: "flood",
    story: "2,000 reads a second for 3 s, and 19 in 20 are for ids that don't exist",
    ttl: LONG_TTL,
    play: |rig| {
        let ask = |n| Ask::Read(if n % 20 == 0 { 1 + n } else { USERS.end() + n });
        Box::pin(rig.steady(2000, Duration::from_secs(3), ask))
    },
    promises: &[Promise {
        // The filter lets 0.01% through, which is 0.6 of these on average.
        text: "hardly any missing id reaches the origin",
        is_kept: |run| run.queries.iter().filter(|it| !USERS.contains(&it.user)).count() <= 10,
    }],
};

pub const STAMPEDE: Scene = Scene {
    name: "stampede",
    story: "1,000 reads at once of a key that isn't cached, whose query takes 100 ms",
    ttl: LONG_TTL,
    play: |rig| {
        rig.database.set(Condition::Takes(Duration::from_millis(100)));
        Box::pin(rig.burst(1000, Ask::Read(1)))
    },
    promises: &[
        Promise { text: "the origin gets one query", is_kept: |run| run.queries.len() == 1 },
        ALL_ANSWERED,
    ],
};

const BATCH: u64 = 1000;

const EXPIRY: Scene = Scene {
    name: "expiry",
    story: "1,000 keys, cached together for 10 s, run out under 10,000 reads a second",
    ttl: Duration::from_secs(10),
    play: |rig| {
        Box::pin(async {
            rig.warm(1..=BATCH).await;
            // Nothing runs out, or is refreshed, in the first seven tenths of the TTL.
            sleep(Duration::from_millis(6500)).await;
            rig.steady(10_000, Duration::from_secs(5), |n| Ask::Read(1 + n % BATCH)).await
        })
    },
    promises: &[Promise {
        text: "each key is reloaded once",
        is_kept: |run| {
            // On a machine that can't keep up, loads time out and keys come due again.
            let rounds = 1 + (run.ended - run.began).as_secs() / 7;
            (run.queries.len() - run.timeouts) as u64 <= BATCH * rounds
        },
    }],
};

const REGULARS: u64 = 200;

const OUTAGE: Scene = Scene {
    name: "outage",
    story: "the database is down for 2 s as the keys run out; 1 read in 20 is of a new key",
    ttl: Duration::from_secs(3),
    play: |rig| {
        Box::pin(async {
            rig.warm(1..=REGULARS).await;
            let ask = |n| Ask::Read(1 + if n % 20 == 0 { REGULARS + n } else { n % REGULARS });
            let outage = async {
                sleep(Duration::from_secs(2)).await;
                rig.database.set(Condition::Down);
                sleep(Duration::from_secs(2)).await;
                rig.database.set(Condition::NORMAL);
            };
            tokio::join!(rig.steady(2000, Duration::from_secs(5), ask), outage).0
        })
    },
    promises: &[Promise {
        text: "a key with a copy in its stale window is always answered",
        is_kept: |run| {
            // A copy is fresh for at least 2.4 s, and can stand in for 3 s more.
            let window_ends = run.began + Duration::from_secs(5);
            let has_copy = |it: &&Sample| {
                matches!(it.ask, Ask::Read(..=REGULARS)) && it.sent + it.latency < window_ends
            };
            let mut verdicts = run.samples.iter().filter(has_copy).map(|it| it.verdict);
            verdicts.all(|verdict| matches!(verdict, Verdict::Right | Verdict::Stale))
        },
    }],
};

pub const RACES: Scene = Scene {
    name: "races",
    story: "100 writes and 1,900 reads a second for 3 s, all on 10 users",
    ttl: LONG_TTL,
    play: |rig| {
        let ask = |_| {
            let user = fastrand::u64(1..=10);
            if fastrand::u8(..20) == 0 { Ask::Write(user) } else { Ask::Read(user) }
        };
        Box::pin(rig.steady(2000, Duration::from_secs(3), ask))
    },
    promises: &[],
};

pub const ALL_ANSWERED: Promise = Promise {
    text: "every request gets its answer",
    is_kept: |run| run.count(Verdict::Right) == run.samples.len(),
};
