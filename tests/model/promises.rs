//! The model: what each caller may have been given, going by the history alone.

use std::time::Duration;

use tower_shield::Outcome;

use crate::{
    history::{ChangeKind, History, Kind, Load, Moment, Seen},
    script::*,
};

pub type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($broken:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($broken)+));
        }
    }};
}
pub(crate) use ensure;

pub fn check(script: &Script, history: &History) -> Verdict {
    for (number, caller) in history.callers.iter().enumerate() {
        let (Some(began), Some((ended, seen))) = (caller.began, &caller.ended) else { continue };
        let case = Case { script, history, number, ask: caller.ask, began, ended: *ended, seen };
        case.check().map_err(|broken| format!("caller {number} broke {broken}"))?;
    }
    bounded_origin(script, history)?;
    writes_run_to_their_end(script, history)
}

/// One caller who got a response.
struct Case<'a> {
    script: &'a Script,
    history: &'a History,
    number: usize,
    ask: Ask,
    began: Moment,
    ended: Moment,
    seen: &'a Seen,
}

impl Case<'_> {
    fn check(&self) -> Verdict {
        let Some(load) = self.seen.load.map(|number| &self.history.loads[number]) else {
            return self.made_by_a_layer();
        };
        self.no_leak(load)?;
        self.passed_all_middleware()?;
        if load.caller == self.number {
            return Ok(());
        }
        self.read_your_write(load)?;
        self.respects_guards(load)?;
        if load.was_in_flight_at(self.began) { Ok(()) } else { self.fit_for_a_store(load) }
    }

    fn made_by_a_layer(&self) -> Verdict {
        let (id, History { loads, changes, .. }) = (self.ask.id, self.history);
        match self.seen.kind {
            Kind::Absent => {
                let announced =
                    changes.iter().any(|it| it.announces(id) && it.holds_at(self.began));
                let is_known = id < FIRST_MISSING || announced;
                ensure!(!is_known, "promise 4: the gate refused an id that it was told of");
                ensure!(self.ask.manner != Manner::Write, "promise 4: the gate refused a write");
            }
            Kind::Panic => {
                let is_own = |it: &Load| it.caller == self.number && it.ending == Ending::Panic;
                ensure!(loads.iter().any(is_own), "promise 7: it panicked, and its load did not");
            }
            Kind::Fallback => ensure!(self.ask.manner != Manner::Write, "a write got the fallback"),
            _ => {}
        }
        Ok(())
    }

    /// Promises 3 and 4.
    fn no_leak(&self, load: &Load) -> Verdict {
        let (ask, loaded) = (self.ask, load.ask);
        ensure!(self.seen.kind == load.kind(), "promise 4: the answer changed its class");
        ensure!((ask.id, ask.tenant) == (loaded.id, loaded.tenant), "promise 3: another key");
        let suits_agent = load.ending != Ending::AnswerByAgent || ask.agent == loaded.agent;
        ensure!(suits_agent, "promise 3: another variant");
        let is_personal = |ask: Ask| matches!(ask.manner, Manner::SignedIn | Manner::Write);
        let for_one = load.ending == Ending::Private || is_personal(ask) || is_personal(loaded);
        ensure!(!for_one || load.caller == self.number, "promise 3: another caller's answer");
        Ok(())
    }

    /// Promise 8: a hit neither skips nor repeats what stands between the layers.
    fn passed_all_middleware(&self) -> Verdict {
        let parts = self.script.stack.iter().enumerate().rev();
        let marks = parts.filter(|(_, it)| **it == Part::Between(Middleware::Mark)).map(|it| it.0);
        let is_marked = self.seen.kind == Kind::Error || marks.eq(self.seen.marks.iter().copied());
        ensure!(is_marked, "promise 8: the response has the wrong marks");
        Ok(())
    }

    /// Promise 2, with the replica lag and `expire`.
    fn read_your_write(&self, load: &Load) -> Verdict {
        let is_data = matches!(self.seen.kind, Kind::Found | Kind::Absent);
        let changes = self.history.changes.iter();
        for change in changes.filter(|it| it.ids.contains(&self.ask.id) && it.holds_at(self.began))
        {
            let is_newer = load.began > change.made;
            match change.kind {
                ChangeKind::Expire => {
                    let is_hit = matches!(self.seen.outcome, Some(Outcome::Hit | Outcome::Absent));
                    let may_be_old = !is_hit || load.was_in_flight_at(self.began);
                    ensure!(is_newer || may_be_old, "`expire`: a hit from before {change:?}");
                }
                // Tags come with an answer, and a failure is none.
                ChangeKind::InvalidateTag if !is_data => {}
                _ => {
                    ensure!(is_newer, "promise 2: its load began before {change:?}");
                    self.outlasts_no_lag(load, change.made.at)?;
                }
            }
        }
        Ok(())
    }

    /// Where lags overlap, the one that counts is that of the last change before the load.
    fn outlasts_no_lag(&self, load: &Load, changed: Duration) -> Verdict {
        let (Some(lag), Kind::Found | Kind::Absent) = (self.script.lag, self.seen.kind) else {
            return Ok(());
        };
        let History { changes, guards, .. } = self.history;
        let changes = changes.iter().filter(|it| it.ids.contains(&self.ask.id)).map(|it| it.made);
        let guards = guards.iter().filter(|it| it.id == self.ask.id);
        let all = changes.chain(guards.flat_map(|it| [Some(it.end()), it.closed]).flatten());
        let last = all.filter(|&it| it < load.began).map(|it| it.at).fold(changed, Duration::max);
        let is_safe = load.began.at >= changed + lag || self.began.at < last + lag;
        ensure!(is_safe, "the replica lag: its load began within that of {changed:?}");
        Ok(())
    }

    /// Nothing loaded before or under a guard goes to a later caller.
    fn respects_guards(&self, load: &Load) -> Verdict {
        let guards = self.history.guards.iter();
        for guard in guards.filter(|it| it.id == self.ask.id && it.opened < self.began) {
            let end = guard.end();
            ensure!(load.began > end, "the write guard: its load began before {guard:?} ended");
            self.outlasts_no_lag(load, end.at)?;
        }
        Ok(())
    }

    /// Promises 4 and 6, for an answer that can only have come from a store.
    fn fit_for_a_store(&self, load: &Load) -> Verdict {
        let life = match (self.seen.kind, self.seen.outcome) {
            (Kind::Absent, _) => ABSENT_TTL,
            (Kind::Found, Some(Outcome::Hit)) => TTL,
            (Kind::Found, _) => TTL + self.stale_window(),
            _ => return Err("promise 4: a failure was remembered".into()),
        };
        // With a stall in the stack, nobody can tell when the store was read.
        let stalls = self.script.count(|it| matches!(it, Middleware::Stall(_))) > 0;
        let age = if stalls { self.began } else { self.ended }.at.saturating_sub(load.began.at);
        ensure!(age <= life, "promise 6: its answer was {age:?} old");
        Ok(())
    }

    fn stale_window(&self) -> Duration {
        let has = |test: fn(Layer) -> bool| self.script.has_layer(test);
        if has(|it| matches!(it, Layer::Limit(_) | Layer::Preset { .. })) {
            STALE_WINDOW
        } else if has(|it| matches!(it, Layer::Ttl { soft_timeout: Some(_) })) {
            TTL
        } else {
            Duration::ZERO
        }
    }
}

