//! Keeps a connection to the binlog for as long as it is this node's turn.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep},
};

use super::{
    Position, Role,
    catalogue::Catalogue,
    check,
    error::Fault,
    follower::{Plan, race},
    intake::Intake,
    position::Border,
    reader::Reader,
    server::{Events, Link, NameCase},
    status::Report,
};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LAG_SAMPLE_PERIOD: Duration = Duration::from_millis(250);
/// After this many connections in a row have ended in one transaction, it is skipped.
const TRIES_PER_TRANSACTION: u32 = 5;

pub(super) struct Session<'a> {
    pub(super) plan: &'a Plan,
    pub(super) report: &'a Report,
    pub(super) intake: Intake,
    /// Where the next connection starts. All before it is in the passes, or through them.
    resume: Mutex<Option<Border>>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        report: &'a Report,
        intake: Intake,
        resume: Option<Border>,
    ) -> Self {
        Self { plan, report, intake, resume: Mutex::new(resume) }
    }

    pub(super) async fn run(&self) -> ! {
        let (mut pause, mut tries) = (FIRST_PAUSE, 0);
        loop {
            self.report.role(Role::Connecting);
            let (from, began) = (self.resume.lock().clone(), Instant::now());
            let connection = AssertUnwindSafe(self.follow(from.clone())).catch_unwind();
            let Err(fault) =
                connection.await.unwrap_or(Err(Fault::Lost("a mapping or the client panicked")));

            let status = self.report.status();
            let was_following = status.role == Role::Following;
            self.report.role(Role::Connecting);
            self.report.error(&fault);
            // An event that the client can't parse looks like any other broken connection.
            let caught_up = status.lag.is_some_and(|lag| lag < began.elapsed());
            let is_stuck = *self.resume.lock() == from && !caught_up;
            tries = if is_stuck { tries + u32::from(was_following) } else { 0 };
            if fault.loses_position() || tries >= TRIES_PER_TRANSACTION {
                *self.resume.lock() = None;
            }
            if was_following && began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    pub(super) async fn reach(&self, border: Border, logged: Instant) {
        self.intake.push(Vec::new(), Some(border.clone()), logged).await;
        *self.resume.lock() = Some(border);
    }

    async fn follow(&self, from: Option<Border>) -> Result<!, Fault> {
        let server = &self.plan.server;
        let mut link = server.connect().await?;
        let (end, name_case) = self.survey(&mut link).await?;
        let (start, birth) = from.map_or((end, None), |from| (from.position, Some(from.birth)));
        let events = server.events(server.connect().await?, &start).await?;

        let link = tokio::sync::Mutex::new(link);
        let catalogue = Catalogue::new(&self.plan.tables, &link, name_case, self.report);
        let reader = Reader::new(self, catalogue, start, birth);
        race(read_all(events, reader), self.measure_lag(&link)).await
    }

    /// Where the log ends, if it still has every write.
    async fn survey(&self, link: &mut Link) -> Result<(Position, NameCase), Fault> {
        let (log, variables) = (link.log_status().await?, link.variables().await?);
        check::is_complete(&self.plan.tables, &log, &variables).map_err(Fault::Incomplete)?;
        Ok((log.end, variables.name_case()))
    }

    /// Notes where the log ends, and waits to get there. That needs no clock of the server's.
    async fn measure_lag(&self, link: &tokio::sync::Mutex<Link>) -> Result<!, Fault> {
        let mut applied = self.intake.applied.clone();
        loop {
            let (asked, read) = (Instant::now(), self.resume.lock().clone());
            let (end, _) = self.survey(&mut *link.lock().await).await?;
            if read.is_some_and(|read| end.is_before(&read.position)) {
                return Err(Fault::Lost("the log was reset, or is another server's"));
            }
            let reached = |border: &Border| !border.position.is_before(&end);
            if applied.wait_for(|applied| applied.as_ref().is_some_and(reached)).await.is_ok() {
                self.report.complete_at(asked);
            }
            sleep(LAG_SAMPLE_PERIOD).await;
        }
    }
}

async fn read_all(mut events: Events, mut reader: Reader<'_>) -> Result<!, Fault> {
    loop {
        reader.read(&events.next().await?).await?;
        consume_budget().await;
    }
}
