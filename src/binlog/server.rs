//! Connections to the database, and all that the follower asks of it.

use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, Conn, Opts, OptsBuilder, Row, UrlError,
    binlog::events::Event,
    prelude::{FromValue, Queryable},
};
use tokio::time::timeout;

use super::{Position, StartError, error::Fault, rows::Declared, table::TableName};
use crate::random;

/// How often an idle server is asked to show that it is still there.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The longest wait for a connection, an answer or an event.
const PATIENCE: Duration = Duration::from_secs(10);
/// An event may be larger than the server's `max_allowed_packet`, up to this.
const LARGEST_EVENT: usize = 1 << 30;
const SYNTAX_ERROR: u16 = 1064;

pub(super) struct Server {
    options: Opts,
    /// A server drops a replica when another connects with its id. People choose small ones.
    replica_id: u32,
}

/// A connection for queries.
pub(super) struct Link(Conn);

/// A connection that the server sends its log down.
pub(super) struct Events(BinlogStream);

pub(super) struct LogStatus {
    pub(super) end: Position,
    /// `binlog_do_db` and `binlog_ignore_db`, separated by commas.
    pub(super) only: String,
    pub(super) ignored: String,
}

/// The server's global settings, as far as they concern the follower.
pub(super) struct Variables(HashMap<String, String>);

async fn ask<T>(question: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Fault> {
    Ok(timeout(PATIENCE, question).await.map_err(|_| Fault::Silent)??)
}

fn field<T: FromValue>(row: &Row, place: usize) -> Option<T> {
    row.get_opt(place)?.ok()
}

impl Server {
    pub(super) fn at(url: &str) -> Result<Self, StartError> {
        let options = Opts::from_url(url).map_err(|error| {
            let cause = match error {
                UrlError::Parse(error) => error.to_string(),
                // The others quote the URL, and a badly escaped password can land in any part.
                UrlError::UnsupportedScheme { .. } | UrlError::Invalid => {
                    "expected mysql://user:password@host:port/database".to_owned()
                }
                _ => "an option after `?` is unknown or has a bad value".to_owned(),
            };
            StartError::Url { cause }
        })?;
        let options = OptsBuilder::from_opts(options)
            // The socket's path comes from the server, and may belong to another one here.
            .prefer_socket(false)
            .max_allowed_packet(Some(LARGEST_EVENT));
        Ok(Self { options: options.into(), replica_id: random::secret() as u32 | 1 << 31 })
    }

    pub(super) fn database(&self) -> Option<&str> {
        self.options.db_name()
    }

    #[cfg(feature = "redis")]
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.options.ip_or_hostname(), self.options.tcp_port())
    }

    pub(super) async fn connect(&self) -> Result<Link, Fault> {
        // Every name is qualified, and the follower must outlive a dropped database.
        let options = OptsBuilder::from_opts(self.options.clone()).db_name(None::<String>);
        ask(Conn::new(options)).await.map(Link)
    }

    pub(super) async fn events(&self, link: Link, from: &Position) -> Result<Events, Fault> {
        let Link(mut conn) = link;
        let nanos = HEARTBEAT.as_nanos();
        // Capability 4 has MariaDB send its own events as they are, not rewritten for old replicas.
        let wishes = format!(
            "SET @master_heartbeat_period = {nanos}, @source_heartbeat_period = {nanos}, \
             @mariadb_slave_capability = 4"
        );
        ask(conn.query_drop(wishes)).await?;
        let request = BinlogStreamRequest::new(self.replica_id)
            .with_filename(from.file.as_bytes())
            .with_pos(from.offset);
        ask(conn.get_binlog_stream(request)).await.map(Events)
    }
}

impl Events {
    pub(super) async fn next(&mut self) -> Result<Event, Fault> {
        ask(async { self.0.next().await.transpose() }).await?.ok_or(Fault::Silent)
    }
}

impl Link {
    pub(super) async fn variables(&mut self) -> Result<Variables, Fault> {
        let query = "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' \
            OR Variable_name LIKE 'log%' OR Variable_name LIKE 'rpl_semi_sync%' \
            OR Variable_name IN ('lower_case_table_names', 'read_only')";
        let rows: Vec<Row> = ask(self.0.query(query)).await?;
        Ok(Variables(rows.iter().filter_map(|row| field(row, 0).zip(field(row, 1))).collect()))
    }

    pub(super) async fn log_status(&mut self) -> Result<LogStatus, Fault> {
        // MySQL 8.4 knows only the first; its forerunners and MariaDB only the second.
        let mut queries = ["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"];
        if !((8, 2, 0)..(10, 0, 0)).contains(&self.0.server_version()) {
            queries.reverse();
        }
        let row: Option<Row> = match ask(self.0.query_first(queries[0])).await {
            Err(fault) if fault.code() == Some(SYNTAX_ERROR) => {
                ask(self.0.query_first(queries[1])).await?
            }
            answer => answer?,
        };
        let status = row.and_then(|row| {
            Some(LogStatus {
                end: Position { file: field(&row, 0)?, offset: field(&row, 1)? },
                only: field(&row, 2).unwrap_or_default(),
                ignored: field(&row, 3).unwrap_or_default(),
            })
        });
        status.ok_or(Fault::Lost("the server's `log_bin` is off"))
    }

    pub(super) async fn columns(&mut self, table: &TableName) -> Result<Vec<Declared>, Fault> {
        let query = "SELECT COLUMN_NAME, ORDINAL_POSITION, COLUMN_TYPE, CHARACTER_SET_NAME, \
            IS_NULLABLE = 'YES', COLUMN_KEY = 'PRI' FROM information_schema.COLUMNS \
            WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        let rows: Vec<Row> = ask(self.0.exec(query, (&table.database, &table.table))).await?;
        let declared = |row: &Row| {
            Some(Declared {
                name: field(row, 0)?,
                place: field::<usize>(row, 1)?.checked_sub(1)?,
                sql_type: field(row, 2)?,
                charset: field(row, 3)?,
                nullable: field(row, 4)?,
                in_primary_key: field(row, 5)?,
            })
        };
        Ok(rows.iter().filter_map(declared).collect())
    }

    /// Its `CREATE` statement. MariaDB hides foreign keys in `information_schema` from a user
    /// who can only read.
    pub(super) async fn definition(&mut self, table: &TableName) -> Result<String, Fault> {
        let query = format!("SHOW CREATE TABLE {}", table.quoted());
        let row: Option<Row> = ask(self.0.query_first(query)).await?;
        let bytes: Vec<u8> = row.and_then(|row| field(&row, 1)).unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Variables {
    /// Empty if this server has no such setting.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(super) fn name_case(&self) -> NameCase {
        match self.get("lower_case_table_names") {
            "0" => NameCase::Matters,
            _ => NameCase::Ignored,
        }
    }
}

/// How the server compares the names of databases and tables.
#[derive(Clone, Copy)]
pub(super) enum NameCase {
    Matters,
    Ignored,
}

impl NameCase {
    pub(super) fn same(self, a: &str, b: &str) -> bool {
        a == b || matches!(self, Self::Ignored) && a.to_lowercase() == b.to_lowercase()
    }
}