/// Promise 5, for each limit with no retry beneath it, and no coalescing: a waiter who has its
/// token may load long afterwards.
fn bounded_origin(script: &Script, history: &History) -> Verdict {
    let parts = script.stack.iter().rev().take_while(|it| **it != Part::Between(Middleware::Retry));
    for (depth, part) in parts.enumerate() {
        let Part::Layer(layer) = part else { continue };
        if let Some(bound) = layer.bound() {
            keeps_to(bound, depth == 0, &history.loads)?;
        }
        if layer.coalesces() {
            break;
        }
    }
    Ok(())
}

fn keeps_to(bound: Bound, is_innermost: bool, loads: &[Load]) -> Verdict {
    for (last, load) in loads.iter().enumerate() {
        let so_far = &loads[..=last];
        for (first, earlier) in so_far.iter().enumerate() {
            let seconds = (load.began.at - earlier.began.at).as_secs_f64();
            let allowed = f64::from(bound.per_second) * (1.0 + seconds) + 1e-6;
            let calls = (last - first + 1) as f64;
            ensure!(calls <= allowed, "promise 5: loads {first} to {last} are over the rate");
        }
        // What is beneath the limit may carry a load on in the background.
        let open = so_far.iter().filter(|it| it.ended.is_none_or(|end| end > load.began));
        let is_capped = !is_innermost || open.count() <= bound.concurrency;
        ensure!(is_capped, "promise 5: load {last} is over the cap on concurrency");
    }
    Ok(())
}

/// Only a timeout beneath every layer may cut a write off.
fn writes_run_to_their_end(script: &Script, history: &History) -> Verdict {
    let mut beneath = script.stack.iter().rev().take_while(|it| matches!(it, Part::Between(_)));
    let may_time_out = beneath.any(|it| matches!(it, Part::Between(Middleware::Timeout(_))));
    let is_lost =
        |it: &Load| it.ask.manner == Manner::Write && it.ended.is_some() && it.was_cut_off;
    ensure!(may_time_out || !history.loads.iter().any(is_lost), "a write was cut off");
    Ok(())
}
