//! The hit path: what a stack can decide on the spot, with no lock and no allocation.

use tokio::time::Instant;

use super::{
    Screening, Shortcut, Stack,
    relay::{ShieldId, Witness},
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
    /// No stage has anything to do. There is a note unless other layers are left to count it.
    Pass(Option<Note>),
    Serve,
}

impl<P: Protocol> Stack<P> {
    #[inline]
    pub(super) fn screen(&self, head: P::Head<'_>, intent: Intent) -> Screening {
        if self.front.screens
            && matches!(intent, Intent::Read | Intent::Peek)
            && let Some(gate) = self.stages.first()
        {
            return gate.screen(head);
        }
        Screening::Pass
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
        intent: Intent,
        screening: Screening,
    ) -> Glance<Output<P, Res, Err>>
    where
        P: Returns<Res, Err>,
    {
        let refusal = match screening {
            Screening::Absent => ErrorKind::Absent,
            Screening::Malformed => ErrorKind::Malformed,
            Screening::Audit(_) => return Glance::Serve,
            Screening::Pass if intent == Intent::Write => return Glance::Serve,
            Screening::Pass if self.front.passes == Passes::Screened => return Glance::Pass(None),
            Screening::Pass => return self.with_key(head, intent, |key| self.look_up(head, key)),
        };
        let (hub, note) = (self.shield.hub(), Note::of(Outcome::Gated));
        hub.counters.count(Outcome::Gated);
        let witness = Witness { shield: ShieldId::of(hub), resource: None, served: note.served };
        Glance::Answered(self.shield.protocol().refuse(Error::new(refusal), Some(note)), witness)
    }

    #[inline]
    fn look_up<Res, Err>(
        &self,
        head: P::Head<'_>,
        key: Result<&P::Probe, Bypass>,
    ) -> Glance<Output<P, Res, Err>>
    where
        P: Returns<Res, Err>,
    {
        let (core, hub) = (self.shield.core(), self.shield.hub());
        let (key, layer) = match (key, self.front.replays) {
            (Ok(key), Some(layer)) => (key, layer),
            (Err(why), _) if self.front.passes == Passes::Bypasses => {
                return Glance::Pass(Some(Note::of(Outcome::Bypassed(why))));
            }
            _ => return Glance::Serve,
        };
        let now = Instant::now();
        let hit = core.store.read(layer, key, core.store.hash(key), |found| {
            let answer = &*found.entry.kept.answer;
            if now >= found.entry.refresh_at
                || !answer.stamp.is_current()
                || !P::fits(&answer.payload, Caller::Present(head))
            {
                return None;
            }
            let standing = hub.trust.standing(answer.stamp.seq(), now);
            // Out of touch with its fleet, a node has no way to confirm, and keeps its speed.
            if standing == Standing::Unconfirmed
                && (hub.trust.is_strict() || !hub.trust.has_lapsed(|| now))
            {
                return None;
            }
            let served = Served { outcome: Outcome::of_hit(answer.class), standing };
            found.note_hit(hub.counters.count(served.outcome));

            let (age, note) = (Age { born: answer.born(), now }, Note { served, unkept: None });
            let response = P::replay(&answer.payload, Caller::Present(head), age, Some(note));
            let resource = Some(answer.stamp.resource.subject().short());
            Some(Glance::Answered(
                Ok(response),
                Witness { shield: ShieldId::of(hub), resource, served },
            ))
        });
        hit.unwrap_or(Glance::Serve)
    }
}
