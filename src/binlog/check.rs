//! The check at start-up: whatever would hide a change is refused by name.

use std::time::Duration;

use super::{
    Position, StartError,
    rows::{Declared, Source},
    server::{Link, LogStatus, Server, Variables},
    table::Table,
};

const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];
/// Where a file's first event begins.
const FIRST_OFFSET: u64 = 4;
const FORMAT: [(&str, &str); 4] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("log_bin_compress", "OFF"),
    ("binlog_row_value_options", "empty"),
];

/// Goes on after a failed check, so that one round of repairs is enough.
pub(super) async fn all(
    server: &Server,
    tables: &[Table],
    settle_time: Option<Duration>,
) -> Result<(), StartError> {
    let mut link = server.connect().await?;
    let variables = link.variables().await?;
    let mut errors: Vec<_> =
        FORMAT.iter().filter_map(|&need| require(&variables, need).err()).collect();
    if settle_time.is_none() {
        errors.extend(commits_show_promptly(&variables).err());
    }
    errors.extend(logs_what_it_replicates(&variables).err());
    for table in tables {
        match definition(table, &mut link).await {
            Ok(()) => {}
            Err(lost @ StartError::Server { .. }) => return Err(lost),
            Err(error) => errors.push(error),
        }
        // There are none of a table that is missing or hidden.
        let declared = link.columns(&table.name).await?;
        if !declared.is_empty() {
            errors.extend(columns(table, &declared, &variables));
        }
    }
    if variables.get("log_bin") != "OFF" {
        errors.extend(log(server, link, tables, &variables).await);
    }
    StartError::of_all(errors)
}

async fn log(
    server: &Server,
    mut link: Link,
    tables: &[Table],
    variables: &Variables,
) -> Vec<StartError> {
    let mut errors = Vec::new();
    let from = match link.log_status().await {
        Ok(log) => {
            errors
                .extend(tables.iter().filter_map(|table| is_logged(table, &log, variables).err()));
            errors.dedup();
            log.end
        }
        Err(fault) => {
            errors.push(fault.or_missing("REPLICATION CLIENT ON *.*"));
            // The start of the oldest file will do to try the other grant.
            Position { file: String::new(), offset: FIRST_OFFSET }
        }
    };
    if let Err(fault) = async { server.events(link, &from).await?.next().await }.await {
        errors.push(fault.or_missing("REPLICATION SLAVE ON *.*"));
    }
    errors
}

fn refuse(name: &'static str, found: &str, needed: &str) -> Result<(), StartError> {
    Err(StartError::Setting { name, found: found.to_owned(), needed: needed.to_owned() })
}

fn require(variables: &Variables, (name, needed): (&'static str, &str)) -> Result<(), StartError> {
    match variables.get(name) {
        found if found.is_empty() || found == needed => Ok(()),
        found => refuse(name, found, needed),
    }
}

/// Semi-synchronous replication can hide a logged commit for longer than the default settle time.
fn commits_show_promptly(variables: &Variables) -> Result<(), StartError> {
    for (enabled, wait_point) in [
        ("rpl_semi_sync_master_enabled", "rpl_semi_sync_master_wait_point"),
        ("rpl_semi_sync_source_enabled", "rpl_semi_sync_source_wait_point"),
    ] {
        if variables.get(enabled) == "ON" && variables.get(wait_point) == "AFTER_SYNC" {
            let needed = "AFTER_COMMIT, unless a `settle_time` above the semi-sync timeout is set";
            return refuse(wait_point, "AFTER_SYNC", needed);
        }
    }
    Ok(())
}

/// Refuses a log that leaves writes out without a trace. A switchover can make it so at any time.
pub(super) fn is_complete(
    tables: &[Table],
    log: &LogStatus,
    variables: &Variables,
) -> Result<(), StartError> {
    logs_what_it_replicates(variables)?;
    tables.iter().try_for_each(|table| is_logged(table, log, variables))
}

fn logs_what_it_replicates(variables: &Variables) -> Result<(), StartError> {
    // Asking whether it is a replica would take one more grant.
    if variables.get("read_only") != "OFF" {
        require(variables, ("log_replica_updates", "ON"))?;
        require(variables, ("log_slave_updates", "ON"))?;
    }
    Ok(())
}

fn is_logged(table: &Table, log: &LogStatus, variables: &Variables) -> Result<(), StartError> {
    let database = &table.name.database;
    let names = |list: &str| list.split(',').any(|name| variables.name_case().same(name, database));
    if !log.only.is_empty() && !names(&log.only) {
        return refuse("binlog_do_db", &log.only, &format!("a list with {database:?}"));
    }
    if log.only.is_empty() && names(&log.ignored) {
        return refuse("binlog_ignore_db", &log.ignored, &format!("a list without {database:?}"));
    }
    Ok(())
}

/// Refuses a table whose rows can change without a row event of its own.
pub(super) async fn definition(table: &Table, link: &mut Link) -> Result<(), StartError> {
    let name = &table.name;
    let definition = link.definition(name).await.map_err(|fault| match fault.code() {
        Some(code) if NO_SUCH_TABLE.contains(&code) => name.problem("does not exist"),
        _ if fault.is_denial() => {
            let needed = format!("SELECT ON {}", name.quoted());
            StartError::UnseenTable { table: name.to_string(), needed }
        }
        _ => fault.into(),
    })?;
    if !definition.starts_with("CREATE TABLE") {
        return Err(name.problem("is a view: follow the tables under it"));
    }
    let cascades = |line: &&str| {
        let actions = ["CASCADE", "SET NULL", "SET DEFAULT"];
        line.starts_with("CONSTRAINT")
            && line.contains(" FOREIGN KEY ")
            && actions.iter().any(|action| line.contains(&format!("E {action}")))
    };
    match definition.lines().map(str::trim).find(cascades) {
        Some(key) if !table.allows_cascades => Err(name.problem(format!(
            "is changed by a cascade, which the binlog may not show: {}. \
             Cover its rows from the parent's mapping, and call `allow_cascades`",
            key.trim_end_matches(',')
        ))),
        _ => Ok(()),
    }
}

fn columns(table: &Table, declared: &[Declared], variables: &Variables) -> Vec<StartError> {
    let problems = table.problems(declared).into_iter();
    let mut errors: Vec<_> = problems.map(|unreadable| table.name.problem(unreadable.0)).collect();
    // The other images leave out columns, but never those of the primary key.
    let image = variables.get("binlog_row_image");
    let mut wanted = table.columns().filter_map(|name| Source::find(name, declared).ok());
    if !image.starts_with("FULL") && !wanted.all(|column| column.in_primary_key) {
        let needed = format!("FULL to map a column outside the primary key of {}", table.name);
        errors.extend(refuse("binlog_row_image", image, &needed).err());
    }
    errors
}
