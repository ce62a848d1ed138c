//! The frames of windows over dates.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits};

use crate::analyze::{map_named, visible_columns};

/// `RANGE 6 PRECEDING` over dates counts days. DataFusion would count months.
pub(crate) fn with_ranges_in_days(window: LogicalPlan) -> Result<LogicalPlan> {
    let schema = visible_columns(&window)?;
    let in_days = |mut expr: Expr| {
        let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let (key, frame) = (call.params.order_by.first(), &mut call.params.window_frame);
        let key =
            key.filter(|_| frame.units == WindowFrameUnits::Range).map(|own| own.expr.get_type(&schema)).transpose()?;
        for bound in [&mut frame.start_bound, &mut frame.end_bound] {
            let (WindowFrameBound::Preceding(amount) | WindowFrameBound::Following(amount)) = bound else { continue };
            let ScalarValue::Utf8(Some(text)) = amount else { continue };
            match &key {
                Some(DataType::Date32) if text.parse::<u32>().is_ok() => text.push_str(" days"),
                Some(kind) if kind.is_temporal() && text.parse::<f64>().is_ok() => {
                    return plan_err!("a RANGE over {kind} needs an INTERVAL, and {text} has no unit");
                }
                _ => {}
            }
        }
        Ok(Transformed::yes(expr))
    };
    Ok(map_named(window, |expr| expr.transform_up(in_days))?.data)
}
