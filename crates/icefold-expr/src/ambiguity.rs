//! Finds the forms that mean one thing in DataFusion's dialect and another in Spark's.
//!
//! A form that only one of them takes has one meaning, and so has one on which the other merely fails.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Sort, SortExpr, TryCast};

use crate::analyze::visible_columns;
use crate::respell::Spelling;
use crate::scope::is_datetime;
use crate::zone::{DAY_MICROS, has_changing_offset};

const NULL_ORDER: &str = "ORDER BY without NULLS FIRST or NULLS LAST, where Spark puts nulls at the other end";

const MIXED: &str = "text and another type as one result, where Spark casts the text";

/// Says which part of a statement has another meaning in Spark's dialect. `plan` is its plan in DataFusion's.
pub fn ambiguous_form(plan: &LogicalPlan, spelling: &Spelling) -> Result<Option<String>> {
    let mut found = spelling.ambiguous.clone();
    plan.apply_with_subqueries(|node| {
        let judge = Judge { schema: &*visible_columns(node)?, spelling };
        if let LogicalPlan::Limit(limit) = node
            && let Some(sort) = sort_within(&limit.input)
        {
            found = found.take().or(Judge { schema: sort.input.schema(), spelling }.order(&sort.expr));
        }
        if let LogicalPlan::Union(union) = node
            && union.inputs.iter().any(|input| is_made_text(input))
        {
            found.get_or_insert(MIXED.into());
        }
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                found = found.take().or_else(|| judge.form(part));
                Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            })
        })
    })?;
    Ok(found)
}

/// Whether a query of a UNION was given a projection that makes text of another type.
fn is_made_text(input: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(own) = input else { return false };
    let fields = own.schema.fields().iter().zip(own.input.schema().fields());
    let is_added = own.input.schema().field_names() == own.schema.field_names();
    is_added
        && fields.into_iter().any(|(now, before)| now.data_type().is_string() && is_other_than_text(before.data_type()))
}

fn is_other_than_text(kind: &DataType) -> bool {
    !kind.is_string() && !kind.is_null()
}

fn sort_within(plan: &LogicalPlan) -> Option<&Sort> {
    match plan {
        LogicalPlan::Sort(sort) => Some(sort),
        LogicalPlan::Projection(own) => sort_within(&own.input),
        _ => None,
    }
}

struct Judge<'a> {
    schema: &'a DFSchema,
    spelling: &'a Spelling,
}

