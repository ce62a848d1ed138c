//! Turns DataFusion's expressions into what the pruner understands.

mod monotone;
mod written;

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use iceberg::spec::NestedFieldRef;
use icefold_expr::without_canonical;
use icefold_table::predicate::{Predicate, Test};
use icefold_table::schema::{ColumnPath, UTC, primitive_to_arrow};
use icefold_table::value::string_after;
use icefold_table::{Table, Value};
use serde_json::json;
pub(crate) use written::{Filter, choose_files};

use crate::session::error::Result;

/// Each value of a list that is compared with a function of a column takes a search. Of more, only the ends count.
const MAX_SEARCHES: usize = 16;

pub(crate) struct Translator<'a> {
    session: &'a dyn Session,
    fields: &'a [NestedFieldRef],
    schema: DFSchema,
    /// The parts that say nothing about bounds or partitions, and were taken to hold always.
    unknown: Vec<Expr>,
    /// A rewrite takes whole files, so choosing one too few harms nothing.
    is_for_rewrite: bool,
}

impl<'a> Translator<'a> {
    pub(crate) fn new(session: &'a dyn Session, fields: &'a [NestedFieldRef], schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            session,
            fields,
            schema: DFSchema::try_from(schema.clone())?,
            unknown: Vec::new(),
            is_for_rewrite: false,
        })
    }

    /// A predicate that holds for every row for which `expr` is true.
    pub(crate) fn translate(&mut self, expr: &Expr) -> Predicate {
        self.when(expr, true)
    }

    /// A predicate that holds for every row in which `operand` equals one of `values`. With `nulls_match`, a null does.
    pub(crate) fn among(&self, operand: &Expr, values: &ArrayRef, nulls_match: bool) -> Predicate {
        let exactly = || {
            let is_plain = |own: &ColumnPath| is_same_kind(&primitive_to_arrow(&own.kind, UTC), values.data_type());
            let column = self.column(operand).filter(|own| is_plain(own) && !values.data_type().is_floating())?;
            let listed = (0..values.len()).filter_map(|row| Value::from_array(values, row).transpose());
            Some(Predicate::is_in(column.id, listed.collect::<Result<Vec<_>, _>>().ok()?))
        };
        let end = |descending, op| {
            let first = sort_limit(values, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
            self.compare(operand, op, &ScalarValue::try_from_array(&first, 0).ok()?)
        };
        let by_ends = || Some(Predicate::All(vec![end(false, Operator::GtEq)?, end(true, Operator::LtEq)?]));
        let equal = exactly().or_else(by_ends).unwrap_or(Predicate::ALWAYS);
        if !nulls_match || values.logical_null_count() == 0 {
            return equal;
        }
        let is_null = self.column(operand).map_or(Predicate::ALWAYS, |column| Predicate::Test(column.id, Test::IsNull));
        Predicate::Any(vec![equal, is_null])
    }

    /// A predicate that holds for every row for which `expr` is `truth`, and so not null.
    fn when(&mut self, expr: &Expr, truth: bool) -> Predicate {
        match expr {
            Expr::Alias(alias) => self.when(&alias.expr, truth),
            Expr::Not(inner) => self.when(inner, !truth),
            Expr::IsTrue(inner) | Expr::IsFalse(inner) if truth => self.when(inner, matches!(expr, Expr::IsTrue(_))),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let parts = vec![self.when(left, truth), self.when(right, truth)];
                if (*op == Operator::And) == truth { Predicate::All(parts) } else { Predicate::Any(parts) }
            }
            Expr::Between(between) => {
                let (value, low, high) = (&*between.expr, (*between.low).clone(), (*between.high).clone());
                self.when(&value.clone().gt_eq(low).and(value.clone().lt_eq(high)), truth != between.negated)
            }
            _ => self.leaf(expr, truth).unwrap_or_else(|| {
                self.unknown.push(expr.clone());
                Predicate::ALWAYS
            }),
        }
    }

    fn leaf(&self, expr: &Expr, truth: bool) -> Option<Predicate> {
        let is_null = |operand, is_null| {
            Some(Predicate::Test(self.column(operand)?.id, if is_null { Test::IsNull } else { Test::NotNull }))
        };
        match expr {
            Expr::Literal(value, _) => {
                Some(if *value == ScalarValue::from(truth) { Predicate::ALWAYS } else { Predicate::NEVER })
            }
            Expr::IsNull(operand) => is_null(operand, truth),
            Expr::IsNotNull(operand) => is_null(operand, !truth),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let (operand, op, literal) = match (left.as_literal(), right.as_literal()) {
                    (_, Some(literal)) => (left, *op, literal),
                    (literal, _) => (
                        right,
                        op.swap()
                            .or(matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom).then_some(*op))?,
                        literal?,
                    ),
                };
                match if truth { op } else { op.negate()? } {
                    op @ (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) if literal.is_null() => {
                        is_null(operand, op == Operator::IsNotDistinctFrom)
                    }
                    Operator::IsNotDistinctFrom => self.compare(operand, Operator::Eq, literal),
                    Operator::IsDistinctFrom => Some(Predicate::Any(vec![
                        is_null(operand, true)?,
                        self.compare(operand, Operator::NotEq, literal)?,
                    ])),
                    op => self.compare(operand, op, literal),
                }
            }
            Expr::InList(list) => self.is_in(&list.expr, &list.list, truth != list.negated),
            Expr::Like(like) => self.like(like, truth != like.negated),
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("starts_with", [operand, prefix]) => {
                    Some(starts_with(self.column(operand)?.id, prefix.as_literal()?.try_as_str()??, truth))
                }
                ("isnan", [operand]) => {
                    self.compare(operand, if truth { Operator::Eq } else { Operator::NotEq }, &f64::NAN.into())
                }
                _ => self.compare(expr, Operator::Eq, &truth.into()),
            },
            _ => self.compare(expr, Operator::Eq, &truth.into()),
        }
    }

    /// The column that `expr` is, but for a cast that changes no value.
    fn column(&self, expr: &Expr) -> Option<ColumnPath> {
        let expr = without_canonical(expr).unwrap_or(expr);
        let Expr::Cast(cast) = expr else { return ColumnPath::by_name(self.fields, &column_names(expr)?).ok() };
        let column = self.column(&cast.expr)?;
        is_same_kind(&primitive_to_arrow(&column.kind, UTC), cast.field.data_type()).then_some(column)
    }

    fn value(column: &ColumnPath, literal: &ScalarValue) -> Option<Value> {
        let own = primitive_to_arrow(&column.kind, UTC);
        let literal = match literal {
            ScalarValue::LargeUtf8(text) => &ScalarValue::Utf8(text.clone()),
            other => other,
        };
        is_same_kind(&own, &literal.data_type()).then(|| Value::from_array(&literal.to_array().ok()?, 0).ok()?)?
    }

    fn compare(&self, operand: &Expr, op: Operator, literal: &ScalarValue) -> Option<Predicate> {
        let test: fn(Value) -> Test = match op {
            Operator::Eq => |value| Test::In(vec![value]),
            Operator::NotEq => |value| Test::NotIn(vec![value]),
            Operator::Lt => Test::Lt,
            Operator::LtEq => Test::LtEq,
            Operator::Gt => Test::Gt,
            Operator::GtEq => Test::GtEq,
            _ => return None,
        };
        match self.column(operand).and_then(|column| Some((column.id, Self::value(&column, literal)?))) {
            _ if literal.is_null() => Some(Predicate::NEVER),
            // DataFusion puts a NaN with its sign set below everything, and the scan never returns one.
            Some((_, Value::Float(number))) if number.is_nan() && number.is_sign_negative() => Some(Predicate::ALWAYS),
            // Bounds and rows tell -0.0 from 0.0, and such a comparison does not.
            Some((id, Value::Float(0.0))) if without_canonical(operand).is_some() => {
                let [below, above] = [-0.0, 0.0].map(Value::Float);
                Some(match op {
                    Operator::Eq => Predicate::is_in(id, [below, above]),
                    Operator::NotEq => Predicate::Test(id, Test::NotIn(vec![below, above])),
                    Operator::Lt | Operator::GtEq => Predicate::Test(id, test(below)),
                    _ => Predicate::Test(id, test(above)),
                })
            }
            Some((id, value)) => Some(Predicate::Test(id, test(value))),
            None => self.compare_monotone(without_canonical(operand).unwrap_or(operand), op, literal),
        }
    }

    fn is_in(&self, operand: &Expr, list: &[Expr], truth: bool) -> Option<Predicate> {
        let mut literals: Vec<&ScalarValue> = list.iter().map(Expr::as_literal).collect::<Option<_>>()?;
        if !truth && literals.iter().any(|literal| literal.is_null()) {
            return Some(Predicate::NEVER);
        }
        literals.retain(|literal| !literal.is_null());
        let direct = self.column(operand).and_then(|column| {
            let values = literals.iter().map(|literal| Self::value(&column, literal).filter(|value| !value.is_nan()));
            let mut values = values.collect::<Option<Vec<_>>>()?;
            let has_zero =
                without_canonical(operand).is_some() && values.iter().any(|own| matches!(own, Value::Float(0.0)));
            values.extend(has_zero.then_some(Value::Float(-0.0)));
            Some((column.id, values))
        });
        if direct.is_none() && self.column(operand).is_none() && literals.len() > MAX_SEARCHES {
            let order = |a: &&ScalarValue, b: &&ScalarValue| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
            let (least, most) = (literals.iter().copied().min_by(order)?, literals.iter().copied().max_by(order)?);
            let ends = [self.compare(operand, Operator::GtEq, least)?, self.compare(operand, Operator::LtEq, most)?];
            return Some(if truth { Predicate::All(ends.into()) } else { Predicate::ALWAYS });
        }
        let each = |op| literals.iter().map(|literal| self.compare(operand, op, literal)).collect::<Option<Vec<_>>>();
        match direct {
            Some((id, values)) if truth => Some(Predicate::is_in(id, values)),
            Some((id, values)) => Some(Predicate::Test(id, Test::NotIn(values))),
            None if truth => each(Operator::Eq).map(Predicate::Any),
            None => each(Operator::NotEq).map(Predicate::All),
        }
    }

    fn like(&self, like: &Like, truth: bool) -> Option<Predicate> {
        let id = self
            .column(&like.expr)
            .filter(|_| !like.case_insensitive && like.escape_char.is_none_or(|c| c == '\\'))?
            .id;
        let (mut prefix, mut rest) = (String::new(), like.pattern.as_literal()?.try_as_str()??);
        while let Some(next) = rest.chars().next() {
            let escaped =
                rest.strip_prefix('\\').and_then(|after| after.chars().next()).filter(|c| "%_\\".contains(*c));
            let Some(plain) = escaped.or(Some(next).filter(|c| !"%_\\".contains(*c))) else { break };
            prefix.push(plain);
            rest = &rest[plain.len_utf8() + usize::from(escaped.is_some())..];
        }
        match rest {
            "" => Some(Predicate::Test(id, (if truth { Test::In } else { Test::NotIn })(vec![Value::text(&prefix)]))),
            _ => (!prefix.is_empty() && (truth || rest == "%")).then(|| starts_with(id, &prefix, truth)),
        }
    }
}

