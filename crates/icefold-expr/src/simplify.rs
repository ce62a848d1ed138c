//! Stands in for DataFusion's simplifier, which drops casts that change a value, merges lists without regard to nulls,
//! and takes time by the square of a list's length. Each step here keeps the value of every row, null included.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, binary_expr, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::create_physical_expr;

use crate::analyze::{map_named, visible_columns};
use crate::kernels::bounded::WITHIN_LIMITS;
use crate::kernels::convert::CONVERT;
use crate::kernels::evaluation::AS_COLUMN;
use crate::lower::{balanced, is_comparison, null_of};
use crate::scope::digits;

/// Comparing with each of this many values is faster than looking one up.
const SHORT_LIST: usize = 3;
/// A larger constant is checked against the memory limit before it is copied to every row of a batch.
const LARGE_CONSTANT_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub(crate) struct Simplifier {
    pub(crate) batch_limit: usize,
}

impl OptimizerRule for Simplifier {
    fn name(&self) -> &str {
        "icefold_simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (schema, options) = (visible_columns(&node)?, config.options());
        let is_projection = matches!(node, LogicalPlan::Projection(_));
        map_named(node, |expr| {
            let simple = self.expression(expr, &schema, &options, false)?;
            simple.transform_data(|expr| self.with_large_constants_checked(expr, is_projection))
        })
    }
}

impl Simplifier {
    /// A constant part that fails is left for the rows that reach it, unless `is_eager`.
    pub(crate) fn expression(
        &self,
        expr: Expr,
        schema: &DFSchema,
        options: &Arc<ConfigOptions>,
        is_eager: bool,
    ) -> Result<Transformed<Expr>> {
        let properties = ExecutionProps { config_options: Some(options.clone()), ..ExecutionProps::new() };
        expr.transform_up(|part| {
            if !is_constant(&part)? {
                return simpler(part, schema);
            }
            match evaluate(&part, &properties) {
                Ok(value) => Ok(Transformed::yes(lit(value))),
                Err(error) if is_eager || matches!(part, Expr::Cast(_)) || CONVERT.arguments(&part).is_some() => {
                    Err(error)
                }
                Err(_) => Ok(Transformed::no(part)),
            }
        })
    }

    fn with_large_constants_checked(&self, expr: Expr, is_copied: bool) -> Result<Transformed<Expr>> {
        match &expr {
            Expr::Literal(value, _) if is_copied && value.size() > LARGE_CONSTANT_BYTES => {
                let kind = value.data_type();
                WITHIN_LIMITS.call_within(self.batch_limit, vec![expr], &kind).map(Transformed::yes)
            }
            _ => {
                let copies = match &expr {
                    Expr::Alias(_) => is_copied,
                    Expr::BinaryExpr(own) => own.op == Operator::StringConcat,
                    Expr::ScalarFunction(own) => ["concat", "concat_ws", "make_array"].contains(&own.name()),
                    other => matches!(other, Expr::Case(_)),
                };
                expr.map_children(|child| self.with_large_constants_checked(child, copies))
            }
        }
    }
}

fn is_constant(expr: &Expr) -> Result<bool> {
    let can_run = match expr {
        _ if AS_COLUMN.arguments(expr).is_some() => false,
        Expr::ScalarFunction(call) => {
            call.func.signature().volatility != Volatility::Volatile && call.func.as_async().is_none()
        }
        Expr::Cast(cast) => cast.field.metadata().is_empty(),
        Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Negative(_) | Expr::TryCast(_) | Expr::Case(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsNotTrue(_) | Expr::IsFalse(_) => true,
        Expr::IsNotFalse(_) | Expr::Between(_) | Expr::InList(_) | Expr::Like(_) => true,
        _ => false,
    };
    let go_on = |child: &Expr| {
        Ok(if matches!(child, Expr::Literal(_, None)) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    Ok(can_run && expr.apply_children(go_on)? == TreeNodeRecursion::Continue)
}

fn evaluate(expr: &Expr, properties: &ExecutionProps) -> Result<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    match create_physical_expr(expr, &DFSchema::empty(), properties)?.evaluate(&batch)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0),
    }
}

