//! An XA transaction logs its rows when it is prepared, but they show only when it commits.

use std::collections::VecDeque;

use crate::shield::Change;

/// Changes kept for all prepared transactions together.
const BUDGET: usize = 65_536;
const TRANSACTIONS: usize = 1024;

/// The changes of the open transaction, and of those that are prepared.
#[derive(Default)]
pub(super) struct Prepared {
    /// `None` once they are over the budget.
    open: Option<Vec<Change>>,
    waiting: VecDeque<(String, Vec<Change>)>,
}

impl Prepared {
    /// Only its last statement is sure to show that a transaction is XA.
    pub(super) fn begin(&mut self) {
        self.open.get_or_insert_default().clear();
    }

    pub(super) fn record(&mut self, changes: &[Change]) {
        self.open.take_if(|open| open.len() + changes.len() > BUDGET);
        self.open.iter_mut().for_each(|open| open.extend(changes));
    }

    pub(super) fn prepare(&mut self, xid: &str) {
        self.finish(xid);
        self.waiting.extend(self.open.take().map(|changes| (xid.to_owned(), changes.to_vec())));
        while self.waiting.len() > TRANSACTIONS
            || self.waiting.iter().map(|(_, changes)| changes.len()).sum::<usize>() > BUDGET
        {
            self.waiting.pop_front();
        }
    }

    /// `None` if it was prepared before this connection, or dropped for room.
    pub(super) fn finish(&mut self, xid: &str) -> Option<Vec<Change>> {
        let place = self.waiting.iter().position(|(waiting, _)| waiting == xid)?;
        self.waiting.remove(place).map(|(_, changes)| changes)
    }
}
