//! Applies each change at once, and again when its commit is sure to be visible.
//!
//! The server sends a transaction before readers can see it, so a load that follows the first
//! pass may still store the old row.

use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::join3;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    follower::Plan,
    intake::{Intake, Step},
    position::Border,
    status::Report,
};
use crate::{shield::Change, time::after};

/// Most commits are visible by now, so a reader who beat one needn't wait for the last pass.
const EARLY_REPEAT: Duration = Duration::from_millis(20);
/// Changes that a fleet is asked to confirm in one go.
const BATCH: usize = 2048;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The passes run for as long as the future is polled. `settled` follows the last of them.
pub(super) fn start<'a>(
    plan: &'a Plan,
    report: &'a Report,
    settled: &'a watch::Sender<Option<Border>>,
) -> (Intake, impl Future<Output = !> + Send + 'a) {
    let [(to_first, first), (to_early, early), (to_last, last)] =
        [(); 3].map(|()| mpsc::unbounded_channel());
    let (applied_to, applied) = watch::channel(None);
    let pass = |delay: Duration| Pass { plan, report, delay: delay.min(plan.settle_time) };
    let passes = join3(
        pass(Duration::ZERO).run(first, move |mut step| {
            if step.border.is_some() {
                report.end_start();
            }
            advance(&applied_to, step.border.clone());
            // A gate keeps an id whether its row is visible or not.
            step.changes.retain(|change| !matches!(change, Change::Announce(_)));
            let _ = to_early.send(step);
        }),
        pass(EARLY_REPEAT).run(early, move |step| drop(to_last.send(step))),
        pass(plan.settle_time).run(last, |step| advance(settled, step.border)),
    );
    let intake = Intake::new(to_first, applied, plan.when_full);
    (intake, async {
        passes.await;
        std::future::pending().await
    })
}

fn advance(mark: &watch::Sender<Option<Border>>, border: Option<Border>) {
    if border.is_some() {
        mark.send_replace(border);
    }
}

struct Pass<'a> {
    plan: &'a Plan,
    report: &'a Report,
    delay: Duration,
}

impl Pass<'_> {
    async fn run(self, mut steps: mpsc::UnboundedReceiver<Step>, mut done: impl FnMut(Step)) {
        let due = |step: &Step| after(step.logged, self.delay);
        let mut next = steps.recv().await;
        while let Some(first) = &next {
            if due(first) > Instant::now() {
                sleep_until(due(first)).await;
            }
            let now = Instant::now();
            let (mut batch, mut changes) = (Vec::new(), Vec::new());
            while let Some(mut step) =
                next.take_if(|step| due(step) <= now && changes.len() < BATCH)
            {
                step.empty_if_shed();
                // The tail of a long transaction is read so late that one pass does for several.
                if step.last_pass.is_none_or(|last| last < due(&step)) {
                    changes.extend(&step.changes);
                    step.last_pass = Some(now);
                }
                batch.push(step);
                next = steps.try_recv().ok();
            }
            self.apply(changes).await;
            batch.into_iter().for_each(&mut done);
            if next.is_none() {
                next = steps.recv().await;
            }
        }
    }

    /// Returns only when every node has them.
    async fn apply(&self, mut changes: Vec<Change>) {
        let mut seen = HashSet::default();
        changes.retain(|&change| seen.insert(change));
        for batch in changes.chunks(BATCH) {
            let mut confirmed = self.plan.hub.commit(batch.to_vec()).await;
            while let (Err(error), Some(fleet)) = (confirmed, self.plan.hub.fleet.get()) {
                self.report.error(error);
                sleep(RETRY_PAUSE).await;
                // The fleet's queue still has the batch. More copies would overflow into a clear.
                confirmed = fleet.publish(Vec::new()).await;
            }
        }
    }
}
