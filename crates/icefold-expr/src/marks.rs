//! Marks in the syntax tree. DataFusion lets an extension plan operators that it does not know, with their operands'
//! types at hand, and little else. So a part that a dialect must see is made the left operand of such an operator.

use sqlparser::ast::{BinaryOperator, Expr, Value};

/// No dialect can spell an operator that begins so.
const PREFIX: &str = "icefold ";
/// What a cell of VALUES is called, which shows where a cast that DataFusion adds begins.
pub(crate) const CELL: &str = "__cell";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark<'a> {
    /// Any expression that DataFusion can plan by itself.
    Node,
    /// A cell of VALUES.
    Cell,
    /// The text of a number.
    Number,
    /// The text of one of Spark's intervals.
    Interval,
    /// A struct of the arguments of this function of Spark's.
    Call(&'a str),
    /// A stand-in for this aggregate or window function of Spark's.
    Aggregate(&'a str),
}

impl<'a> Mark<'a> {
    pub(crate) fn on(self, expr: Expr) -> Expr {
        let name = match self {
            Self::Call(name) => format!("{PREFIX}Call {name}"),
            Self::Aggregate(name) => format!("{PREFIX}Aggregate {name}"),
            other => format!("{PREFIX}{other:?} "),
        };
        Expr::BinaryOp { left: expr.into(), op: BinaryOperator::Custom(name), right: Expr::value(Value::Null).into() }
    }

    pub(crate) fn on_text(self, text: String) -> Expr {
        self.on(Expr::value(Value::SingleQuotedString(text)))
    }

    pub(crate) fn of(operator: &'a BinaryOperator) -> Option<Self> {
        let BinaryOperator::Custom(name) = operator else { return None };
        Some(match name.strip_prefix(PREFIX)?.split_once(' ')? {
            ("Cell", _) => Self::Cell,
            ("Number", _) => Self::Number,
            ("Interval", _) => Self::Interval,
            ("Call", name) => Self::Call(name),
            ("Aggregate", name) => Self::Aggregate(name),
            _ => Self::Node,
        })
    }
}

/// Takes `expr` out of the tree.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}
