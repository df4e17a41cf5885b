//! Plays a script under the paused clock, and then checks that the stack has come through it.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::{
    runtime,
    task::{JoinHandle, yield_now},
    time::{advance, sleep, timeout},
};
use tower::ServiceExt;
use tower_shield::{KnownIds, Shield, WriteGuard};

use crate::{
    dialect::{Boxed, Dialect},
    history::{Caller, ChangeKind, Guard, Kind, Seen},
    origin::Origin,
    promises::{self, Verdict, ensure},
    script::*,
    stack,
};

/// Time for every TTL, lease, breaker and chain of stuck deadlines to run out.
const A_LONG_TIME: Duration = Duration::from_secs(100);
/// More turns than any chain of wake-ups takes.
const SETTLING: usize = 64;

pub fn run<D: Dialect>(script: &Script) -> Result<(), String> {
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let mut run = Run::<D>::new(script);
        let verdict = run.play().await;
        let history = run.origin.history();
        let verdict = promises::check(script, &history).and(verdict);
        verdict.map_err(|broken| format!("history:\n{history}\n{broken}"))
    })
}

struct Run<'a, D: Dialect> {
    script: &'a Script,
    shield: Shield<D::P>,
    known: KnownIds<Id>,
    origin: Origin,
    service: Boxed<D>,
    waiting: Vec<(usize, JoinHandle<()>)>,
    guards: Vec<(usize, WriteGuard)>,
}

impl<'a, D: Dialect> Run<'a, D> {
    fn new(script: &'a Script) -> Self {
        let builder = Shield::builder(D::protocol())
            .seed(script.seed)
            .stuck_after(STUCK_AFTER)
            .guard_lease(GUARD_LEASE);
        let shield = script.lag.into_iter().fold(builder, |it, lag| it.replica_lag(lag)).build();
        let (known, origin) = (KnownIds::new(16).seed(script.seed), Origin::new());
        known.load(0..FIRST_MISSING);
        let service = stack::build::<D>(&script.stack, &shield, &known, &origin);
        Self { script, shield, known, origin, service, waiting: Vec::new(), guards: Vec::new() }
    }

    async fn play(&mut self) -> Verdict {
        for &step in &self.script.steps {
            self.take(step).await;
        }
        self.nobody_is_stranded().await?;
        self.nothing_is_left_open().await?;
        // Early as well, which keeps the rest out of a failure's report.
        promises::check(self.script, &self.origin.history())?;
        self.the_key_is_served_and_kept_again().await?;
        self.a_stampede_makes_one_load().await
    }

    async fn take(&mut self, step: Step) {
        let (shield, origin) = (self.shield.clone(), self.origin.clone());
        let tagged = |tag| (0..=FIRST_MISSING).filter(move |&id| tag_of(id) == tag);
        let (kind, ids, result): (_, Vec<Id>, _) = match step {
            Step::Create(id) => {
                origin.history().existing.insert(id);
                (ChangeKind::Announce, vec![id], shield.announce(D::target(id), id).await)
            }
            Step::Delete(id) | Step::Invalidate(id) => {
                if matches!(step, Step::Delete(_)) {
                    origin.history().existing.remove(&id);
                }
                (ChangeKind::Invalidate, vec![id], shield.invalidate(D::target(id)).await)
            }
            Step::InvalidateTag(tag) => {
                (ChangeKind::InvalidateTag, tagged(tag).collect(), shield.invalidate_tag(tag).await)
            }
            Step::Expire(id) => (ChangeKind::Expire, vec![id], shield.expire(D::target(id)).await),
            Step::ExpireTag(tag) => {
                (ChangeKind::Expire, tagged(tag).collect(), shield.expire_tag(tag).await)
            }
            Step::Clear => {
                (ChangeKind::Invalidate, (0..=FIRST_MISSING).collect(), shield.clear().await)
            }
            _ => return self.act(step).await,
        };
        result.unwrap();
        origin.history().change(kind, ids);
    }

    /// The steps that aren't changes.
    async fn act(&mut self, step: Step) {
        match step {
            Step::Call(ask, plan) => self.call(D::sayable(ask), plan),
            Step::Cancel(which) => {
                self.waiting.retain(|(_, task)| !task.is_finished());
                take(&mut self.waiting, which).inspect(|(_, task)| task.abort());
            }
            Step::Release(which) => self.origin.release(which),
            Step::OpenGuard(id) => {
                let guard = self.shield.guard(D::target(id)).await.unwrap();
                let mut history = self.origin.history();
                self.guards.push((history.guards.len(), guard));
                let opened = history.now();
                history.guards.push(Guard { id, opened, closed: None });
            }
            Step::CloseGuard(which) | Step::DropGuard(which) => {
                let Some((number, guard)) = take(&mut self.guards, which) else { return };
                match step {
                    Step::CloseGuard(_) => guard.close().await.unwrap(),
                    _ => drop(guard),
                }
                let mut history = self.origin.history();
                history.guards[number].closed = Some(history.now());
            }
            // From a scan that missed every new id: the gate must hold on to those itself.
            Step::RebuildGate => self.known.load(0..FIRST_MISSING),
            Step::Yield(turns) => pass(turns).await,
            Step::Sleep(span) => sleep(span).await,
            Step::Jump(span) => {
                pass(SETTLING).await;
                advance(span).await;
            }
            _ => unreachable!("{step:?} is a change"),
        }
    }