impl Judge<'_> {
    fn kind(&self, expr: &Expr) -> DataType {
        expr.get_type(self.schema).unwrap_or(Null)
    }

    fn may_be_null(&self, expr: &Expr) -> bool {
        expr.nullable(self.schema).unwrap_or(true)
    }

    fn asks_if_null_is_nan(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if call.name() == "isnan" && call.args.iter().any(|own| self.may_be_null(own)))
    }

    fn are_mixed<'e>(&self, results: impl Iterator<Item = &'e Expr>) -> bool {
        let kinds = Vec::from_iter(results.map(|own| self.kind(own)));
        kinds.iter().any(DataType::is_string) && kinds.iter().any(is_other_than_text)
    }

    fn order(&self, keys: &[SortExpr]) -> Option<String> {
        let is_open = |key: &SortExpr| key.nulls_first != key.asc && self.may_be_null(&key.expr);
        (self.spelling.leaves_null_order_open && keys.iter().any(is_open)).then(|| NULL_ORDER.into())
    }

    fn form(&self, expr: &Expr) -> Option<String> {
        let why = match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.operator(left, *op, right)?,
            Expr::Cast(Cast { expr, field }) => self.cast(expr, field.data_type(), false)?,
            Expr::TryCast(TryCast { expr, field }) => self.cast(expr, field.data_type(), true)?,
            Expr::Case(case)
                if self.are_mixed(case.when_then_expr.iter().map(|own| &*own.1).chain(case.else_expr.as_deref())) =>
            {
                MIXED
            }
            Expr::ScalarFunction(call)
                if ["coalesce", "nvl"].contains(&call.name()) && self.are_mixed(call.args.iter()) =>
            {
                MIXED
            }
            Expr::ScalarFunction(call) => self.function(call.name(), &call.args)?,
            Expr::Not(test) if test.exists(|part| Ok(self.asks_if_null_is_nan(part))).unwrap_or(false) => {
                "NOT isnan, which in Spark is true for a null"
            }
            Expr::WindowFunction(call) => return self.order(&call.params.order_by),
            Expr::AggregateFunction(call) => match (call.func.name(), call.params.args.first()) {
                ("avg", Some(argument)) if self.kind(argument).is_decimal() => "avg of decimals, which Spark rounds",
                ("array_agg", Some(argument)) if self.may_be_null(argument) => {
                    "array_agg, where Spark leaves out nulls"
                }
                _ => return self.order(&call.params.order_by),
            },
            _ => return None,
        };
        Some(why.into())
    }

    fn operator(&self, left: &Expr, op: Operator, right: &Expr) -> Option<&'static str> {
        if op.is_logic_operator() {
            return None;
        }
        let (a, b) = (self.kind(left), self.kind(right));
        let changes_offset = matches!(&a, Timestamp(_, Some(zone)) if has_changing_offset(zone));
        let has_days_of_hours = matches!(right.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span))) if (span.nanoseconds / 1000).abs() >= DAY_MICROS);
        Some(match op {
            Operator::Divide if a.is_integer() && b.is_integer() => {
                "the operator / on integers, where Spark keeps the fraction"
            }
            Operator::Divide if a != Float64 && b != Float64 => {
                "the operator /, where Spark keeps another number of digits"
            }
            Operator::Minus if a == Date32 && b == Date32 => "a date minus a date, which in Spark is an interval",
            Operator::Plus | Operator::Minus if changes_offset && (has_days_of_hours || is_datetime(&b)) => {
                "a span of hours, where Spark counts 24 as a day even when clocks change"
            }
            Operator::BitwiseShiftLeft | Operator::BitwiseShiftRight => {
                "a shift of bits, which Spark keeps within its operand's type"
            }
            _ if matches!(a, Struct(_)) => "a comparison of structs, whose fields Spark pairs by place",
            Operator::StringConcat => [a, b].iter().find_map(as_text)?,
            _ => return None,
        })
    }

    fn cast(&self, operand: &Expr, to: &DataType, is_try: bool) -> Option<&'static str> {
        let from = self.kind(operand);
        Some(match (&from, to) {
            (Timestamp(..), _) if to.is_numeric() => "a CAST of a timestamp to a number, which in Spark is seconds",
            (_, Timestamp(..)) if from.is_numeric() => {
                "a CAST of a number to a timestamp, which in Spark is an instant"
            }
            _ if to.is_string() => as_text(&from)?,
            _ if is_try && from.is_string() => "TRY_CAST of text, where Spark takes other spellings",
            _ => return None,
        })
    }

    fn function(&self, name: &str, arguments: &[Expr]) -> Option<&'static str> {
        let literal = |place: usize| arguments.get(place)?.as_literal();
        let is_at_least =
            |place, least: i64| matches!(literal(place), Some(ScalarValue::Int64(Some(own))) if *own >= least);
        let part = literal(0).and_then(|own| own.try_as_str()?).unwrap_or_default().to_lowercase();
        let first = arguments.first().map_or(Null, |own| self.kind(own));
        Some(match (name, arguments.len()) {
            ("array_element", _) => "an index into an array, which Spark counts from 0",
            ("substr", _) if !is_at_least(1, 1) => {
                "substr from a place that may be below 1, which Spark counts from the end"
            }
            ("left" | "right", _) if !is_at_least(1, 0) => "left or right with a length that may be negative",
            ("concat", _) if arguments.iter().any(|own| self.may_be_null(own)) => {
                "concat, which in Spark is null if an argument is"
            }
            ("concat" | "concat_ws", _) => arguments.iter().find_map(|own| as_text(&self.kind(own)))?,
            ("ltrim" | "rtrim", 2) => "ltrim or rtrim with two arguments, which Spark takes in the other order",
            ("to_char", _) | ("to_date" | "to_timestamp", 2..) => {
                "a date pattern, which in Spark is spelled like yyyy-MM-dd"
            }
            ("to_date", _) if first.is_numeric() => "to_date of a number",
            ("from_unixtime", _) => "from_unixtime, which in Spark gives text",
            ("date_part", _) if ["dow", "isodow", "second", "seconds", "epoch", ""].contains(&&*part) => {
                "this part of a date, which Spark counts otherwise: its days of the week begin with Sunday as 1"
            }
            ("regexp_replace", _) => "regexp_replace, which in Spark replaces every match",
            ("log", 1) => "log with one argument, which in Spark is the natural logarithm",
            ("ln" | "log" | "log2" | "log10", _) => "a logarithm, which in Spark is null for 0 and below",
            ("round", _) if first.is_floating() => "round of a float, which Spark rounds by its decimal digits",
            ("initcap", _) => "initcap, for which Spark ends a word only at a space",
            ("array_has" | "array_position" | "array_remove", _) => {
                "a search in an array, where Spark treats nulls and repeats otherwise"
            }
            ("cardinality", _) => "cardinality, which in Spark counts only the outer elements",
            _ => return None,
        })
    }
}

fn as_text(kind: &DataType) -> Option<&'static str> {
    let is_other = kind.is_floating() || kind.is_nested() || matches!(kind, Timestamp(..) | Interval(_) | Duration(_));
    is_other.then_some("a float, timestamp or nested value as text, which Spark spells otherwise")
}
