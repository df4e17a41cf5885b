//! Says which server and which tables to follow.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Follower, Row, StartError, check,
    follower::Plan,
    intake::WhenFull,
    seat,
    server::Server,
    table::{Mapping, Table, TableName},
};
use crate::{Batch, Protocol, Shield, setting::above_zero};

const DEFAULT_SETTLE_TIME: Duration = Duration::from_millis(500);

/// Sets up a [`Follower`]. The [module](super) has an example.
#[must_use = "nothing is followed until it is started"]
pub struct Binlog<P: Protocol> {
    shield: Shield<P>,
    server: Result<Server, StartError>,
    mappings: Vec<(String, Mapping)>,
    cascades_allowed: Vec<String>,
    settle_time: Option<Duration>,
    when_full: WhenFull,
}

impl<P: Protocol> Binlog<P> {
    /// `url` is `mysql://user:password@host:port/database`, with the options of `mysql_async`.
    pub fn new(shield: &Shield<P>, url: &str) -> Self {
        Self {
            shield: shield.clone(),
            server: Server::at(url),
            mappings: Vec::new(),
            cascades_allowed: Vec::new(),
            settle_time: None,
            when_full: shield.hub().fleet.get().map_or(WhenFull::Wait, |_| WhenFull::Shed),
        }
    }

    /// Follows `table`, or `database.table`. `map` gets the named columns of a changed row, and
    /// adds to the batch what depends on that row.
    ///
    /// It is called for the row as it was and as it is now, so a changed key covers both
    /// resources. What it announces for a row as it was is ignored.
    pub fn table<R: Row<N>, const N: usize>(
        mut self,
        table: &str,
        columns: [&str; N],
        map: impl for<'a> Fn(R, Batch<'a, P>) -> Batch<'a, P> + Send + Sync + 'static,
    ) -> Self {
        self.mappings.push((table.to_owned(), Mapping::new(&self.shield, columns, map)));
        self
    }

    /// Follows `table` although a foreign key cascades into it. The binlog may not show the rows
    /// that a cascade changes, so cover them from the parent's mapping, with a tag.
    pub fn allow_cascades(mut self, table: &str) -> Self {
        self.cascades_allowed.push(table.to_owned());
        self
    }

    /// The longest that a commit takes to become visible once it is in the binlog. Its changes
    /// are applied once more after this time. The default is 500 ms.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn settle_time(mut self, time: Duration) -> Self {
        self.settle_time = Some(above_zero("settle_time", time));
        self
    }

    /// Falls behind a bulk write instead of clearing. By default, a fleet's follower replaces a
    /// transaction of over 32,768 changes, or a backlog of 262,144, with one clear.
    pub fn without_shedding(mut self) -> Self {
        self.when_full = WhenFull::Wait;
        self
    }

    /// Checks the server's settings, the grants and the tables, and follows in a background task.
    ///
    /// With no saved position, the follower first clears the shield and orders the gates to
    /// reload, so feed them with [`KnownIds::rebuild_every`](crate::KnownIds::rebuild_every).
    /// This returns once that is applied, unless another node follows or a fault delays it. The
    /// clear is repeated until the [`settle_time`](Self::settle_time) is over, like any change.
    ///
    /// # Errors
    ///
    /// If the server can't be reached, or a check fails. Later faults are retried, and show in
    /// [`Follower::status`].
    pub async fn start(self) -> Result<Follower, StartError> {
        let server = self.server?;
        if self.mappings.is_empty() {
            return Err(StartError::NoTables);
        }
        let name = |table: &str| TableName::parse(table, server.database());
        let mut tables = Vec::new();
        for (table, mapping) in self.mappings {
            Table::add(&mut tables, name(&table)?, mapping);
        }
        for table in &self.cascades_allowed {
            let name = name(table)?;
            let followed = tables.iter_mut().find(|table| table.name == name);
            followed
                .ok_or_else(|| name.problem("allows cascades, but is not followed"))?
                .allows_cascades = true;
        }
        check::all(&server, &tables, self.settle_time).await?;

        let hub = Arc::clone(self.shield.hub());
        let settle_time = self.settle_time.unwrap_or(DEFAULT_SETTLE_TIME);
        let plan = Plan { hub, server, tables, settle_time, when_full: self.when_full };
        #[cfg(feature = "redis")]
        if let Some(shared) = seat::Shared::of(&self.shield, &plan) {
            return Ok(Follower::start(shared, plan).await);
        }
        Ok(Follower::start(seat::Alone, plan).await)
    }
}

impl<P: Protocol> fmt::Debug for Binlog<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables: Vec<_> = self.mappings.iter().map(|(table, _)| table).collect();
        f.debug_struct("Binlog").field("tables", &tables).finish_non_exhaustive()
    }
}
