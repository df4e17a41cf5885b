//! The log, by which a change reaches every node.
//!
//! A writer's [`outbox`] appends an [`entry`], and waits until each member has applied it or
//! lapsed. A member's [`follower`] applies entries, and renews its lease only when it has them all.

mod confirmation;
mod entry;
mod follower;
mod marks;
mod outbox;

pub(super) use self::{
    entry::Position,
    follower::{Follower, Signal},
    marks::{Currency, Marks},
    outbox::Outbox,
};
