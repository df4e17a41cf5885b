//! The way into the passes, and the budget for what is in them.

use std::{
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::Instant,
};

use super::position::Border;
use crate::shield::Change;

/// Changes that wait for their last pass.
const BUDGET: usize = 1 << 18;
/// Changes in one transaction that a fleet applies one by one, which takes it about half a second.
const LARGEST_TRANSACTION: usize = 1 << 15;
/// What a step weighs besides its changes, counted in changes.
const STEP_WEIGHT: usize = 4;

/// Stands for any changes at all.
pub(super) const EVERYTHING: [Change; 2] = [Change::ReloadGates, Change::Clear];

/// What happens when changes come faster than they are applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenFull {
    Wait,
    /// One clear replaces all that waits. A database changes rows faster than Redis drops them.
    Shed,
}

/// The changes of one event, or the end of a transaction.
pub(super) struct Step {
    pub(super) changes: Vec<Change>,
    pub(super) border: Option<Border>,
    /// By then the server had logged the whole of its transaction.
    pub(super) logged: Instant,
    pub(super) last_pass: Option<Instant>,
    room: Option<OwnedSemaphorePermit>,
}

impl Step {
    /// Its border goes too: the position must not pass it before the clear is confirmed.
    pub(super) fn empty_if_shed(&mut self) {
        if self.room.as_ref().is_some_and(|room| room.semaphore().is_closed()) {
            (self.changes, self.border) = (Vec::new(), None);
        }
    }
}

pub(super) struct Intake {
    steps: mpsc::UnboundedSender<Step>,
    rooms: Mutex<Rooms>,
    when_full: WhenFull,
    /// All before this has had its first pass.
    pub(super) applied: watch::Receiver<Option<Border>>,
}

struct Rooms {
    current: Arc<Semaphore>,
    /// Closed, and alive until its last step has left the passes.
    shed: Weak<Semaphore>,
}

fn new_room() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET))
}

fn weight(changes: &[Change]) -> usize {
    (changes.len() + STEP_WEIGHT).min(BUDGET)
}

impl Intake {
    pub(super) fn new(
        steps: mpsc::UnboundedSender<Step>,
        applied: watch::Receiver<Option<Border>>,
        when_full: WhenFull,
    ) -> Self {
        let rooms = Mutex::new(Rooms { current: new_room(), shed: Weak::new() });
        Self { steps, rooms, when_full, applied }
    }

    /// Waits for room.
    pub(super) async fn push(
        &self,
        mut changes: Vec<Change>,
        border: Option<Border>,
        logged: Instant,
    ) {
        changes.shrink_to_fit();
        let room = Arc::clone(&self.rooms.lock().current);
        let room = room.acquire_many_owned(weight(&changes) as u32).await.ok();
        let _ = self.steps.send(Step { changes, border, logged, last_pass: None, room });
    }

    /// Whether a transaction with this many changes should be a clear instead.
    pub(super) fn is_too_large(&self, changes: usize) -> bool {
        self.when_full == WhenFull::Shed && changes > LARGEST_TRANSACTION
    }

    pub(super) fn has_room_for(&self, changes: &[Change]) -> bool {
        self.rooms.lock().current.available_permits() >= weight(changes)
    }

    /// Replaces all that waits, and the rest of the open transaction, with one clear. It doesn't
    /// while steps that were shed before still take up memory.
    pub(super) fn try_shed(&self, logged: Instant) -> bool {
        let mut rooms = self.rooms.lock();
        let sheds = self.when_full == WhenFull::Shed && rooms.shed.strong_count() == 0;
        if sheds {
            let full = mem::replace(&mut rooms.current, new_room());
            full.close();
            rooms.shed = Arc::downgrade(&full);
            let changes = EVERYTHING.to_vec();
            let _ = self.steps.send(Step {
                changes,
                border: None,
                logged,
                last_pass: None,
                room: None,
            });
        }
        sheds
    }
}
