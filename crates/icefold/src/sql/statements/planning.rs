//! From the text of one of DataFusion's statements to its plan.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::config::Dialect as Grammar;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Partitioning, Repartition};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, DFParserBuilder, Statement};
use icefold_base::{bail, error};
use icefold_expr::{Spelling, respell};
use icefold_sql::{Dialect, DialectChoice, MAX_NESTING, ParseError};
use sqlparser::ast;

use super::{Scope, insert, spelling};
use crate::expressions::assertions;
use crate::session::Extension;
use crate::session::error::{Failure, Result};
use crate::sql::sources;
use crate::tables::catalog::IcebergProvider;

pub(super) struct Planned {
    pub(super) plan: LogicalPlan,
    /// Whether it asks for its rows to be distributed at random.
    pub(super) shuffles: bool,
    /// What its text shows, and that of the views that it reads.
    pub(super) spelling: Spelling,
}

impl Planned {
    /// Adds what the statement's strings show, which only its text has.
    pub(super) fn with_text(mut self, sql: &str) -> Self {
        let string = icefold_sql::string_that_spark_reads_otherwise(sql);
        let form = string.map(|_| "a string with a backslash, which in Spark is an escape".to_owned());
        self.spelling.ambiguous = form.or(self.spelling.ambiguous);
        self
    }

    /// For a `statement` that removes rows: unless a dialect was chosen, it must mean the same in both.
    pub(super) fn check_unambiguous(&self, scope: &Scope<'_>, statement: &str) -> Result<()> {
        if scope.choice == DialectChoice::Open
            && let Some(form) = icefold_expr::ambiguous_form(&self.plan, &self.spelling)?
        {
            bail!(
                Invalid,
                "this {statement} has {form}; say which dialect it is in, with SET icefold.dialect = 'spark' or 'datafusion'"
            );
        }
        Ok(())
    }
}

pub(super) fn parse(scope: &Scope<'_>, sql: &str) -> Result<Statement> {
    let dialect = &scope.state.config().options().sql_parser.dialect;
    if *dialect != Grammar::Generic && scope.dialect() == Dialect::DataFusion {
        return Ok(scope.state.sql_to_statement(sql, dialect)?);
    }
    let parsed = DFParserBuilder::new(icefold_sql::tokenize(sql, scope.dialect())?)
        .with_dialect(scope.dialect().grammar())
        .with_recursion_limit(MAX_NESTING)
        .build();
    let mut statements =
        parsed.and_then(|mut parser| parser.parse_statements()).map_err(|error| match error.find_root() {
            DataFusionError::SQL(cause, _) => Failure::from(ParseError::from_parser(cause, sql)),
            _ => Failure(error),
        })?;
    let only = statements.pop_front().filter(|_| statements.is_empty());
    Ok(only.ok_or_else(|| error!(Invalid, "give exactly one statement at a time"))?)
}

pub(super) async fn plan(scope: &Scope<'_>, mut statement: Statement) -> Result<Planned> {
    let mut inner = &mut statement;
    while let Statement::Explain(explain) = inner {
        inner = &mut explain.statement;
    }
    let with_sources = match inner {
        Statement::Statement(statement) => sources::open_in(&scope.state, statement, scope.may_read_files).await?,
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            sources::open_in_query(&scope.state, query, &Default::default(), scope.may_read_files).await?
        }
        _ => None,
    };
    let with_sources = with_sources.map(|state| Scope { state, ..*scope });
    let scope = with_sources.as_ref().unwrap_or(scope);
    let (mut partition, mut state, mut written, mut definition) =
        (Vec::new(), scope.adapted(), Spelling::default(), None);
    let quoted = match inner {
        Statement::Statement(statement) => {
            assertions::check_outermost(statement)?;
            // Every view lasts as long as the session, and DataFusion rejects the word.
            if let ast::Statement::CreateView(view) = &mut **statement {
                view.temporary = false;
                definition = Some(view.to_string());
            }
            if let ast::Statement::Insert(insert) = &mut **statement {
                insert::check_partition_values(insert)?;
            }
            let quoted = spelling::make_exact(scope, &mut **statement).await?;
            if let ast::Statement::Insert(insert) = &mut **statement {
                partition = insert::take_partition_clause(scope, insert).await?;
            }
            if !matches!(**statement, ast::Statement::Set(_)) {
                written = respell(&mut **statement, scope.dialect(), &scope.state)?;
            }
            if let ast::Statement::Insert(insert) = &mut **statement {
                insert::plan_inner_values_apart(scope, &mut state, insert).await?;
            }
            quoted
        }
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => {
                let quoted = spelling::make_exact(scope, &mut **query).await?;
                respell(&mut **query, scope.dialect(), &scope.state)?;
                quoted
            }
            CopyToSource::Relation(_) => Vec::new(),
        },
        _ => Vec::new(),
    };
    let plan = state.statement_to_plan(statement).await.map_err(|error| with_hint(error, &quoted))?;
    let mut plan = icefold_expr::finish(&scope.state, scope.dialect(), plan)?;
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = definition;
    }
    if let Some(name) = quoted.first() {
        written.ambiguous = Some(format!("\"{name}\" in double quotes, which in Spark is a string"));
    }
    let views = Extension::in_config(scope.state.config()).views.lock().clone();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::SubqueryAlias(aliased) = node {
            views.get(&aliased.alias.table().to_lowercase()).inspect(|view| written.add(view));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;

    // DataFusion cannot run DISTRIBUTE BY. Our writer gathers each partition's rows by itself, and can shuffle.
    let mut shuffles = false;
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Repartition(Repartition { input, partitioning_scheme: Partitioning::DistributeBy(keys) }) => {
            shuffles |= keys.iter().any(|key| key.is_volatile());
            Ok(Transformed::yes(Arc::unwrap_or_clone(input)))
        }
        LogicalPlan::Dml(mut insert) if shuffles || !partition.is_empty() => {
            if let Some(table) =
                (source_as_provider(&insert.target)?.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>()
            {
                let mut table = table.clone();
                (table.shuffles, table.partition) = (shuffles, partition.clone());
                insert.target = provider_as_source(Arc::new(table));
            }
            Ok(Transformed::yes(LogicalPlan::Dml(insert)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(Planned { plan: plan.data, shuffles, spelling: written })
}

/// Spark reads text in double quotes as a string, so that is what an unknown name in them most likely is.
fn with_hint(error: DataFusionError, quoted: &[String]) -> Failure {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return Failure(error) };
    let datafusion::common::SchemaError::FieldNotFound { field, valid_fields } = &**cause else {
        return Failure(error);
    };
    let name = &field.name;
    if quoted.contains(name) {
        return error!(
            NotFound,
            "there is no column \"{name}\"; double quotes are for names, so write a string in single quotes: '{name}'"
        )
        .into();
    }
    let hint = icefold_base::names::suggestion(
        name,
        valid_fields.iter().map(|valid| &valid.name).filter(|valid| *valid != name),
    );
    error!(NotFound, "there is no column {}{hint}", field.flat_name()).into()
}
