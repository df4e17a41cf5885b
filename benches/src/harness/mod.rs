mod calls;
mod contender;
mod cores;
mod goal;
mod groups;
mod race;
mod table;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

pub use self::{
    calls::Calls,
    contender::{Contender, Lane, Threads},
    cores::Core,
    goal::Goal,
    groups::{Group, run_groups},
    race::{Nanos, Race, Timings, setting},
    table::Table,
};

/// Runs set-up code on a runtime that lasts as long as the process, as do the tasks it spawns.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
    RUNTIME.block_on(work)
}
