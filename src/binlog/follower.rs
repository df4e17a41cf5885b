//! The running follower.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::select};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::sleep,
};

use super::{
    Role, Status, intake::WhenFull, passes, position::Border, seat::Seat, server::Server,
    session::Session, status::Report, table::Table,
};
use crate::shield::Hub;

/// The least time between two saves of the position.
const SAVE_PAUSE: Duration = Duration::from_millis(100);

/// A running follower. It stops when this is dropped.
#[must_use = "the follower stops when it is dropped"]
pub struct Follower {
    report: Arc<Report>,
    /// Dropping this is the signal to stop.
    alive: oneshot::Sender<!>,
    task: JoinHandle<()>,
}

pub(super) struct Plan {
    pub(super) hub: Arc<Hub>,
    pub(super) server: Server,
    pub(super) tables: Vec<Table>,
    pub(super) settle_time: Duration,
    pub(super) when_full: WhenFull,
}

impl Follower {
    pub(super) async fn start(seat: impl Seat, plan: Plan) -> Self {
        let report = Arc::new(Report::default());
        let (alive, dropped) = oneshot::channel();
        let task = tokio::spawn(take_turns(seat, plan, Arc::clone(&report), dropped));
        report.start_is_over().await;
        Self { report, alive, task }
    }

    /// Its role, lag, position and latest fault.
    pub fn status(&self) -> Status {
        self.report.status()
    }

    /// Stops, and returns when another node is free to take over.
    pub async fn stop(self) {
        drop(self.alive);
        let _ = self.task.await;
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Follower").field(&self.status()).finish()
    }
}

/// Runs both until either ends.
pub(super) async fn race<T>(a: impl Future<Output = T>, b: impl Future<Output = T>) -> T {
    select(pin!(a), pin!(b)).await.factor_first().0
}

async fn take_turns(
    seat: impl Seat,
    plan: Plan,
    report: Arc<Report>,
    dropped: oneshot::Receiver<!>,
) {
    // It outlasts a turn, for when Redis comes back empty.
    let settled = watch::Sender::new(None);
    let turns = async {
        loop {
            report.role(Role::Standby);
            let resume = seat.take(&report).await.or_else(|| settled.borrow().clone());
            let (intake, passes) = passes::start(&plan, &report, &settled);
            let session = Session::new(&plan, &report, intake, resume);
            let work = race(race(session.run(), passes), save(&seat, &report, settled.subscribe()));
            race(seat.keep(&report), work.map(drop)).await;
        }
    };
    race(dropped.map(drop), turns).await;
    seat.leave().await;
}

async fn save(
    seat: &impl Seat,
    report: &Report,
    mut settled: watch::Receiver<Option<Border>>,
) -> ! {
    loop {
        let _ = settled.changed().await;
        let latest = settled.borrow_and_update().clone();
        if let Some(border) = latest {
            match seat.save(&border).await {
                Ok(()) => report.settled(border.position),
                Err(error) => {
                    report.error(error);
                    settled.mark_changed();
                }
            }
        }
        sleep(SAVE_PAUSE).await;
    }
}
