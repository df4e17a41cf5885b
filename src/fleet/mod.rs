//! The fleet: nodes that share one cache, one load and one truth, on Redis.
//!
//! A [`node`] reaches Redis by a [`link`]. Changes travel by the [`log`], and answers are shared as
//! [`values`]. `docs/redis.md` gives the formats, and the reasons why each fault is survived.

mod handle;
mod link;
mod log;
mod mail;
mod names;
mod node;
#[cfg(feature = "binlog")]
mod seat;
mod settings;
mod values;

pub(crate) use self::link::Fault;
#[cfg(feature = "binlog")]
pub(crate) use self::seat::Seat;
pub use self::{
    handle::JoinError,
    settings::{OpenError, Redis},
    values::{Portable, RedisLayer},
};