    fn call(&mut self, ask: Ask, plan: Plan) {
        let (shield, origin, service) =
            (self.shield.clone(), self.origin.clone(), self.service.clone());
        let number = origin.history().callers.len();
        origin.history().callers.push(Caller { ask, plan, began: None, ended: None });
        let request = async move {
            let response = service.oneshot(D::request(number, ask));
            if ask.manner != Manner::Observed {
                return D::read_result(&response.await);
            }
            let (result, served) = shield.observe(response).await;
            Seen { outcome: served.map(|it| it.outcome), ..D::read_result(&result) }
        };
        let task = tokio::spawn(async move {
            let began = origin.history().now();
            origin.history().callers[number].began = Some(began);
            let seen = AssertUnwindSafe(request).catch_unwind().await;
            let seen = seen.unwrap_or(Seen::of(Kind::Panic));
            let mut history = origin.history();
            let ended = history.now();
            let write = seen.load.map(ChangeKind::Write);
            if let Some(change) = history.changes.iter_mut().find(|it| Some(it.kind) == write) {
                change.acknowledged = Some(ended);
            }
            history.callers[number].ended = Some((ended, seen));
        });
        self.waiting.push((number, task));
    }

    /// Promise 7. Held loads stay held, so only their own callers may still be waiting.
    async fn nobody_is_stranded(&mut self) -> Verdict {
        sleep(A_LONG_TIME).await;
        let history = self.origin.history();
        for (caller, task) in &self.waiting {
            let is_loading =
                history.loads.iter().any(|it| it.caller == *caller && it.ended.is_none());
            ensure!(task.is_finished() || is_loading, "promise 7: caller {caller} is stranded");
        }
        Ok(())
    }

    async fn nothing_is_left_open(&mut self) -> Verdict {
        self.origin.release_all();
        sleep(A_LONG_TIME).await;
        ensure!(self.waiting.iter().all(|(_, it)| it.is_finished()), "promise 7: a caller hangs");
        let is_idle = timeout(A_LONG_TIME, self.shield.idle()).await.is_ok();
        ensure!(is_idle, "promise 6: work is left in the background");
        let open = self.shield.stats().loads_open;
        ensure!(open == 0, "promise 6: {open} tickets are left");
        Ok(())
    }

    /// A cache that kept nothing would keep every other promise.
    async fn the_key_is_served_and_kept_again(&mut self) -> Verdict {
        self.origin.history().existing.insert(0);
        let mut loads = Vec::new();
        for _ in 0..2 {
            self.call(Ask::plain(0), Plan::HEALTHY);
            sleep(TTL * 3 / 10).await;
            let history = self.origin.history();
            let seen = history.callers.last().and_then(|it| Some(&it.ended.as_ref()?.1));
            loads.push(seen.filter(|it| it.kind == Kind::Found).and_then(|it| it.load));
        }
        let keeps =
            self.script.has_layer(|it| matches!(it, Layer::Ttl { .. } | Layer::Preset { .. }));
        ensure!(loads[0].is_some(), "a healthy origin's answer didn't reach its caller");
        ensure!(!keeps || loads[0] == loads[1], "a healthy origin's answer wasn't kept");
        Ok(())
    }

    /// Promise 1.
    async fn a_stampede_makes_one_load(&mut self) -> Verdict {
        if !self.script.has_layer(Layer::coalesces) {
            return Ok(());
        }
        let retries = self.script.count(|it| it == Middleware::Retry) > 0;
        let endings = [Ending::Answer, Ending::Failure, Ending::Error];
        for &ending in &endings[..if retries { 1 } else { 3 }] {
            sleep(A_LONG_TIME).await;
            self.waiting.clear();
            let before = self.origin.history().loads.len();
            for _ in 0..4 {
                self.call(Ask::plain(0), Plan { pace: Pace::Takes(TTL / 50), ending });
            }
            sleep(TTL / 100).await;
            if self.script.seed.is_multiple_of(2) {
                self.act(Step::Cancel(0)).await;
            }
            sleep(TTL).await;
            let loads = self.origin.history().loads.len() - before;
            ensure!(loads == 1, "promise 1: a stampede ending in {ending:?} made {loads} loads");
        }
        Ok(())
    }
}

fn take<T>(all: &mut Vec<T>, which: usize) -> Option<T> {
    Some(all.remove(which.checked_rem(all.len())?))
}

async fn pass(turns: usize) {
    for _ in 0..turns {
        yield_now().await;
    }
}
