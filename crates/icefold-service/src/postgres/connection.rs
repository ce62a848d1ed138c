//! A client that has signed in: its messages in turn, and the running of its statements.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use icefold_base::bail;
use icefold_sql::script::Piece;
use pgwire::api::Type;
use pgwire::messages::data::NoData;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Answer, PgWireFrontendMessage as Request};
use tokio_util::sync::CancellationToken;

use super::Interrupt;
use super::catalog::CatalogQuery;
use super::command::{Command, may_have_written};
use super::parameters::Template;
use super::rows::{Columns, Described, Rows};
use super::startup::Startup;
use super::transaction::Transaction;
use super::wire::{IDLE_TIMEOUT, Wire, describe};
use crate::failure::{Failure, Result};
use crate::first_words::works_as_it_goes;
use crate::session::{MAX_REQUEST_BYTES, Running, Session, too_large};

pub(super) struct Connection {
    pub(super) wire: Wire,
    pub(super) session: Session,
    database: String,
    pub(super) prepared: HashMap<String, Arc<Prepared>>,
    pub(super) portals: HashMap<String, Portal>,
    pub(super) transaction: Transaction,
    pub(super) cancel: CancellationToken,
}

/// A statement with its values, and how far it has come.
pub(super) struct Portal {
    sql: String,
    command: Command,
    formats: Vec<i16>,
    cursor: Option<Cursor>,
    is_done: bool,
    described: Described,
}

struct Cursor {
    running: Running,
    columns: Columns,
    rows: Option<Rows>,
    /// Batches that were read ahead of the client.
    held: VecDeque<RecordBatch>,
    sent: usize,
}

impl Portal {
    pub(super) fn new(sql: String, formats: Vec<i16>, described: Described) -> Self {
        Self { command: Command::of(&sql), sql, formats, cursor: None, is_done: false, described }
    }
}

impl Connection {
    pub(super) fn new(wire: Wire, session: Session, startup: Startup) -> Self {
        let (prepared, portals, cancel) = Default::default();
        let mut transaction = Transaction::default();
        transaction.set_default(Some(startup.is_read_only));
        Self {
            wire,
            session: session.state_dialect(),
            database: startup.database,
            prepared,
            portals,
            transaction,
            cancel,
        }
    }

    pub(super) async fn run(mut self, stopping: &CancellationToken, interrupt: &Interrupt) -> Option<()> {
        let (mut skips_to_sync, mut ends_turn) = (false, true);
        loop {
            let request = stopping.run_until_cancelled(self.next_request()).await??;
            // A cancel request holds for all of one turn, and one that came between turns is forgotten.
            if ends_turn {
                self.cancel = stopping.child_token();
                *interrupt.lock() = self.cancel.clone();
            }
            ends_turn = matches!(request, Request::Sync(_) | Request::Query(_));
            let handled = match request {
                Request::Terminate(_) => return Some(()),
                Request::Sync(_) => Ok(()),
                _ if skips_to_sync => continue,
                Request::Flush(_) => self.wire.flush().await,
                Request::Query(query) => self.simple_query(&query.query).await,
                Request::Parse(parse) => self.parse(parse).await,
                Request::Bind(bind) => self.bind(bind).await,
                Request::Describe(describe) => self.describe(describe).await,
                Request::Execute(execute) => self.execute(execute).await,
                Request::Close(close) => self.close(close).await,
                _ => continue,
            };
            skips_to_sync = handled.is_err() && !ends_turn;
            if let Err(failure) = handled {
                let failure = self.transaction.note_failure(failure);
                self.wire.send(Answer::ErrorResponse(describe("ERROR", &failure).into())).await.ok()?;
                self.wire.flush().await.ok()?;
            }
            if ends_turn {
                self.ready().await.ok()?;
            }
        }
    }

    async fn next_request(&mut self) -> Option<Request> {
        match tokio::time::timeout(IDLE_TIMEOUT, self.wire.receive()).await {
            Ok(request) => request,
            Err(_) => {
                self.close_portals().await;
                self.wire.receive().await
            }
        }
    }