/// The names of the column or struct field that `expr` is.
fn column_names(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Column(column) => Some(vec![column.name.clone()]),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (parent, names) = call.args.split_first()?;
            let names = names.iter().map(|name| Some(name.as_literal()?.try_as_str()??.to_owned()));
            column_names(parent)?.into_iter().map(Some).chain(names).collect()
        }
        _ => None,
    }
}

/// Whether values of a column's type `own` keep their [`Value`] in the type `other`.
fn is_same_kind(own: &DataType, other: &DataType) -> bool {
    use DataType::*;
    match (own, other) {
        (Utf8, Utf8 | Utf8View | LargeUtf8) | (Binary | FixedSizeBinary(_), Binary | BinaryView) => true,
        (Int32, Int64) | (Float32, Float64) => true,
        (Timestamp(own, Some(_)), Timestamp(other, Some(_))) => own == other,
        _ => own == other,
    }
}

fn starts_with(id: i32, prefix: &str, truth: bool) -> Predicate {
    if !truth {
        return Predicate::Test(id, Test::NotStartsWith(prefix.as_bytes().into()));
    }
    let tests = [Some(Test::GtEq(Value::text(prefix))), string_after(prefix).map(|end| Test::Lt(Value::text(&end)))];
    Predicate::All(tests.into_iter().flatten().map(|test| Predicate::Test(id, test)).collect())
}

