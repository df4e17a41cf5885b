//! What one run does.

use std::{fmt, time::Duration};

pub const TTL: Duration = Duration::from_secs(1);
pub const ABSENT_TTL: Duration = Duration::from_millis(400);
pub const STALE_WINDOW: Duration = Duration::from_millis(1500);
pub const STUCK_AFTER: Duration = Duration::from_secs(2);
pub const GUARD_LEASE: Duration = Duration::from_millis(1200);
pub const REPLICA_LAG: Duration = Duration::from_millis(300);
/// Ids below this exist at the start, and the gate knows them. The next one does not.
pub const FIRST_MISSING: Id = 2;

pub type Id = u64;

pub fn tag_of(id: Id) -> &'static str {
    if id.is_multiple_of(2) { "even" } else { "odd" }
}

#[derive(Clone)]
pub struct Script {
    pub seed: u64,
    pub lag: Option<Duration>,
    /// From the outside in.
    pub stack: Vec<Part>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Layer(Layer),
    Between(Middleware),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Gate,
    Ttl { soft_timeout: Option<Duration> },
    Negative,
    Coalesce,
    Limit(Bound),
    Preset { gate: bool, soft_timeout: Option<Duration>, bound: Option<Bound> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub per_second: u32,
    pub concurrency: usize,
    pub breaker: bool,
    pub fallback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Middleware {
    Timeout(Duration),
    Retry,
    Buffer,
    /// `map_response`, which leaves a mark.
    Mark,
    /// Holds each read's response back.
    Stall(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call(Ask, Plan),
    /// The numbers pick among the callers, held loads or guards that there are by then.
    Cancel(usize),
    Release(usize),
    CloseGuard(usize),
    DropGuard(usize),
    OpenGuard(Id),
    Create(Id),
    Delete(Id),
    Invalidate(Id),
    InvalidateTag(&'static str),
    Expire(Id),
    ExpireTag(&'static str),
    Clear,
    RebuildGate,
    /// Lets other tasks take this many turns.
    Yield(usize),
    /// Timers fire on time.
    Sleep(Duration),
    /// Timers fire late, all at once.
    Jump(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    pub id: Id,
    pub manner: Manner,
    /// In a header that is part of the key.
    pub tenant: u8,
    /// In a harmless header, which counts if the answer says so.
    pub agent: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Read,
    /// Under `Shield::observe`, which takes another path through the outermost layer.
    Observed,
    SignedIn,
    Write,
}

/// What the origin does if this caller's request reaches it. A second attempt goes well.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub pace: Pace,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Instant,
    Takes(Duration),
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Answer,
    AnswerByAgent,
    Private,
    Failure,
    Error,
    Panic,
}

impl Ask {
    pub fn plain(id: Id) -> Self {
        Self { id, manner: Manner::Read, tenant: 0, agent: 0 }
    }
}

impl Plan {
    pub const HEALTHY: Self = Self { pace: Pace::Instant, ending: Ending::Answer };
}

impl Layer {
    pub fn coalesces(self) -> bool {
        matches!(self, Self::Coalesce | Self::Preset { .. })
    }

    pub fn bound(self) -> Option<Bound> {
        match self {
            Self::Limit(bound) => Some(bound),
            Self::Preset { bound, .. } => bound,
            _ => None,
        }
    }
}

impl Script {
    /// This script less one step or one part, in every way.
    pub fn simplifications(&self) -> impl Iterator<Item = Self> {
        fn without<T: Clone>(all: &[T]) -> impl Iterator<Item = Vec<T>> {
            (0..all.len()).rev().map(|at| [&all[..at], &all[at + 1..]].concat())
        }
        let has_layer = |stack: &Vec<Part>| stack.iter().any(|it| matches!(it, Part::Layer(_)));
        let stacks = without(&self.stack).filter(has_layer);
        let shorter = without(&self.steps).map(|steps| Self { steps, ..self.clone() });
        shorter.chain(stacks.map(|stack| Self { stack, ..self.clone() }))
    }

    pub fn has_layer(&self, test: impl Fn(Layer) -> bool) -> bool {
        self.stack.iter().any(|part| matches!(*part, Part::Layer(it) if test(it)))
    }

    pub fn count(&self, test: impl Fn(Middleware) -> bool) -> usize {
        self.stack.iter().filter(|part| matches!(**part, Part::Between(it) if test(it))).count()
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "replica lag: {:?}\nstack, from the outside in:", self.lag)?;
        self.stack.iter().try_for_each(|part| writeln!(f, "  {part:?}"))?;
        writeln!(f, "steps:")?;
        self.steps.iter().try_for_each(|step| writeln!(f, "  {step:?}"))
    }
}
