//! The cores that the timed threads run on. A virtual machine's can differ in speed by half.

/// One of the first two cores that the calling thread may use.
#[derive(Clone, Copy, Debug)]
pub enum Core {
    First,
    Second,
}

impl Core {
    /// Rounds take the two in turn, so that times on one thread compare with times on two.
    pub(super) fn for_round(round: usize) -> Self {
        if round.is_multiple_of(2) { Self::First } else { Self::Second }
    }

    /// This also holds the threads and programs that it starts, so a race that it runs keeps to one
    /// core. It does nothing without such a core, or on a system that can't pin threads.
    pub fn hold_this_thread(self) {
        if let Some(&core) = core_affinity::get_core_ids().unwrap_or_default().get(self as usize) {
            core_affinity::set_for_current(core);
        }
    }
}
