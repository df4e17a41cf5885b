//! The queue of changes on their way to Redis. It keeps their order, and retries until they arrive.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{sleep, timeout},
};

use super::confirmation::Confirmation;
use crate::{InvalidateError, fleet::node::Node, shield::Change};

/// Changes that may wait. More than this become a `clear`.
const ROOM: usize = 65_536;
/// Changes in one entry of the log.
const ENTRY: usize = 128;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A caller waits for the lease of a silent member, and for this many slow calls ahead of its own.
const CALLS_AHEAD: u32 = 100;

type Caller = oneshot::Sender<Result<(), InvalidateError>>;

#[derive(Default)]
pub(in crate::fleet) struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
    /// Why the queue is held up, from a failure until the changes that it made late are sent.
    holdup: watch::Sender<Option<String>>,
}

pub(in crate::fleet) struct Receipt {
    answer: oneshot::Receiver<Result<(), InvalidateError>>,
    patience: Duration,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    in_flight: usize,
    /// How many more must be sent before no change that was reported late is left.
    late: usize,
}

enum Item {
    Change(Change),
    /// Waits for all the changes before it.
    Caller(Caller),
}

fn unconfirmed(cause: &str) -> Result<(), InvalidateError> {
    Err(InvalidateError::Unconfirmed { cause: cause.to_owned() })
}

impl Receipt {
    pub(in crate::fleet) async fn confirmed(self) -> Result<(), InvalidateError> {
        match timeout(self.patience, self.answer).await {
            Ok(Ok(answer)) => answer,
            _ => unconfirmed("the queue to Redis is too slow, or its runtime has stopped"),
        }
    }
}

impl Queue {
    /// A `clear` stands for every change but a guard's opening, whose caller must hear of the loss.
    fn collapse(&mut self) {
        let (mut lost_guard, mut lost_ids) = (false, false);
        let mut callers = Vec::new();
        for item in self.items.drain(..) {
            match item {
                Item::Change(Change::OpenGuard { .. }) => lost_guard = true,
                Item::Change(Change::Announce(_) | Change::ReloadGates) => lost_ids = true,
                Item::Change(_) => {}
                Item::Caller(caller) if std::mem::take(&mut lost_guard) => {
                    let _ = caller.send(unconfirmed("too many changes are waiting for Redis"));
                }
                Item::Caller(caller) if caller.is_closed() => {}
                Item::Caller(caller) => callers.push(Item::Caller(caller)),
            }
        }
        self.items.extend(lost_ids.then_some(Item::Change(Change::ReloadGates)));
        self.items.push_back(Item::Change(Change::Clear));
        self.items.extend(callers);
        tracing::warn!("too many changes are waiting for Redis; they have become a clear");
    }

    fn take_entry(&mut self) -> (Vec<Change>, Vec<Caller>) {
        let (mut changes, mut callers) = (Vec::new(), Vec::new());
        while let Some(item) = self.items.pop_front() {
            match item {
                Item::Caller(caller) => callers.push(caller),
                Item::Change(change) if changes.len() < ENTRY => changes.push(change),
                Item::Change(_) => {
                    self.items.push_front(item);
                    break;
                }
            }
        }
        self.in_flight = changes.len();
        (changes, callers)
    }

    /// Puts changes back at the front, and tells every caller that they will be late.
    fn put_back(&mut self, changes: Vec<Change>, mut callers: Vec<Caller>, cause: &str) {
        let mut kept: VecDeque<_> = changes.into_iter().map(Item::Change).collect();
        for item in self.items.drain(..) {
            match item {
                Item::Caller(caller) => callers.push(caller),
                change => kept.push_back(change),
            }
        }
        (self.late, self.items, self.in_flight) = (kept.len(), kept, 0);
        callers.into_iter().for_each(|caller| drop(caller.send(unconfirmed(cause))));
    }
}

impl Outbox {
    /// With no changes, the receipt is for those already queued.
    pub(in crate::fleet) fn push(&self, node: &Node, changes: Vec<Change>) -> Receipt {
        let (caller, answer) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.items.extend(changes.into_iter().map(Item::Change));
        match &*self.holdup.borrow() {
            Some(cause) if !node.link.is_up() => {
                queue.late = queue.in_flight + queue.items.len();
                let _ = caller.send(unconfirmed(cause));
            }
            _ => queue.items.push_back(Item::Caller(caller)),
        }
        if queue.items.len() > ROOM {
            queue.collapse();
        }
        self.filled.notify_one();
        Receipt { answer, patience: 2 * node.redis.lease + CALLS_AHEAD * node.redis.deadline }
    }

    pub(in crate::fleet) fn len(&self) -> usize {
        let queue = self.queue.lock();
        queue.in_flight + queue.items.iter().filter(|item| matches!(item, Item::Change(_))).count()
    }

    /// If so, Redis may still hold values that this node has invalidated.
    pub(in crate::fleet) fn is_held_up(&self) -> bool {
        self.holdup.borrow().is_some()
    }

    /// Waits for as long as the queue is held up.
    pub(in crate::fleet) async fn moving(&self) {
        let _ = self.holdup.subscribe().wait_for(Option::is_none).await;
    }

    fn count_sent(&self, changes: usize) {
        let mut queue = self.queue.lock();
        queue.late = queue.late.saturating_sub(changes);
        if queue.late == 0 {
            self.holdup.send_if_modified(|holdup| holdup.take().is_some());
        }
    }

    /// A read may have fetched the old value since, and no entry is coming soon to void its copy.
    fn apply_again(&self, node: &Node, in_flight: &[Change]) {
        let Some(hub) = node.hub.upgrade() else { return };
        let mut changes = in_flight.to_vec();
        changes.extend(self.queue.lock().items.iter().filter_map(|item| match item {
            Item::Change(change) => Some(*change),
            Item::Caller(_) => None,
        }));
        for change in changes {
            if !matches!(
                change,
                Change::OpenGuard { .. } | Change::Announce(_) | Change::ReloadGates
            ) {
                hub.apply(change);
            }
        }
    }

    pub(in crate::fleet) async fn run(&self, node: &Node) {
        loop {
            let (changes, callers) = self.queue.lock().take_entry();
            if changes.is_empty() && callers.is_empty() {
                self.holdup.send_if_modified(|holdup| holdup.take().is_some());
                self.filled.notified().await;
                continue;
            }
            let sent = Confirmation::send(node, &changes).await;
            if sent.is_ok() {
                self.count_sent(changes.len());
            }
            match sent {
                Ok(_) if callers.is_empty() => {}
                Ok(confirmation) => drop(tokio::spawn(async {
                    confirmation.wait().await;
                    callers.into_iter().for_each(|caller| drop(caller.send(Ok(()))));
                })),
                Err(fault) => {
                    let cause = fault.to_string();
                    if self.holdup.send_replace(Some(cause.clone())).is_none() {
                        self.apply_again(node, &changes);
                    }
                    self.queue.lock().put_back(changes, callers, &cause);
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}
