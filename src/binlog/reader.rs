//! Turns the events of one connection into changes and borders.

use mysql_async::binlog::{
    EventFlags,
    events::{Event, EventData, RowsEventData},
};
use tokio::time::Instant;

use super::{
    Position, Role,
    catalogue::Catalogue,
    error::Fault,
    intake::EVERYTHING,
    position::{Birth, Border},
    session::Session,
    statement::{Statement, may_concern},
    xa::Prepared,
};
use crate::shield::Change;

/// MariaDB's own events, which the client doesn't know.
const MARIADB_ANNOTATION: u8 = 160;
const MARIADB_CHECKPOINT: u8 = 161;
const MARIADB_GTID: u8 = 162;
const MARIADB_GTID_LIST: u8 = 163;
const MARIADB_ENCRYPTION: u8 = 164;

pub(super) struct Reader<'a> {
    session: &'a Session<'a>,
    catalogue: Catalogue<'a>,
    /// The end of the latest event.
    cursor: Position,
    /// What the first file must turn out to be. Without it, the shield is cleared.
    expected: Option<Birth>,
    /// Of the cursor's file, from the event that opens it.
    birth: Option<Birth>,
    transaction: Option<Transaction>,
    prepared: Prepared,
}

struct Transaction {
    /// The server sends nothing of a transaction until it has logged all of it.
    logged: Instant,
    has_rows: bool,
    changes: usize,
    cleared: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        session: &'a Session<'a>,
        catalogue: Catalogue<'a>,
        cursor: Position,
        expected: Option<Birth>,
    ) -> Self {
        let (birth, transaction, prepared) = Default::default();
        Self { session, catalogue, cursor, expected, birth, transaction, prepared }
    }

    pub(super) async fn read(&mut self, event: &Event) -> Result<(), Fault> {
        let (header, data) = (event.header(), event.read_data());
        match (&data, self.birth) {
            (Ok(Some(EventData::FormatDescriptionEvent(_))), _) => {
                let birth = Birth { server_id: header.server_id(), unix_time: header.timestamp() };
                return self.open_file(birth).await;
            }
            (Ok(Some(EventData::RotateEvent(rotate))), Some(_)) => {
                self.cursor = Position { file: rotate.name().into(), offset: rotate.position() };
                return Ok(());
            }
            (Ok(Some(EventData::HeartbeatEvent)), _) | (_, None) => return Ok(()),
            // Events inside a compressed transaction have no offset, and one past 4 GiB wraps.
            _ => self.cursor.offset = self.cursor.offset.max(header.log_pos().into()),
        }
        match data {
            Ok(Some(data)) => self.read_known(data).await?,
            Ok(None) => self.read_unknown(event).await,
            Err(_) => self.clear("an event can't be decoded".to_owned()).await,
        }
        Ok(())
    }

    async fn open_file(&mut self, birth: Birth) -> Result<(), Fault> {
        if self.birth.replace(birth).is_none() {
            match self.expected {
                Some(expected) if expected == birth => {}
                Some(_) => return Err(Fault::Lost("the log was reset, or is another server's")),
                None => self.clear("there is no position to resume from".to_owned()).await,
            }
            self.session.report.role(Role::Following);
        }
        self.end().await;
        Ok(())
    }

    async fn read_known(&mut self, data: EventData<'_>) -> Result<(), Fault> {
        match data {
            EventData::TableMapEvent(map) => {
                self.transaction().has_rows = true;
                self.catalogue.describe(map).await?;
            }
            EventData::RowsEvent(rows) => self.read_rows(&rows).await,
            EventData::QueryEvent(query) => self.read_statement(&query.query()).await,
            EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_) => self.end().await,
            EventData::GtidEvent(_) | EventData::AnonymousGtidEvent(_) => self.begin().await,
            // The client sends on the events inside a payload.
            EventData::TransactionPayloadEvent(_)
            | EventData::PreviousGtidsEvent(_)
            | EventData::StopEvent
            | EventData::RowsQueryEvent(_)
            | EventData::IgnorableEvent(_)
            | EventData::IntvarEvent(_)
            | EventData::RandEvent(_)
            | EventData::UserVarEvent(_)
            | EventData::TransactionContextEvent(_)
            | EventData::ViewChangeEvent(_) => self.pass_over().await,
            _ => self.clear("the log has an incident, or a write without its rows".into()).await,
        }
        Ok(())
    }

    async fn read_unknown(&mut self, event: &Event) {
        let header = event.header();
        match header.event_type_raw() {
            MARIADB_GTID => self.begin().await,
            MARIADB_ANNOTATION | MARIADB_CHECKPOINT | MARIADB_GTID_LIST | MARIADB_ENCRYPTION => {
                self.pass_over().await;
            }
            _ if header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => {
                self.pass_over().await;
            }
            unknown => self.clear(format!("events of type {unknown} can't be decoded")).await,
        }
    }

    async fn read_statement(&mut self, text: &str) {
        match Statement::of(text) {
            Statement::Inside => return,
            Statement::XaEnd { xid } => return self.prepared.prepare(xid),
            Statement::Opaque => {
                self.clear("a write was logged as a statement, not as rows".to_owned()).await;
            }
            Statement::Definition => {
                let mut names = self.session.plan.tables.iter().map(|table| &table.name);
                if let Some(name) = names.find(|name| may_concern(text, name)) {
                    self.catalogue.forget();
                    self.clear(format!("a definition or TRUNCATE may concern {name}")).await;
                }
            }
            Statement::XaCommit { xid } => match self.prepared.finish(xid) {
                Some(changes) => self.push(changes).await,
                None => self.clear("an XA transaction's rows are no longer known".into()).await,
            },
            Statement::XaRollback { xid } => drop(self.prepared.finish(xid)),
            Statement::Harmless => return self.end().await,
        }
        // Most such statements stand alone. If not, the rest doesn't depend on what came before.
        if !self.transaction().has_rows {
            self.end().await;
        }
    }

    async fn read_rows(&mut self, event: &RowsEventData<'_>) {
        if self.transaction().cleared {
            return;
        }
        let mut changes = Vec::new();
        match self.catalogue.map_rows(event, &mut changes) {
            Ok(rows) => {
                self.session.report.rows(rows);
                self.push(changes).await;
            }
            Err(cause) => self.clear(cause).await,
        }
    }

    fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            logged: Instant::now(),
            has_rows: false,
            changes: 0,
            cleared: false,
        })
    }

    async fn begin(&mut self) {
        // The client drops a compressed transaction that it can't unpack, and says nothing.
        if self.transaction.is_some() {
            self.clear("a transaction in the log has no end".to_owned()).await;
            self.transaction = None;
        }
        self.prepared.begin();
        self.transaction();
    }

    async fn pass_over(&mut self) {
        if self.transaction.is_none() {
            self.end().await;
        }
    }

    async fn end(&mut self) {
        let logged = self.transaction.take().map_or_else(Instant::now, |ended| ended.logged);
        self.catalogue.end_transaction();
        if let Some(birth) = self.birth {
            self.session.reach(Border { position: self.cursor.clone(), birth }, logged).await;
        }
    }

    async fn push(&mut self, changes: Vec<Change>) {
        self.transaction().changes += changes.len();
        let &mut Transaction { logged, cleared, changes: so_far, .. } = self.transaction();
        if cleared || changes.is_empty() {
            return;
        }
        let intake = &self.session.intake;
        if intake.is_too_large(so_far) {
            let cause =
                "a transaction has too many rows to send to the fleet one by one".to_owned();
            if intake.try_shed(logged) { self.note_clear(cause) } else { self.clear(cause).await }
        } else if !intake.has_room_for(&changes) && intake.try_shed(logged) {
            self.note_clear("rows changed faster than the fleet could confirm".to_owned());
        } else {
            self.prepared.record(&changes);
            intake.push(changes, None, logged).await;
        }
    }

    /// Once covers a whole transaction.
    async fn clear(&mut self, cause: String) {
        if let &mut Transaction { logged, cleared: false, .. } = self.transaction() {
            self.session.intake.push(EVERYTHING.to_vec(), None, logged).await;
            self.note_clear(cause);
        }
    }

    fn note_clear(&mut self, cause: String) {
        self.transaction().cleared = true;
        self.prepared.record(&EVERYTHING);
        self.session.report.clear(cause);
    }
}