/// A predicate as a REST catalog spells it, with its values left out, since reports are sent to others.
pub(crate) fn to_json(predicate: &Predicate, table: &Table) -> serde_json::Value {
    let joined = |parts: &[Predicate], kind: &str| {
        parts
            .iter()
            .map(|part| to_json(part, table))
            .reduce(|left, right| json!({"type": kind, "left": left, "right": right}))
    };
    let (id, test) = match predicate {
        Predicate::All(parts) => return joined(parts, "and").unwrap_or(true.into()),
        Predicate::Any(parts) => return joined(parts, "or").unwrap_or(false.into()),
        Predicate::Test(id, test) => (id, test),
    };
    let term = table.metadata().current_schema().name_by_field_id(*id);
    let compared = |kind: &str| json!({"type": kind, "term": term, "value": "(value)"});
    let listed = |kind: &str, count: usize| json!({"type": kind, "term": term, "values": vec!["(value)"; count]});
    match test {
        Test::IsNull => json!({"type": "is-null", "term": term}),
        Test::NotNull => json!({"type": "not-null", "term": term}),
        Test::Lt(_) => compared("lt"),
        Test::LtEq(_) => compared("lt-eq"),
        Test::Gt(_) => compared("gt"),
        Test::GtEq(_) => compared("gt-eq"),
        Test::NotStartsWith(_) => compared("not-starts-with"),
        Test::In(values) => listed("in", values.len()),
        Test::NotIn(values) => listed("not-in", values.len()),
    }
}
