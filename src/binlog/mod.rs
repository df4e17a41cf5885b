//! Invalidates from a MySQL or MariaDB binlog, so that writes which bypass the service show too.
//!
//! ```no_run
//! use tower_shield::{Shield, binlog::Binlog};
//!
//! # async fn run() -> Result<(), tower_shield::binlog::StartError> {
//! let shield = Shield::http();
//! let follower = Binlog::new(&shield, "mysql://follower:secret@127.0.0.1/app")
//!     .table("users", ["id", "team_id"], |(id, team): (u64, u32), batch| {
//!         batch
//!             .announce(id)
//!             .invalidate(format!("/users/{id}"))
//!             .invalidate_tag(&format!("team:{team}"))
//!     })
//!     .start()
//!     .await?;
//!
//! println!("{:?}", follower.status().lag);
//! # Ok(()) }
//! ```
//!
//! The follower never fills the cache. Whenever it can't tell which rows changed, and when it
//! starts without a saved position, it clears the shield and orders the gates to reload. So feed
//! a gate with [`KnownIds::rebuild_every`](crate::KnownIds::rebuild_every), or it stays open.

mod builder;
mod catalogue;
mod check;
mod error;
mod follower;
mod intake;
mod passes;
mod position;
mod reader;
mod rows;
mod seat;
mod server;
mod session;
mod statement;
mod status;
mod table;
mod xa;

pub use self::{
    builder::Binlog,
    error::StartError,
    follower::Follower,
    position::Position,
    rows::{Column, Row},
    status::{Role, Status},
};
