//! All that happened in a run, as the callers and the origin saw it. The promises are judged on this.

use std::{collections::BTreeSet, fmt, time::Duration};

use tokio::time::Instant;
use tower_shield::Outcome;

use crate::script::{Ask, Ending, FIRST_MISSING, GUARD_LEASE, Id, Plan};

/// A place in the order of events, and the time since the run began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub at: Duration,
    pub order: u64,
}

pub struct History {
    epoch: Instant,
    events: u64,
    pub existing: BTreeSet<Id>,
    pub callers: Vec<Caller>,
    pub loads: Vec<Load>,
    pub changes: Vec<Change>,
    pub guards: Vec<Guard>,
}

#[derive(Debug)]
pub struct Caller {
    pub ask: Ask,
    pub plan: Plan,
    pub began: Option<Moment>,
    pub ended: Option<(Moment, Seen)>,
}

/// One call of the origin.
#[derive(Debug)]
pub struct Load {
    pub caller: usize,
    pub ask: Ask,
    pub ending: Ending,
    pub found: bool,
    pub began: Moment,
    pub ended: Option<Moment>,
    pub was_cut_off: bool,
    /// When its answer, or a copy, was held up between two layers.
    pub stalls: Vec<(Moment, Option<Moment>)>,
}

#[derive(Debug)]
pub struct Change {
    pub ids: Vec<Id>,
    pub kind: ChangeKind,
    pub made: Moment,
    /// When whoever made it was told that it holds.
    pub acknowledged: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    Invalidate,
    InvalidateTag,
    Expire,
    /// An invalidation that also tells the gate.
    Announce,
    /// The same, by the write that this load is.
    Write(usize),
}

#[derive(Debug)]
pub struct Guard {
    pub id: Id,
    pub opened: Moment,
    pub closed: Option<Moment>,
}

/// What a caller got.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub kind: Kind,
    /// The load that made it, unless a layer did.
    pub load: Option<usize>,
    pub marks: Vec<usize>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Found,
    Absent,
    Private,
    Failure,
    Fallback,
    /// An `Err` or a refusal.
    #[default]
    Error,
    Panic,
}

impl Seen {
    pub fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}

impl History {
    pub fn new() -> Self {
        Self {
            epoch: Instant::now(),
            events: 0,
            existing: (0..FIRST_MISSING).collect(),
            callers: Vec::new(),
            loads: Vec::new(),
            changes: Vec::new(),
            guards: Vec::new(),
        }
    }

    pub fn now(&mut self) -> Moment {
        self.events += 1;
        Moment { at: self.epoch.elapsed(), order: self.events }
    }

    pub fn change(&mut self, kind: ChangeKind, ids: impl IntoIterator<Item = Id>) {
        let made = self.now();
        let acknowledged = (!matches!(kind, ChangeKind::Write(_))).then_some(made);
        self.changes.push(Change { ids: ids.into_iter().collect(), kind, made, acknowledged });
    }
}

impl Change {
    /// A write whose caller has left holds as soon as the tasks have had their turns.
    pub fn holds_at(&self, moment: Moment) -> bool {
        self.acknowledged.is_some_and(|it| it < moment) || self.made.at < moment.at
    }

    pub fn announces(&self, id: Id) -> bool {
        matches!(self.kind, ChangeKind::Announce | ChangeKind::Write(_)) && self.ids.contains(&id)
    }
}

impl Guard {
    pub fn end(&self) -> Moment {
        let lapsed = Moment { at: self.opened.at + GUARD_LEASE, order: 0 };
        self.closed.map_or(lapsed, |closed| closed.min(lapsed))
    }
}

impl Load {
    pub fn kind(&self) -> Kind {
        match self.ending {
            Ending::Answer | Ending::AnswerByAgent if self.found => Kind::Found,
            Ending::Answer | Ending::AnswerByAgent => Kind::Absent,
            Ending::Private => Kind::Private,
            Ending::Failure => Kind::Failure,
            Ending::Error => Kind::Error,
            Ending::Panic => Kind::Panic,
        }
    }

    /// Whether a caller who began then can have had this answer without any store.
    pub fn was_in_flight_at(&self, moment: Moment) -> bool {
        let lasted = |end: Option<Moment>| end.is_none_or(|end| end.at >= moment.at);
        lasted(self.ended) || self.stalls.iter().any(|&(from, to)| from < moment && lasted(to))
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}ms#{}", self.at.as_millis(), self.order)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(f: &mut fmt::Formatter<'_>, all: &[impl fmt::Debug]) -> fmt::Result {
            all.iter().enumerate().try_for_each(|(number, it)| writeln!(f, "  {number}: {it:?}"))
        }
        list(f, &self.callers)?;
        list(f, &self.loads)?;
        list(f, &self.changes)?;
        list(f, &self.guards)
    }
}
