//! A followed table, and the user's mappings from its rows to changes.

use std::fmt;

use super::{
    Row, StartError,
    error::Unreadable,
    rows::{Declared, RustType, Source, Value},
};
use crate::{Batch, Protocol, Shield, shield::Change};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TableName {
    pub(super) database: String,
    pub(super) table: String,
}

impl TableName {
    pub(super) fn parse(name: &str, default: Option<&str>) -> Result<Self, StartError> {
        let (database, table) =
            name.split_once('.').or(default.zip(Some(name))).ok_or_else(|| {
                let problem = "needs a database: write `database.table`, or end the URL with one";
                StartError::Table { table: name.to_owned(), problem: problem.to_owned() }
            })?;
        Ok(Self { database: database.to_owned(), table: table.to_owned() })
    }

    pub(super) fn quoted(&self) -> String {
        [&self.database, &self.table].map(|name| format!("`{}`", name.replace('`', "``"))).join(".")
    }

    pub(super) fn problem(&self, problem: impl Into<String>) -> StartError {
        StartError::Table { table: self.to_string(), problem: problem.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

type Map = dyn Fn(&[Value]) -> Result<Vec<Change>, Unreadable> + Send + Sync;

/// One call of [`Binlog::table`](super::Binlog::table), with its types erased.
pub(super) struct Mapping {
    columns: Vec<String>,
    types: Vec<RustType>,
    map: Box<Map>,
}

impl Mapping {
    pub(super) fn new<P: Protocol, R: Row<N>, const N: usize>(
        shield: &Shield<P>,
        columns: [&str; N],
        map: impl for<'a> Fn(R, Batch<'a, P>) -> Batch<'a, P> + Send + Sync + 'static,
    ) -> Self {
        let (shield, columns) = (shield.clone(), columns.map(str::to_owned));
        Self {
            columns: columns.to_vec(),
            types: R::types().into(),
            map: Box::new(move |values| {
                let row = R::from_values(values).map_err(|place| {
                    let problem = format!("holds a value that `{}` can't", R::types()[place].name);
                    Unreadable::column(&columns[place], problem)
                })?;
                let changes = map(row, shield.batch()).into_changes();
                changes.map_err(|_| Unreadable("is mapped to a malformed target".to_owned()))
            }),
        }
    }
}

pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) allows_cascades: bool,
    mappings: Vec<Mapping>,
}

impl Table {
    pub(super) fn add(tables: &mut Vec<Self>, name: TableName, mapping: Mapping) {
        match tables.iter_mut().find(|table| table.name == name) {
            Some(table) => table.mappings.push(mapping),
            None => tables.push(Self { name, allows_cascades: false, mappings: vec![mapping] }),
        }
    }

    /// The columns of each mapping in turn. Values are always passed in this order.
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.mappings.iter().flat_map(|mapping| &mapping.columns).map(String::as_str)
    }

    fn split<'a, T>(&'a self, mut all: &'a [T]) -> impl Iterator<Item = (&'a Mapping, &'a [T])> {
        let mappings = self.mappings.iter();
        mappings.map_while(move |mapping| Some((mapping, all.split_off(..mapping.columns.len())?)))
    }

    pub(super) fn sources(&self, declared: &[Declared]) -> Result<Vec<Source>, Unreadable> {
        declared.iter().try_for_each(Declared::can_be_skipped)?;
        self.columns().map(|name| Source::find(name, declared)).collect()
    }

    /// All that keeps [`sources`](Self::sources) from working, or from suiting the user's types.
    pub(super) fn problems(&self, declared: &[Declared]) -> Vec<Unreadable> {
        let types = self.mappings.iter().flat_map(|mapping| &mapping.types);
        let mapped = self.columns().zip(types);
        let mapped = mapped.map(|(name, rust_type)| Source::find(name, declared)?.suits(rust_type));
        declared
            .iter()
            .map(Declared::can_be_skipped)
            .chain(mapped)
            .filter_map(Result::err)
            .collect()
    }

    /// Adds the changes for one row, from its values before and after.
    pub(super) fn map(
        &self,
        old: Option<&[Value]>,
        new: Option<&[Value]>,
        changes: &mut Vec<Change>,
    ) -> Result<(), Unreadable> {
        for (mapping, values) in new.into_iter().flat_map(|new| self.split(new)) {
            changes.extend((mapping.map)(values)?);
        }
        for (mapping, values) in
            old.filter(|_| old != new).into_iter().flat_map(|old| self.split(old))
        {
            let mapped = (mapping.map)(values)?.into_iter();
            changes.extend(mapped.filter(|change| !matches!(change, Change::Announce(_))));
        }
        Ok(())
    }
}
