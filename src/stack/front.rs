//! The hit path: what a stack can decide on the spot, with no lock and no allocation.

use tokio::time::Instant;

use super::{
    Screening, Shortcut, Stack, Stage,
    relay::{self, ShieldId, Witness},
};
use crate::{
    Bypass, Error, ErrorKind, Outcome, Served, Standing, Switch,
    protocol::{Age, Caller, Intent, Note, Output, Protocol, Returns},
    shield::LayerId,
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

pub(super) enum Glance<T> {
    Answered(T, Witness),
    /// No stage has anything to do. It says why, unless other layers are left to do that.
    Pass(Option<Bypass>),
    Serve(Screening),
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

    /// Lends `use_key` the key of a request that isn't a write.
    #[inline]
    pub(super) fn with_key<R>(
        &self,
        head: P::Head<'_>,
        intent: Intent,
        use_key: impl FnOnce(Result<&P::Probe, Bypass>) -> R,
    ) -> R {
        let hub = self.shield.hub();
        if intent == Intent::Other {
            return use_key(Err(Bypass::Method));
        }
        if hub.switches.is_on(Switch::BypassCache) {
            return use_key(Err(Bypass::Switch));
        }
        self.shield.protocol().with_key(head, hub.settings.max_key, use_key)
    }

    #[inline]
    pub(super) fn glance<Res, Err>(
        &self,
        head: P::Head<'_>,
    ) -> (Intent, Glance<Output<P, Res, Err>>)
    where
        P: Returns<Res, Err>,
    {
        let intent = self.shield.protocol().intent(head);
        // A layer further out needs to hear the whole story, which only the stages can tell.
        if intent == Intent::Write || relay::is_listening(ShieldId::of(self.shield.hub())) {
            return (intent, Glance::Serve(self.screen(head, intent)));
        }
        (intent, self.decide(head, intent))
    }

    #[inline]
    fn decide<Res, Err>(&self, head: P::Head<'_>, intent: Intent) -> Glance<Output<P, Res, Err>>
    where
        P: Returns<Res, Err>,
    {
        let gate = self.gate(intent);
        if gate.is_some_and(|gate| gate.is_malformed(head)) {
            return self.refuse(ErrorKind::Malformed);
        }
        // The store comes before the filter: it is quicker, and an id that it has needs no judging.
        let mut bypass = None;
        if let Some(layer) = self.front.replays {
            match self.with_key(head, intent, |key| Ok(self.hit(layer, head, key?))) {
                Ok(Some((response, witness))) => return Glance::Answered(Ok(response), witness),
                Ok(None) => {}
                Err(why) => bypass = Some(why),
            }
        }
        match (gate.map_or(Screening::Pass, |gate| gate.screen(head)), self.front.passes, bypass) {
            (Screening::Absent, ..) => self.refuse(ErrorKind::Absent),
            (Screening::Pass, Passes::Screened, _) => Glance::Pass(None),
            (Screening::Pass, Passes::Bypasses, Some(_)) => Glance::Pass(bypass),
            (screening, ..) => Glance::Serve(screening),
        }
    }

    fn refuse<Res, Err>(&self, kind: ErrorKind) -> Glance<Output<P, Res, Err>>
    where
        P: Returns<Res, Err>,
    {
        let refusal =
            self.shield.protocol().refuse(Error::new(kind), Some(Note::of(Outcome::Gated)));
        Glance::Answered(refusal, Witness::counted(self.shield.hub(), Outcome::Gated))
    }

    #[inline]
    fn hit<Res, Err>(
        &self,
        layer: LayerId,
        head: P::Head<'_>,
        key: &P::Probe,
    ) -> Option<(P::Response, Witness)>
    where
        P: Returns<Res, Err>,
    {
        let (store, hub) = (&self.shield.core().store, self.shield.hub());
        store.read(layer, key, store.hash(key), |found| {
            let (entry, now) = (found.entry, Instant::now());
            if now >= entry.refresh_at
                || !entry.is_current(&hub.ledger)
                || !P::fits(&entry.payload, Caller::Present(head))
            {
                return None;
            }
            let standing = match hub.fleet.get() {
                Some(_) => hub.trust.standing(entry.stamp.seq(), now),
                None => Standing::Confirmed,
            };
            // Out of touch with its fleet, a node has no way to confirm, and keeps its speed.
            if standing == Standing::Unconfirmed
                && (hub.trust.is_strict() || !hub.trust.has_lapsed(|| now))
            {
                return None;
            }
            let served = Served { outcome: Outcome::of_hit(entry.class), standing };
            found.note_hit();
            hub.counters.count(served.outcome);

            let (age, note) =
                (Age { born: entry.stamp.began.at, now }, Note { served, unkept: None });
            let response = P::replay(&entry.payload, Caller::Present(head), age, Some(note));
            Some((
                response,
                Witness { shield: ShieldId::of(hub), resource: Some(entry.resource), served },
            ))
        })
    }
}
