//! Prepares a session for one statement, and finishes the plan that it makes.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::config::Dialect as Grammar;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Cast, DmlStatement, Expr, LogicalPlan, Projection, WriteOp};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use icefold_sql::Dialect;
use sqlparser::ast;

use crate::analyze::Exactness;
use crate::kernel::MAX_BATCH_BYTES;
use crate::lower::{exactly, unified};
use crate::pacing::Pacing;
use crate::planner::Planner;
use crate::relations::{settled, typed_columns};
use crate::scope::{Purpose, Scope};
use crate::simplify::Simplifier;
use crate::subqueries::with_exact_nulls;
use crate::{assign, kernels, respell, spark, subqueries, windows};

/// Adds what a plan may call, for a process that is sent plans.
pub fn register_kernels(state: &mut SessionState) {
    for kernel in kernels::all().chain(spark::kernels()) {
        let displaced = state.register_udf(Arc::new(kernel.udf(MAX_BATCH_BYTES)));
        debug_assert!(matches!(displaced, Ok(None)), "two kernels are called {}", kernel.name);
    }
    let displaced = state.register_udaf(kernels::wide_sum::udaf());
    debug_assert!(matches!(displaced, Ok(None)));
}

fn planner(state: &SessionState, dialect: Dialect) -> Planner {
    let zone = state.config().options().execution.time_zone.as_deref().unwrap_or("+00:00").into();
    Planner { dialect, zone, picks_files: false, types: None }
}

fn exactness(state: &SessionState) -> Exactness {
    let batch_limit = match state.runtime_env().memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => (bytes / 2).min(MAX_BATCH_BYTES),
        _ => MAX_BATCH_BYTES,
    };
    let started = state.execution_props().query_execution_start_time.unwrap_or_else(chrono::Utc::now);
    Exactness { zone: planner(state, Dialect::DataFusion).zone, started, batch_limit }
}

/// `state`, with all that the host has put in it, made to plan in `dialect` and to compute exactly.
///
/// The other functions here take the session as it was before.
pub fn adapt(state: SessionState, dialect: Dialect) -> SessionState {
    with_planner(planner(&state, dialect), state)
}

fn with_planner(mut planner: Planner, mut state: SessionState) -> SessionState {
    let options = state.config_mut().options_mut();
    // Logical and physical plans disagree now and then on whether a CASE can be null, which harms nothing.
    options.execution.skip_physical_aggregate_schema_check = true;
    // An outer LIMIT must take the first rows of an ordered subquery or view.
    options.sql_parser.enable_subquery_sort_elimination = false;
    if planner.dialect == Dialect::Spark {
        (options.sql_parser.default_null_ordering, options.sql_parser.dialect) = ("nulls_min".into(), Grammar::Generic);
    }
    let (exactness, functions) = (exactness(&state), state.scalar_functions().clone());
    let id = state.session_id().to_owned();
    let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
    planner.types = builder.type_planner().take();
    let planner = Arc::new(planner);
    *builder.type_planner() = Some(planner.clone());
    builder.expr_planners().get_or_insert_default().insert(0, planner.clone());
    builder.relation_planners().get_or_insert_default().insert(0, planner);
    for rule in &mut builder.optimizer().get_or_insert_default().rules {
        if rule.name() == SimplifyExpressions::new().name() {
            *rule = Arc::new(Simplifier { batch_limit: exactness.batch_limit });
        }
    }
    let builder = builder.with_analyzer_rule(Arc::new(exactness)).with_physical_optimizer_rule(Arc::new(Pacing));

    // The builder enters functions in no order, so an alias of a built-in one may have displaced the host's.
    let mut state = builder.build();
    for (name, own) in functions.into_iter().filter(|(name, own)| name == own.name()) {
        if state.scalar_functions().get(&name).is_some_and(|now| now.name() != name) {
            state.register_udf(own).ok();
        }
    }
    state
}

