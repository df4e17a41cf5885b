//! A seat in Redis. Two nodes that both believe they hold it only invalidate twice.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::BoxError;

use super::Seat;
use crate::{
    Protocol, Shield,
    binlog::{Role, follower::Plan, position::Border, status::Report},
    fleet,
    shield::Digest,
};

const LEASE: Duration = Duration::from_secs(3);
/// How often the holder renews, and the others try.
const PERIOD: Duration = Duration::from_millis(500);
/// A holder that has been without the database for this long lets another try.
const PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::binlog) struct Shared(fleet::Seat);

impl Shared {
    /// Followers share a seat only if they read the same columns from the same server, and have
    /// the same [`Redis::version`](crate::Redis::version).
    pub(in crate::binlog) fn of<P: Protocol>(shield: &Shield<P>, plan: &Plan) -> Option<Self> {
        let mut parts = vec![plan.server.address()];
        for table in &plan.tables {
            parts.push(table.name.quoted());
            parts.extend(table.columns().map(str::to_owned));
        }
        let name = format!("binlog-{:032x}", Digest::of_tag(&parts.join("\0")));
        fleet::Seat::of(shield, &name).map(Self)
    }
}

impl Seat for Shared {
    async fn take(&self, report: &Report) -> Option<Border> {
        loop {
            match self.0.hold(LEASE).await {
                Ok(true) => match self.0.load().await {
                    Ok(saved) => return Border::decode(str::from_utf8(&saved?).ok()?),
                    Err(fault) => report.error(fault),
                },
                Ok(false) => report.end_start(),
                Err(fault) => report.error(fault),
            }
            sleep(PERIOD).await;
        }
    }

    async fn keep(&self, report: &Report) {
        let (mut renewed, mut followed) = (Instant::now(), Instant::now());
        while renewed.elapsed() < LEASE {
            sleep(PERIOD).await;
            let asked = Instant::now();
            if report.status().role == Role::Following {
                followed = asked;
            } else if asked - followed > PATIENCE {
                self.leave().await;
                return sleep(2 * PERIOD).await;
            }
            match self.0.hold(LEASE).await {
                Ok(true) => renewed = asked,
                Ok(false) => return,
                Err(fault) => report.error(fault),
            }
        }
    }

    async fn save(&self, border: &Border) -> Result<(), BoxError> {
        let is_holder = self.0.save(border.encode().as_bytes()).await?;
        is_holder
            .then_some(())
            .ok_or_else(|| "the position was not saved: the lease is lost".into())
    }

    async fn leave(&self) {
        // If this fails, the lease runs out.
        let _ = self.0.release().await;
    }
}
