//! Plain async functions behind a shield.

mod lookup;
mod origin;

pub(crate) mod exports {
    pub use super::lookup::ShieldedFn;
}
