//! DataFusion reads `TIME '10:30:00'` in nanoseconds, and will not compare that with a column in microseconds.

use sqlparser::ast::{BinaryOperator, DataType, Expr};

/// Turns the TIME literals that a column is compared with into text, which takes the column's own unit.
pub(super) fn fit_to_column(expr: &mut Expr) {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    let operands: Vec<&mut Expr> = match expr {
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship, right }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right) => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).collect(),
        _ => return,
    };
    if !operands.iter().any(|operand| matches!(operand, Expr::Identifier(_) | Expr::CompoundIdentifier(_))) {
        return;
    }
    for operand in operands {
        // A finer value would be cut short, and match rows that it should not.
        let fits = |text: String| text.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= 6);
        if let Expr::TypedString(typed) = operand
            && matches!(typed.data_type, DataType::Time(..))
            && typed.value.value.clone().into_string().is_some_and(fits)
        {
            *operand = Expr::Value(typed.value.clone());
        }
    }
}
