//! Switches for an incident, which take effect with no restart.

use std::sync::atomic::{AtomicU8, Ordering};

use super::Shield;
use crate::protocol::Protocol;

/// A way to run this node differently during an incident. All are off to begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Switch {
    /// Every read goes to the origin. The gate, the limit and invalidation stay on.
    BypassCache = 1,
    /// A key with a copy inside its stale window is not reloaded.
    PreferStale = 2,
    /// Gates let every id through. Their validators stay on.
    OpenGate = 4,
}

#[derive(Default)]
pub(crate) struct Switches(AtomicU8);

impl Switches {
    #[inline]
    pub(crate) fn is_on(&self, switch: Switch) -> bool {
        self.0.load(Ordering::Relaxed) & switch as u8 != 0
    }
}

impl<P: Protocol> Shield<P> {
    /// Turns a switch on, on this node.
    pub fn switch_on(&self, switch: Switch) {
        self.hub().switches.0.fetch_or(switch as u8, Ordering::Relaxed);
        tracing::warn!(?switch, "switched on");
    }

    /// Turns a switch off again.
    pub fn switch_off(&self, switch: Switch) {
        self.hub().switches.0.fetch_and(!(switch as u8), Ordering::Relaxed);
        tracing::info!(?switch, "switched off");
    }

    /// Whether a switch is on.
    pub fn is_on(&self, switch: Switch) -> bool {
        self.hub().switches.is_on(switch)
    }
}