/// One step, on an expression whose parts are simple already.
fn simpler(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let compare = |left: &Expr, op, right: Expr| Ok(simpler(binary_expr(left.clone(), op, right), schema)?.data);
    Ok(Transformed::yes(match expr {
        // DataFusion's later rules take for granted that a constant is on the right, and is not null.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if is_comparison(op) && left.as_literal().is_some() && right.as_literal().is_none() =>
        {
            compare(&right, op.swap().unwrap_or(op), *left)?
        }
        Expr::BinaryExpr(BinaryExpr { ref left, op, ref right })
            if let (true, Some(value)) = (is_comparison(op), right.as_literal()) =>
        {
            match narrower(left, &[right], schema) {
                _ if value.is_null() && op.returns_null_on_null() => null_of(&DataType::Boolean)?,
                Some((operand, mut values)) => binary_expr(operand, op, values.remove(0)),
                None => return Ok(Transformed::no(expr)),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let (neutral, deciding) = (lit(op == Operator::And), lit(op == Operator::Or));
            match (*left, *right) {
                (one, other) | (other, one) if one == neutral => other,
                (one, _) | (_, one) if one == deciding => one,
                (left, right) if let (Operator::Or, Some(factored)) = (op, factored(&left, &right)) => factored,
                (left, right) => return Ok(Transformed::no(binary_expr(left, op, right))),
            }
        }
        Expr::Between(Between { expr, negated, low, high }) if !expr.is_volatile() => {
            let (from, to) = (compare(&expr, Operator::GtEq, *low)?, compare(&expr, Operator::LtEq, *high)?);
            if negated { !from.and(to) } else { from.and(to) }
        }
        Expr::InList(InList { expr: ref operand, ref list, negated }) => {
            match narrower(operand, &Vec::from_iter(list), schema) {
                Some((operand, values)) => simpler(operand.in_list(values, negated), schema)?.data,
                None if (1..=SHORT_LIST).contains(&list.len()) && operand.try_as_col().is_some() => {
                    let (op, join): (_, fn(Expr, Expr) -> Expr) =
                        if negated { (Operator::NotEq, Expr::and) } else { (Operator::Eq, Expr::or) };
                    let tests = list.iter().map(|item| compare(operand, op, item.clone())).collect::<Result<_>>()?;
                    balanced(tests, &join).unwrap_or_default()
                }
                None => return Ok(Transformed::no(expr)),
            }
        }
        Expr::Not(inner) if matches!(*inner, Expr::Not(_)) => {
            if let Expr::Not(twice) = *inner {
                *twice
            } else {
                Expr::Not(inner)
            }
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// If `operand` is a cast that changes no value: what it casts, and `constants` in that type, if it holds them all.
fn narrower(operand: &Expr, constants: &[&Expr], schema: &DFSchema) -> Option<(Expr, Vec<Expr>)> {
    let Expr::Cast(Cast { expr, field }) = operand else { return None };
    let (from, to) = (expr.get_type(schema).ok()?, field.data_type());
    let is_widening = match (digits(&from), digits(to)) {
        _ if to.is_integer() => {
            from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
        }
        (Some(own), Some(other)) => own.0 <= other.0 && own.1 <= other.1,
        _ => from.is_string() && to.is_string(),
    };
    let fit = |constant: &&Expr| {
        let value = constant.as_literal().filter(|_| is_widening)?;
        value.cast_to(&from).ok().filter(|own| own.cast_to(to).is_ok_and(|back| back == *value)).map(lit)
    };
    Some(((**expr).clone(), constants.iter().map(fit).collect::<Option<_>>()?))
}

/// `a AND (b OR c)` for `(a AND b) OR (a AND c)`, since `a` may be the key of a join.
fn factored(left: &Expr, right: &Expr) -> Option<Expr> {
    let (left, right) = (split_conjunction(left), split_conjunction(right));
    if left.len() + right.len() == 2 {
        return None;
    }
    let others = HashSet::<&Expr>::from_iter(right.iter().copied());
    let common = Vec::from_iter(left.iter().copied().filter(|term| others.contains(term) && !term.is_volatile()));
    let shared = balanced(common.iter().copied().cloned().collect(), &Expr::and)?;
    let rest = |terms: Vec<&Expr>| {
        balanced(terms.into_iter().filter(|term| !common.contains(term)).cloned().collect(), &Expr::and)
    };
    Some(match (rest(left), rest(right)) {
        (Some(left), Some(right)) => shared.and(left.or(right)),
        _ => shared,
    })
}
