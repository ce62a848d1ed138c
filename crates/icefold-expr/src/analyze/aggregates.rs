//! Aggregates that are worked out in another type than their own: sums, which would wrap round, and the least and
//! greatest of floats.

use std::collections::HashMap;

use arrow::datatypes::DataType::{self, *};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::kernel::Kernel;
use crate::kernels::arithmetic::{NARROW, WIDEN};
use crate::kernels::floats::{FROM_RANK, TO_RANK};
use crate::kernels::wide_sum;
use crate::relations::with_columns;

/// A sum of decimals has ten more digits than they have. With up to this many it cannot overflow.
const SAFE_DIGITS: u8 = 28;

/// The kernel into the other type, that type, and the kernel back.
fn detour(function: &str, argument: &DataType) -> Option<(Kernel, DataType, Kernel)> {
    match (function, argument) {
        ("sum", Int64 | UInt64) => Some((WIDEN, Decimal128(20, 0), NARROW)),
        ("sum" | "avg", Decimal128(precision, scale)) if *precision > SAFE_DIGITS => {
            Some((WIDEN, Decimal256(*precision, *scale), NARROW))
        }
        ("min" | "max", Float32 | Float64) => Some((TO_RANK, Int64, FROM_RANK)),
        _ => None,
    }
}

/// `node` is an aggregation or a window over rows of this `schema`.
pub(super) fn exact(node: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let (planned, mut ways_back) = (node.schema().clone(), HashMap::new());
    let changed = node.map_expressions(|expr| {
        let (name, mut call) = (expr.schema_name().to_string(), expr.clone().unalias());
        if let Expr::AggregateFunction(own) = &mut call
            && let ("sum", [argument], false) = (own.func.name(), &own.params.args[..], own.params.distinct)
            && argument.get_type(schema)? == Int64
        {
            own.func = wide_sum::udaf();
            ways_back.insert(name.clone(), NARROW);
            return Ok(Transformed::yes(call.alias(name)));
        }
        let (function, arguments) = match &mut call {
            Expr::AggregateFunction(own) => (own.func.name().to_owned(), &mut own.params.args),
            Expr::WindowFunction(own) if !own.params.distinct => (own.fun.name().to_owned(), &mut own.params.args),
            _ => return Ok(Transformed::no(expr)),
        };
        let [argument] = &mut arguments[..] else { return Ok(Transformed::no(expr)) };
        let Some((there, kind, back)) = detour(&function, &argument.get_type(schema)?) else {
            return Ok(Transformed::no(expr));
        };
        *argument = there.call(vec![std::mem::take(argument)], &kind)?;
        ways_back.insert(name.clone(), back);
        Ok(Transformed::yes(call.alias(name)))
    })?;
    if !changed.transformed {
        return Ok(changed.data);
    }
    with_columns(changed.data.recompute_schema()?, |place, column, _| {
        let field = planned.field(place);
        match ways_back.get(field.name()).filter(|_| column.kind != *field.data_type()) {
            Some(back) => back.call(vec![column.expr], field.data_type()),
            None => Ok(column.expr),
        }
    })
}
