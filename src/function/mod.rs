//! Plain async functions behind a shield.

mod lookup;
mod origin;

pub use self::lookup::ShieldedFn;
