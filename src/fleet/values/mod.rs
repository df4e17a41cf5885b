//! Answers in Redis, and the lease that lets one node load for all.

mod layer;
mod lease;
mod portable;
mod record;
mod stage;
mod translate;

pub use self::{layer::RedisLayer, portable::Portable};
pub(super) use self::{lease::Leases, stage::Shared};