/// Completes the plan of a statement that was respelled.
pub fn finish(state: &SessionState, dialect: Dialect, plan: LogicalPlan) -> Result<LogicalPlan> {
    let (planner, empty) = (planner(state, dialect), DFSchema::empty());
    let scope = planner.scope(&empty);
    let plan = with_result_settled(scope, plan)?.transform_up_with_subqueries(|node| {
        subqueries::check_correlated(&node)?;
        subqueries::check_placed(&node)?;
        Ok(Transformed::yes(match node {
            LogicalPlan::Window(_) => windows::with_ranges_in_days(node)?,
            LogicalPlan::Filter(_) => node.map_expressions(|own| with_exact_nulls(own).map(Transformed::yes))?.data,
            LogicalPlan::Join(mut join) => {
                join.filter = join.filter.map(with_exact_nulls).transpose()?;
                // These are the columns of USING.
                for (left, right) in &mut join.on {
                    let typed =
                        |key: &Expr, side: &LogicalPlan| Scope { schema: side.schema(), ..scope }.typed(key.clone());
                    let keys = vec![typed(left, &join.left)?, typed(right, &join.right)?];
                    if keys[0].kind != keys[1].kind && !keys[0].kind.is_nested() {
                        [*left, *right] = exactly(unified(scope, keys, Purpose::Comparison)?)?.map(|key| key.expr);
                    }
                }
                LogicalPlan::Join(join)
            }
            other => other,
        }))
    });
    Ok(plan?.data)
}

fn with_result_settled(scope: Scope, plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Dml(DmlStatement { table_name, target, op: op @ WriteOp::Insert(_), input, .. }) => {
            let rows = inserted(scope, Arc::unwrap_or_clone(input))?;
            Ok(LogicalPlan::Dml(DmlStatement::new(table_name, target, op, rows.into())))
        }
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::Copy(_) | LogicalPlan::Ddl(_) => {
            Ok(plan.map_children(|input| with_result_settled(scope, input).map(Transformed::yes))?.data)
        }
        query => settled(scope, query),
    }
}

/// DataFusion has put the query's columns in the table's order, and cast each, in one projection.
fn inserted(scope: Scope, rows: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { expr, input, schema, .. }) = rows else { return Ok(rows) };
    let source = |expr: &Expr| -> Option<Column> {
        match expr.clone().unalias() {
            Expr::Cast(Cast { expr, .. }) => expr.try_as_col().cloned(),
            other => other.try_as_col().cloned(),
        }
    };
    let places = Vec::from_iter(expr.iter().map(|own| input.schema().maybe_index_of_column(&source(own)?)));
    let mut columns = input.schema().fields().to_vec();
    places
        .iter()
        .zip(schema.fields())
        .for_each(|(place, field)| place.iter().for_each(|&at| columns[at] = field.clone()));
    let rows = assign::assigned(scope, Arc::unwrap_or_clone(input), &columns)?;
    let given = typed_columns(&rows);
    let exprs = expr.into_iter().zip(places).zip(schema.fields());
    let exprs = exprs.map(|((own, place), field)| place.map_or(own, |at| given[at].expr.clone().alias(field.name())));
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.collect(), rows.into())?))
}

/// The rows of a query as they are stored in `columns`, by the rules of INSERT.
pub fn assigned_rows(
    state: &SessionState,
    dialect: Dialect,
    rows: LogicalPlan,
    columns: &[FieldRef],
) -> Result<LogicalPlan> {
    assign::assigned(planner(state, dialect).scope(&DFSchema::empty()), rows, columns)
}

/// An expression on the rows of `input` as it is stored in `column`, by the rules of INSERT.
pub fn assigned_value(
    state: &SessionState,
    dialect: Dialect,
    value: Expr,
    input: &LogicalPlan,
    column: &Field,
) -> Result<Expr> {
    assign::assigned_value(planner(state, dialect).scope(input.schema()), value, input, column)
}

fn plan_expr(planner: Planner, state: &SessionState, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    respell(&mut expr, planner.dialect, state)?;
    let state = with_planner(planner, state.clone());
    state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, schema)
}

/// Plans an expression that has no columns.
pub fn plan_constant(state: &SessionState, dialect: Dialect, expr: ast::Expr) -> Result<Expr> {
    plan_expr(planner(state, dialect), state, expr, &DFSchema::empty())
}

/// Plans a condition that picks files, in which a constant takes the type of the column that it is compared with.
pub fn plan_condition(state: &SessionState, dialect: Dialect, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    plan_expr(Planner { picks_files: true, ..planner(state, dialect) }, state, expr, schema)
}

/// `expr` as a plan would hold it: with types that agree, and its constant parts worked out.
pub fn constant_folded(state: &SessionState, expr: Expr, schema: &Arc<DFSchema>) -> Result<Expr> {
    let (exactness, options) = (exactness(state), state.config_options());
    let coerced = expr.rewrite(&mut TypeCoercionRewriter::new(schema))?.data;
    let exact = exactness.expression(coerced, schema, options)?;
    Ok(Simplifier { batch_limit: exactness.batch_limit }.expression(exact, schema, options, true)?.data)
}
