//! The extended protocol: statements are prepared, bound to values as portals, and then run.

use std::collections::HashMap;
use std::sync::Arc;

use icefold_base::{bail, error};
use icefold_sql::{Dialect, Statement};
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage as Answer;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};

use super::catalog::CatalogQuery;
use super::command::Command;
use super::connection::{Connection, Portal, Prepared};
use super::parameters::{self, Template};
use super::rows::{self, Columns, Described};
use crate::failure::{Failure, Kind, Result};
use crate::session::{MAX_REQUEST_BYTES, too_large};

/// Of prepared statements, and of portals.
const MAX_OPEN: usize = 1000;

fn check_room(open: usize) -> Result<()> {
    let message = format!("a connection may keep {MAX_OPEN} prepared statements and as many portals; close some");
    if open < MAX_OPEN { Ok(()) } else { Err(Failure::new(Kind::TooLarge, message)) }
}

impl Connection {
    pub(super) async fn parse(&mut self, parse: Parse) -> Result<()> {
        if parse.query.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        let template = match &icefold_sql::script::split(&parse.query, self.session.dialect())[..] {
            [] => Template::new("", Dialect::DataFusion)?,
            [only] => Template::new(only.text, only.dialect)?,
            _ => bail!(Invalid, "a prepared statement holds one statement; send each by itself"),
        };
        let given = |at: usize| Type::from_oid(*parse.type_oids.get(at)?).filter(|kind| *kind != Type::UNKNOWN);
        let types = (0..template.parameters().max(parse.type_oids.len())).map(given).collect();
        let name = parse.name.unwrap_or_default();
        self.prepared.remove(&name);
        check_room(self.prepared.len())?;
        self.prepared.insert(name, Arc::new(Prepared { template, types, described: Described::default() }));
        self.wire.send(Answer::ParseComplete(ParseComplete::new())).await
    }

    fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        Ok(self
            .prepared
            .get(name)
            .cloned()
            .ok_or_else(|| error!(NotFound, "there is no prepared statement '{name}'"))?)
    }

    /// The caller puts it back, unless it fails.
    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        Ok(self.portals.remove(name).ok_or_else(|| error!(NotFound, "there is no portal '{name}'"))?)
    }

    pub(super) async fn bind(&mut self, bind: Bind) -> Result<()> {
        let statement = self.statement(&bind.statement_name.unwrap_or_default())?;
        if bind.parameters.len() != statement.types.len() {
            bail!(
                Invalid,
                "the statement takes {} values, and {} were given",
                statement.types.len(),
                bind.parameters.len()
            );
        }
        self.transaction.check_may_run(&Command::of(&statement.template.sql))?;
        // JDBC sends every date and time with an offset and without a type, and leaves the column to say what it is.
        let mut types = statement.types.clone();
        let is_time =
            |at: &usize| types[*at].is_none() && bind.parameters[*at].as_deref().is_some_and(parameters::has_offset);
        let times = Vec::from_iter((0..types.len()).filter(is_time));
        if !times.is_empty() {
            let mut inferred = self.inferred_types(&statement.template.sql).await;
            let is_temporal = |kind: &Type| [Type::DATE, Type::TIME, Type::TIMESTAMP, Type::TIMESTAMPTZ].contains(kind);
            times.into_iter().for_each(|at| types[at] = inferred.remove(&at).filter(is_temporal));
        }
        let literals = bind.parameters.iter().zip(&types).enumerate().map(|(at, (value, kind))| {
            let is_binary = rows::is_binary(&bind.parameter_format_codes, at)?;
            let literal = parameters::literal(value.as_deref(), kind.as_ref(), is_binary);
            Ok(literal.map_err(|cause| cause.context(format_args!("parameter ${}", at + 1)))?)
        });
        let sql = statement.template.fill(&literals.collect::<Result<Vec<_>>>()?)?;
        let name = bind.portal_name.unwrap_or_default();
        self.close_portal(&name).await;
        check_room(self.portals.len())?;
        self.portals.insert(name, Portal::new(sql, bind.result_column_format_codes, statement.described.clone()));
        self.wire.send(Answer::BindComplete(BindComplete::new())).await
    }

    pub(super) async fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        if describe.target_type == TARGET_TYPE_BYTE_STATEMENT {
            return self.describe_statement(name).await;
        }
        let mut portal = self.take_portal(&name)?;
        self.describe_portal(&mut portal).await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    /// The types that a statement's columns give its parameters, by their places, as far as they do.
    async fn inferred_types(&mut self, sql: &str) -> HashMap<usize, Type> {
        // The plans of these two do not show their conditions, but that of a query of the same rows does.
        let query = match (Command::of(sql), &icefold_sql::parse(sql, self.session.dialect().dialect())) {
            (_, Ok(Statement::Optimize(own))) if let Some(filter) = &own.filter => {
                format!("SELECT 1 FROM {} WHERE {filter}", own.table)
            }
            (Command::Count("DELETE"), _) => parameters::with_first_word(sql, "SELECT 1"),
            (Command::Rows { writes: false } | Command::Count(_), _) => sql.into(),
            _ => return HashMap::new(),
        };
        let Ok(frame) = self.session.plan(&query, &self.cancel).await else { return HashMap::new() };
        let inferred = frame.logical_plan().get_parameter_types().unwrap_or_default().into_iter();
        let place = |name: &str| name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1);
        inferred.filter_map(|(name, kind)| Some((place(&name)?, rows::type_of(&kind?)))).collect()
    }

    async fn describe_statement(&mut self, name: String) -> Result<()> {
        let Prepared { template, mut types, described } = Prepared::clone(&*self.statement(&name)?);
        let command = Command::of(&template.sql);
        self.transaction.check_may_run(&command)?;
        if types.contains(&None) {
            let mut inferred = self.inferred_types(&template.sql).await;
            types
                .iter_mut()
                .enumerate()
                .filter(|own| own.1.is_none())
                .for_each(|(at, kind)| *kind = inferred.remove(&at));
        }
        // The columns depend on the parameters' types alone, but a plan needs values.
        let example = template.fill(&Vec::from_iter(types.iter().map(|kind| parameters::example(kind.as_ref()))))?;
        let columns = match command.query(&example) {
            Some(query) if CatalogQuery::of(query).is_some() => {
                let running = self.start(query, false).await?;
                let columns = Columns::new(&running.schema(), &[])?;
                running.finish(None).await;
                Answer::RowDescription(columns.describe(&described))
            }
            Some(query) => {
                let frame = self.session.plan(query, &self.cancel).await?;
                Answer::RowDescription(Columns::new(frame.schema().as_arrow(), &[])?.describe(&described))
            }
            None => Answer::NoData(NoData::new()),
        };
        let oids = types.iter().map(|kind| kind.as_ref().unwrap_or(&Type::TEXT).oid()).collect();
        self.prepared.insert(name, Arc::new(Prepared { template, types, described }));
        self.wire.send(Answer::ParameterDescription(ParameterDescription::new(oids))).await?;
        self.wire.send(columns).await
    }

    pub(super) async fn execute(&mut self, execute: Execute) -> Result<()> {
        let name = execute.name.unwrap_or_default();
        let max_rows = usize::try_from(execute.max_rows).ok().filter(|&rows| rows > 0).unwrap_or(usize::MAX);
        let mut portal = self.take_portal(&name)?;
        self.execute_portal(&mut portal, max_rows).await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub(super) async fn close(&mut self, close: Close) -> Result<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => drop(self.prepared.remove(&name)),
            _ => self.close_portal(&name).await,
        }
        self.wire.send(Answer::CloseComplete(CloseComplete::new())).await
    }
}