    pub(super) async fn start(&mut self, sql: &str, writes: bool) -> Result<Running> {
        let is_read_only = self.transaction.is_read_only();
        self.wire.finishes_for_leaver = writes;
        if let Some(query) = CatalogQuery::of(sql) {
            let answer = self.session.answer(sql, &self.cancel, |ctx| query.run(ctx, self.database.clone()));
            return self.wire.while_connected(answer).await;
        }
        self.wire.while_connected(self.session.start(sql, is_read_only, &self.cancel)).await
    }

    async fn ready(&mut self) -> Result<()> {
        let status = self.transaction.end_turn();
        if matches!(status, TransactionStatus::Idle) {
            self.close_portals().await;
        }
        self.wire.send(Answer::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.wire.flush().await
    }

    async fn close_portals(&mut self) {
        for portal in std::mem::take(&mut self.portals).into_values() {
            portal.close().await;
        }
    }

    async fn simple_query(&mut self, script: &str) -> Result<()> {
        if script.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        self.close_portal("").await;
        let pieces = icefold_sql::script::split(script, self.session.dialect());
        if pieces.is_empty() {
            self.wire.send(Answer::EmptyQueryResponse(EmptyQueryResponse::new())).await?;
        }
        // As in PostgreSQL, a slip anywhere stops all of them. One statement alone checks itself.
        if pieces.len() > 1 {
            let is_icefolds = |piece: &&Piece| {
                matches!(Command::of(piece.text), Command::Rows { .. } | Command::Count(_) | Command::Done { .. })
                    && CatalogQuery::of(piece.text).is_none()
            };
            self.session.check(pieces.iter().filter(is_icefolds))?;
        }
        for piece in pieces {
            let mut portal = Portal::new(piece.text.into(), Vec::new(), Described::default());
            let run = async {
                if portal.command.query(&portal.sql).is_some() {
                    self.describe_portal(&mut portal).await?;
                }
                self.execute_portal(&mut portal, usize::MAX).await
            };
            run.await.map_err(|failure| if failure.place.is_some() { failure.in_script(&piece) } else { failure })?;
        }
        Ok(())
    }

    pub(super) async fn close_portal(&mut self, name: &str) {
        if let Some(portal) = self.portals.remove(name) {
            portal.close().await;
        }
    }

    /// Starts a statement that has rows, unless that has been done.
    async fn open<'a>(&mut self, portal: &'a mut Portal) -> Result<Option<&'a mut Cursor>> {
        if let Some(query) = portal.command.query(&portal.sql).filter(|_| portal.cursor.is_none() && !portal.is_done) {
            let running = self.start(query, portal.command.writes()).await?;
            let columns = Columns::new(&running.schema(), &portal.formats)?;
            portal.cursor = Some(Cursor { columns, running, rows: None, held: VecDeque::new(), sent: 0 });
        }
        Ok(portal.cursor.as_mut())
    }

    pub(super) async fn describe_portal(&mut self, portal: &mut Portal) -> Result<()> {
        self.transaction.check_may_run(&portal.command)?;
        let described = portal.described.clone();
        let description = self.open(portal).await?.map(|cursor| cursor.columns.describe(&described));
        self.wire.send(description.map_or(Answer::NoData(NoData::new()), Answer::RowDescription)).await
    }

    pub(super) async fn execute_portal(&mut self, portal: &mut Portal, max_rows: usize) -> Result<()> {
        self.transaction.check_may_run(&portal.command)?;
        let tag = match portal.command.clone() {
            Command::Empty => return self.wire.send(Answer::EmptyQueryResponse(EmptyQueryResponse::new())).await,
            Command::Rows { .. } | Command::Show(_) => {
                let (described, goes_on) =
                    (portal.described.clone(), portal.command.writes() && works_as_it_goes(&portal.sql));
                let sql = portal.sql.clone();
                let sent = match self.open(portal).await? {
                    Some(cursor) => {
                        cursor.columns.check_against(&described)?;
                        // A client that fetches only some rows must not leave the other tables undone.
                        while goes_on && let Some(batch) = self.next_batch(&mut cursor.running).await? {
                            if may_have_written(&sql, cursor.running.has_committed()) {
                                self.transaction.note_partial_write();
                            }
                            cursor.held.push_back(batch);
                        }
                        self.send_rows(cursor, max_rows).await?
                    }
                    None => Some(0),
                };
                let has_committed = portal.cursor.as_ref().is_some_and(|cursor| cursor.running.has_committed());
                if portal.command.writes() && may_have_written(&portal.sql, has_committed) {
                    self.transaction.note_write();
                }
                let Some(sent) = sent else {
                    return self.wire.send(Answer::PortalSuspended(PortalSuspended::new())).await;
                };
                format!("SELECT {sent}")
            }
            _ if portal.is_done => bail!(Invalid, "this portal has been run already; bind the statement again"),
            Command::Count(tag) => format!("{tag} {}", self.run_for_count(&portal.sql).await?),
            Command::Done { tag, writes } => {
                self.run_for_count(&portal.sql).await?;
                if writes {
                    self.transaction.note_write();
                }
                tag
            }
            Command::Use { statement, has_more } => {
                self.run_for_count(&statement).await?;
                if has_more {
                    self.wire.notify("only the first namespace of search_path is searched".into()).await?;
                }
                "SET".into()
            }
            Command::Refused(why) => bail!(Unsupported, "{why}"),
            Command::Savepoint(tag) => tag.into(),
            Command::Begin(access) => {
                self.transaction.begin(access);
                "BEGIN".into()
            }
            Command::SetTransaction(access) => {
                self.transaction.set_access(access);
                "SET".into()
            }
            Command::SetSession(access) => {
                self.transaction.set_default(access);
                "SET".into()
            }
            Command::Commit => self.transaction.end(true)?.into(),
            Command::Rollback => self.transaction.end(false)?.into(),
            Command::Deallocate(name) => {
                self.prepared.retain(|own, _| name.as_ref().is_some_and(|name| name != own));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }.into()
            }
        };
        (portal.cursor, portal.is_done) = (None, true);
        self.wire.send(Answer::CommandComplete(CommandComplete::new(tag))).await
    }

    /// How many were sent, or `None` if it stopped at `max_rows`.
    async fn send_rows(&mut self, cursor: &mut Cursor, max_rows: usize) -> Result<Option<usize>> {
        let mut sent = 0;
        while sent < max_rows {
            if let Some(row) = cursor.rows.as_mut().and_then(Iterator::next) {
                self.wire.send(Answer::DataRow(row?)).await?;
                (sent, cursor.sent) = (sent + 1, cursor.sent + 1);
                continue;
            }
            let batch = match cursor.held.pop_front() {
                Some(batch) => Some(batch),
                None => self.next_batch(&mut cursor.running).await?,
            };
            let Some(batch) = batch else { return Ok(Some(sent)) };
            cursor.rows = Some(cursor.columns.rows(&batch)?);
        }
        Ok(None)
    }

    async fn next_batch(&mut self, running: &mut Running) -> Result<Option<RecordBatch>> {
        let batch = self.wire.while_connected(running.next(&self.cancel)).await;
        for notice in running.take_notices() {
            self.wire.notify(notice).await?;
        }
        batch
    }

    async fn run_for_count(&mut self, sql: &str) -> Result<i64> {
        let (mut running, mut count) = (self.start(sql, true).await?, 0);
        while let Some(batch) = self.next_batch(&mut running).await? {
            if let Some(counts) = batch.columns().first().filter(|counts| counts.data_type().is_integer()) {
                let counts = arrow::compute::cast(counts, &DataType::Int64).map_err(Failure::from)?;
                count += counts.as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
            }
        }
        if running.has_committed() {
            self.transaction.note_write();
        }
        Ok(count)
    }
}

impl Portal {
    /// A client that asks for only the first rows has not cancelled its query.
    async fn close(self) {
        if let Some(cursor) = self.cursor.filter(|cursor| cursor.rows.is_some()) {
            cursor.running.finish(Some(cursor.sent)).await;
        }
    }
}

#[derive(Clone)]
pub(super) struct Prepared {
    pub(super) template: Template,
    /// By parameter. `None` where the client leaves it to the server.
    pub(super) types: Vec<Option<Type>>,
    pub(super) described: Described,
}
