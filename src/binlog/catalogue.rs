//! The layouts of the followed tables, as one connection's events describe them.

use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use tokio::sync::Mutex;

use super::{
    check,
    error::{Fault, Unreadable},
    rows::Layout,
    server::{Link, NameCase},
    status::Report,
    table::Table,
};
use crate::shield::Change;

pub(super) struct Catalogue<'a> {
    tables: Vec<(&'a Table, Option<Described>)>,
    link: &'a Mutex<Link>,
    name_case: NameCase,
    report: &'a Report,
}

struct Described {
    map: TableMapEvent<'static>,
    layout: Result<Layout, Unreadable>,
    /// An id stands for its table only within one transaction.
    in_force: bool,
}

impl<'a> Catalogue<'a> {
    pub(super) fn new(
        tables: &'a [Table],
        link: &'a Mutex<Link>,
        name_case: NameCase,
        report: &'a Report,
    ) -> Self {
        Self { tables: tables.iter().map(|table| (table, None)).collect(), link, name_case, report }
    }

    /// A table gets a new id whenever the server opens it anew, as it does after any change.
    pub(super) async fn describe(&mut self, map: TableMapEvent<'_>) -> Result<(), Fault> {
        for (table, described) in &mut self.tables {
            if !self.name_case.same(&map.table_name(), &table.name.table)
                || !self.name_case.same(&map.database_name(), &table.name.database)
            {
                continue;
            }
            if let Some(described) = described.as_mut().filter(|known| known.map == map) {
                described.in_force = true;
                continue;
            }
            let mut link = self.link.lock().await;
            let declared = link.columns(&table.name).await?;
            if let Err(error) = check::definition(table, &mut link).await {
                self.report.error(error);
            }
            let layout = table.sources(&declared).and_then(|sources| Layout::new(&map, sources));
            *described = Some(Described { map: map.clone().into_owned(), layout, in_force: true });
        }
        Ok(())
    }

    pub(super) fn end_transaction(&mut self) {
        let described = self.tables.iter_mut().filter_map(|(_, described)| described.as_mut());
        described.for_each(|known| known.in_force = false);
    }

    pub(super) fn forget(&mut self) {
        self.tables.iter_mut().for_each(|(_, described)| *described = None);
    }

    /// Adds the event's changes, if its table is followed, and counts its rows.
    pub(super) fn map_rows(
        &self,
        event: &RowsEventData<'_>,
        changes: &mut Vec<Change>,
    ) -> Result<u64, String> {
        let mapped = self.tables.iter().filter_map(|(table, described)| {
            let known = described.as_ref().filter(|known| known.in_force)?;
            (known.map.table_id() == event.table_id()).then(|| {
                let rows = known.map_rows(table, event, changes);
                rows.map_err(|Unreadable(problem)| format!("{} {problem}", table.name))
            })
        });
        mapped.sum()
    }
}

impl Described {
    fn map_rows(
        &self,
        table: &Table,
        event: &RowsEventData<'_>,
        changes: &mut Vec<Change>,
    ) -> Result<u64, Unreadable> {
        if matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) {
            return Err(Unreadable("was logged in part, by `binlog_row_value_options`".to_owned()));
        }
        let layout = self.layout.as_ref().map_err(Unreadable::clone)?;
        layout.each_row(event, |old, new| table.map(old, new, changes))
    }
}
