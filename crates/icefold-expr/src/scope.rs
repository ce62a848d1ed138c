//! What a dialect knows as it lowers an expression, and what it must be able to say.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) schema: &'a DFSchema,
    /// The session's.
    pub(crate) zone: &'a Arc<str>,
    pub(crate) rules: &'static dyn Rules,
    /// Set for the WHERE of an OPTIMIZE, where a constant always takes its column's type.
    pub(crate) picks_files: bool,
}

/// An expression with its type, which is costly to work out again.
#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub(crate) expr: Expr,
    pub(crate) kind: DataType,
}

/// Why some operands need one type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Comparison,
    /// One of them is the result, as in CASE, VALUES and UNION.
    Choice,
}

/// A dialect's rules for types.
pub(crate) trait Rules: Debug + Send + Sync {
    /// The type that all `operands` are to have. `None` leaves it to DataFusion.
    fn common_type(&self, scope: Scope, operands: &mut [Typed], purpose: Purpose) -> Result<Option<DataType>>;

    /// A cast that nobody wrote.
    fn coerce(&self, scope: Scope, operand: Typed, to: &DataType) -> Result<Expr>;
}

impl Scope<'_> {
    pub(crate) fn typed(self, expr: Expr) -> Result<Typed> {
        Ok(Typed { kind: expr.get_type(self.schema)?, expr })
    }

    pub(crate) fn all_typed(self, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.typed(expr)).collect()
    }

    pub(crate) fn instant(self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.clone()))
    }

    pub(crate) fn coerce(self, operand: Typed, to: &DataType) -> Result<Expr> {
        if operand.kind == *to { Ok(operand.expr) } else { self.rules.coerce(self, operand, to) }
    }
}

impl Typed {
    pub(crate) fn text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        let literal = self.expr.as_literal().filter(|_| self.kind.is_integer())?;
        match literal.cast_to(&DataType::Decimal128(38, 0)) {
            Ok(ScalarValue::Decimal128(digits, ..)) => digits,
            _ => None,
        }
    }

    /// A parameter takes its type from what stands beside it.
    pub(crate) fn is_parameter(&self) -> bool {
        matches!(self.expr, Expr::Placeholder(_))
    }
}

impl From<ScalarValue> for Typed {
    fn from(value: ScalarValue) -> Self {
        Self { kind: value.data_type(), expr: Expr::Literal(value, None) }
    }
}

pub(crate) const WALL_CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(crate) fn cast(expr: Expr, to: &DataType) -> Expr {
    Expr::Cast(Cast::new(Box::new(expr), to.clone()))
}

pub(crate) fn is_datetime(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

pub(crate) fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(_, Some(_)))
}

pub(crate) fn is_binary(kind: &DataType) -> bool {
    matches!(kind, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

/// How many digits an exact number of this type can have before its point, and after it.
pub(crate) fn digits(kind: &DataType) -> Option<(i32, i32)> {
    use DataType::*;
    Some(match *kind {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 | UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i32::from(precision) - i32::from(scale), scale.into()),
        _ => return None,
    })
}

/// As [`digits`], but an integer that is written out has just its own.
pub(crate) fn digits_of(operand: &Typed) -> Option<(i32, i32)> {
    let own = operand.integer().map(|value| (value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0));
    own.or_else(|| digits(&operand.kind))
}
