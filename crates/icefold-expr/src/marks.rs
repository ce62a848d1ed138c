//! Marks in the syntax tree. DataFusion lets an extension plan operators that it does not know, with their operands'
//! types at hand, and little else. So a part that a dialect must see is made the left operand of such an operator.

use sqlparser::ast::{BinaryOperator, Expr, Value};

/// No dialect can spell an operator that begins so.
const PREFIX: &str = "icefold ";
/// What a cell of VALUES is called, which shows where a cast that DataFusion adds begins.
pub(crate) const CELL: &str = "__cell";

/// The aliases by which a marked relation says that it is a join with `USING`, in a query that selects `*` or does not,
/// or that it is such a query.
pub(crate) const USING_UNDER_STAR: &str = "$using under star";
pub(crate) const USING: &str = "$using";
pub(crate) const QUERY_WITH_USING: &str = "$query with using";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark<'a> {
    /// Any expression that DataFusion can plan by itself.
    Node,
    /// A cell of VALUES.
    Cell,
    /// A name of several parts, which may be that of a key of `USING`.
    Qualified,
    /// An item of a select list, which may be a field of a struct.
    Item,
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
            ("Qualified", _) => Self::Qualified,
            ("Item", _) => Self::Item,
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
