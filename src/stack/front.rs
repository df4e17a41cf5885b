//! The hit path: what a stack can decide on the spot, with no lock and no shared counter.

use std::{borrow::Borrow, time::Duration};

use tokio::time::Instant;

use super::{
    Screening, Shortcut, Stack, Stage,
    relay::{self, Witness},
};
use crate::{
    Bypass, ErrorKind, Outcome, Served, Standing, Switch,
    protocol::{Caller, Intent, KeyOf, Note, Protocol, Returns},
    shield::{Hub, LayerId, Trust},
    store::{Entry, ReadGuard},
};

/// The shortcuts of a stack's stages, taken together.
pub(super) struct Front {
    /// Whether the first stage screens.
    screens: bool,
    /// The layer whose entries the first stage after any screening replays.
    replays: Option<LayerId>,
    passes: Passes,
}

/// Which requests go straight to the inner service.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passes {
    None,
    Bypasses,
    /// All but writes: this is a gate and nothing more.
    Screened,
}

impl Front {
    pub(super) fn new(shortcuts: &[Shortcut]) -> Self {
        let screens = shortcuts.first() == Some(&Shortcut::Screens);
        let rest = &shortcuts[usize::from(screens)..];
        let replays = match rest.first() {
            Some(&Shortcut::Replays(layer)) => Some(layer),
            _ => None,
        };
        let passes = match rest.len() {
            0 => Passes::Screened,
            // Single layers are stacked by hand, and need the relay to count a bypass only once.
            1 => Passes::None,
            _ if rest.contains(&Shortcut::None) => Passes::None,
            _ => Passes::Bypasses,
        };
        Self { screens, replays, passes }
    }
}

/// Why a request isn't a hit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    NoEntry,
    Bypass(Bypass),
    Malformed,
    /// A write, or a request of which a layer further out needs to hear the whole story.
    ForTheStages,
}

/// What becomes of a request that isn't a hit.
pub(super) enum Way {
    Refuse(ErrorKind),
    /// No stage has anything to do. It says why, unless other layers are left to do that.
    Pass(Option<Bypass>),
    Serve(Screening),
}

/// It holds no response: a large value that is passed up through calls is copied at each.
pub(super) struct Hit<'g, P: Protocol> {
    entry: &'g Entry<P>,
    age: Duration,
    served: Served,
}

impl<P: Protocol> Hit<'_, P> {
    #[inline]
    pub(super) fn count(&self, hub: &Hub) -> Witness {
        hub.counters.count(self.served.outcome);
        Witness { shield: hub.id, resource: Some(self.entry.resource), served: self.served }
    }

    #[inline(always)]
    pub(super) fn replay<Res, Err>(&self, head: P::Head<'_>) -> P::Response
    where
        P: Returns<Res, Err>,
    {
        let note = Note { served: self.served, unkept: None };
        P::replay(&self.entry.payload, Caller::Present(head), self.age, Some(note))
    }
}

impl<P: Protocol> Stack<P> {
    #[inline]
    fn gate(&self, intent: Intent) -> Option<&dyn Stage<P>> {
        let applies = self.front.screens && matches!(intent, Intent::Read | Intent::Peek);
        applies.then(|| self.stages.first().map(|gate| &**gate))?
    }

    fn screen(&self, head: P::Head<'_>, intent: Intent) -> Screening {
        match self.gate(intent) {
            Some(gate) if gate.is_malformed(head) => Screening::Malformed,
            Some(gate) => gate.screen(head),
            None => Screening::Pass,
        }
    }

    /// The key of a request that isn't a write.
    #[inline(always)]
    pub(super) fn key(
        &self,
        head: P::Head<'_>,
        intent: Intent,
    ) -> Result<impl Borrow<P::Probe>, Bypass> {
        let hub = self.shield.hub();
        if intent == Intent::Other {
            return Err(Bypass::Method);
        }
        if hub.switches.is_on(Switch::BypassCache) {
            return Err(Bypass::Switch);
        }
        self.shield.protocol().key(head, hub.settings.max_key)
    }

    /// The key to look for in the store, if the request could be a hit.
    #[inline(always)]
    pub(super) fn probe(
        &self,
        head: P::Head<'_>,
        intent: Intent,
    ) -> Result<impl Borrow<P::Probe>, Miss> {
        if intent == Intent::Write || relay::is_listening(self.shield.hub().id) {
            return Err(Miss::ForTheStages);
        }
        if self.gate(intent).is_some_and(|gate| gate.is_malformed(head)) {
            return Err(Miss::Malformed);
        }
        self.front.replays.ok_or(Miss::NoEntry)?;
        self.key(head, intent).map_err(Miss::Bypass)
    }

    /// The filter comes after the store, which is quicker. An id that it has needs no judging.
    #[inline(always)]
    pub(super) fn way(&self, head: P::Head<'_>, intent: Intent, miss: Miss) -> Way {
        let bypass = match miss {
            Miss::ForTheStages => return Way::Serve(self.screen(head, intent)),
            Miss::Malformed => return Way::Refuse(ErrorKind::Malformed),
            Miss::Bypass(why) => Some(why),
            Miss::NoEntry => None,
        };
        let screening = self.gate(intent).map_or(Screening::Pass, |gate| gate.screen(head));
        match (screening, self.front.passes, bypass) {
            (Screening::Absent, ..) => Way::Refuse(ErrorKind::Absent),
            (Screening::Pass, Passes::Screened, _) => Way::Pass(None),
            (Screening::Pass, Passes::Bypasses, Some(_)) => Way::Pass(bypass),
            _ => Way::Serve(screening),
        }
    }

    #[inline(always)]
    pub(super) fn hit<'g>(
        &self,
        key: impl Borrow<P::Probe>,
        head: P::Head<'_>,
        guard: &'g ReadGuard<'_>,
    ) -> Option<Hit<'g, P>> {
        let store = &self.shield.core().store;
        let probe = key.borrow();
        let entry = store.get(self.front.replays?, store.hash(probe), |it| it.is(probe), guard)?;
        // Its buffer is wanted again if the answer has a `Vary`.
        drop(key);
        let hub = self.shield.hub();
        // Before the flags: a node applies what it missed, and only then counts as a member again.
        let (age, standing) = match hub.fleet.get().is_none().then(|| entry.prime.elapsed()) {
            Some(Some(age)) => (age, Standing::Confirmed),
            _ => by_the_exact_time(entry, &hub.trust)?,
        };
        let served = Served { outcome: Outcome::of_hit(entry.class), standing };
        (entry.is_current(&hub.ledger) && P::fits(&entry.payload, Caller::Present(head)))
            .then_some(Hit { entry, age, served })
    }
}

/// An entry's age and standing, if it needs neither a refresh nor a confirmation.
#[inline(never)]
fn by_the_exact_time<P: Protocol>(entry: &Entry<P>, trust: &Trust) -> Option<(Duration, Standing)> {
    let now = Instant::now();
    let standing = trust.standing(entry.stamp.seq(), now);
    // Out of touch with its fleet, a node has no way to confirm, and keeps its speed.
    let will_do = standing == Standing::Confirmed || !trust.is_strict() && trust.has_lapsed(|| now);
    (now < entry.refresh_at.into() && will_do).then(|| (now - entry.stamp.began().at, standing))
}
