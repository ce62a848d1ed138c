//! How one of Spark's functions is declared.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::Expr;

use super::cast::name_of;
use super::types::{in_usual_type, usual};
use crate::kernel::{Estimate, Kernel, Run};
use crate::scope::{Scope, Typed, WALL_CLOCK, is_binary, is_datetime};

/// What an argument must be, or be cast to. As a result, its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Any,
    Array,
    Boolean,
    Bytes,
    Date,
    Double,
    Int,
    Long,
    /// Any number. Text is read as a double.
    Number,
    Text,
    TextArray,
    /// An instant.
    Time,
    /// An instant, or a timestamp without a zone.
    AnyTime,
}

pub(super) type Lower = fn(Scope, Vec<Typed>) -> Result<Expr>;

#[derive(Clone, Copy)]
pub(super) enum Lowering {
    /// Arguments, result and kernel.
    Simple(&'static [Takes], Takes, Kernel),
    /// It gets the arguments as they were declared.
    Custom(&'static [Takes], Lower),
}

pub(super) struct Function {
    /// With spaces between them.
    pub(super) names: &'static str,
    pub(super) lowering: Lowering,
    /// How many of the last arguments may be left out.
    optional: usize,
    /// Whether the last argument may be given any number of times.
    repeats: bool,
}

pub(super) const fn kernel(name: &'static str, run: Run) -> Kernel {
    Kernel::new(name, run).in_family("spark_")
}

/// A function that is one kernel, called by the first of its names.
pub(super) const fn simple(names: &'static str, takes: &'static [Takes], gives: Takes, run: Run) -> Function {
    let mut end = 0;
    while end < names.len() && names.as_bytes()[end] != b' ' {
        end += 1;
    }
    let lowering = Lowering::Simple(takes, gives, kernel(names.split_at(end).0, run));
    Function { names, lowering, optional: 0, repeats: false }
}

pub(super) const fn custom(names: &'static str, takes: &'static [Takes], lower: Lower) -> Function {
    Function { names, lowering: Lowering::Custom(takes, lower), optional: 0, repeats: false }
}

impl Function {
    pub(super) const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub(super) const fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    pub(super) const fn growing(mut self, estimate: Estimate) -> Self {
        if let Lowering::Simple(_, _, kernel) = &mut self.lowering {
            *kernel = kernel.growing(estimate);
        }
        self
    }

    pub(super) const fn keeping_order(mut self) -> Self {
        if let Lowering::Simple(_, _, kernel) = &mut self.lowering {
            *kernel = kernel.keeping_order();
        }
        self
    }

    pub(super) fn lower(&self, scope: Scope, name: &str, arguments: Vec<Typed>) -> Result<Expr> {
        let (Lowering::Simple(takes, ..) | Lowering::Custom(takes, _)) = self.lowering;
        let (count, least) = (arguments.len(), takes.len() - self.optional);
        if count < least || (count > takes.len() && !self.repeats) {
            return plan_err!(
                "{name} with {count} argument{} is not confirmed against Spark, and so is refused",
                if count == 1 { "" } else { "s" }
            );
        }
        let wanted = takes.iter().chain(takes.last().into_iter().cycle());
        let arguments = arguments
            .into_iter()
            .zip(wanted)
            .map(|(own, takes)| takes.fit(scope, name, own))
            .collect::<Result<Vec<_>>>()?;
        match self.lowering {
            Lowering::Simple(_, gives, kernel) => kernel.call(exprs(arguments), &gives.kind(scope)),
            Lowering::Custom(_, lower) => lower(scope, arguments),
        }
    }
}

pub(super) fn exprs(arguments: Vec<Typed>) -> Vec<Expr> {
    arguments.into_iter().map(|own| own.expr).collect()
}

/// For an argument that decides what is planned.
pub(super) fn written_text<'a>(argument: &'a Typed, what: &str) -> Result<&'a str> {
    argument.text().ok_or_else(|| plan_datafusion_err!("{what} must be written out as a string"))
}

impl Takes {
    pub(super) fn kind(self, scope: Scope) -> DataType {
        match self {
            Self::Boolean => Boolean,
            Self::Bytes => Binary,
            Self::Date => Date32,
            Self::Double | Self::Number => Float64,
            Self::Int => Int32,
            Self::Long => Int64,
            Self::Text => Utf8View,
            Self::TextArray => DataType::new_list(Utf8View, true),
            Self::Time | Self::AnyTime => scope.instant(),
            Self::Any => Null,
            Self::Array => DataType::new_list(Null, true),
        }
    }

    /// Spark casts an argument as it would for an INSERT, and text to anything.
    pub(super) fn fit(self, scope: Scope, function: &str, argument: Typed) -> Result<Typed> {
        let (own, wanted) = (usual(scope, &argument.kind), self.kind(scope));
        let fits = match (self, &own) {
            (Self::Any, _) => return Ok(argument),
            (Self::Array, List(_)) => return in_usual_type(scope, argument),
            (Self::Number, _) if own.is_numeric() => return in_usual_type(scope, argument),
            (Self::AnyTime, _) if own == WALL_CLOCK => return in_usual_type(scope, argument),
            (_, Null) => true,
            (Self::TextArray, List(item)) => !item.data_type().is_nested(),
            (Self::Array | Self::TextArray, _) => false,
            (Self::Text, _) => !own.is_nested() && !is_binary(&own),
            (_, Utf8View) => true,
            _ => {
                own == wanted
                    || (own.is_numeric() && wanted.is_numeric())
                    || (is_datetime(&own) && is_datetime(&wanted))
            }
        };
        if !fits {
            let wanted = if self == Self::Array { "an array".into() } else { name_of(&wanted) };
            return plan_err!("{function} takes {wanted}, and is given {}", name_of(&own));
        }
        Ok(Typed { expr: scope.coerce(argument, &wanted)?, kind: wanted })
    }
}
