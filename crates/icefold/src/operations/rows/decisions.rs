//! The query's last step, which says what becomes of each row, and the new rows that follow from its answer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, FilterBuilder, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, UInt32Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, lit};
use icefold_base::bail;
use icefold_table::schema::with_nulls_of;

use super::located::Located;
use super::statement::{Action, Assignment, Clause};
use crate::session::error::Result;

/// The places of the first columns: a row's file and position, if it is the target's, and the clause that takes it.
const FILE: usize = 0;
const POSITION: usize = 1;
const CLAUSE: usize = 2;

/// Some clauses, as one projection.
pub(super) struct Decisions {
    pub(super) exprs: Vec<Expr>,
    rules: Vec<Rule>,
    /// The table's columns.
    fields: Fields,
}

/// One clause, with the places in the projection of what its new rows are made from.
struct Rule {
    action: Action,
    /// For each column that an update leaves as it is, or changes only a part of.
    old_columns: Vec<Option<usize>>,
    /// With the path of each.
    values: Vec<(Vec<usize>, usize)>,
    row_id: Option<usize>,
}

/// The rows of a batch that one clause takes.
pub(super) struct Taken {
    pub(super) action: Action,
    pub(super) is_taken: BooleanArray,
}

fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    if branches.is_empty() {
        return otherwise.unwrap_or(lit(ScalarValue::UInt32(None)));
    }
    let branches = branches.into_iter().map(|(when, then)| (when.into(), then.into())).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

/// The number of the first of `clauses` that takes a row, counting from `first`.
fn first_that_holds(clauses: &[Clause], first: usize) -> Expr {
    let numbered = clauses.iter().zip(first as u32..);
    let conditional = numbered.clone().map_while(|(clause, number)| Some((clause.condition.clone()?, lit(number))));
    let otherwise = numbered.clone().find(|(clause, _)| clause.condition.is_none()).map(|(_, number)| lit(number));
    case(conditional.collect(), otherwise)
}

impl Decisions {
    /// `of_target` are the clauses for rows that have a location, and `inserts` those for the others.
    pub(super) fn new(target: &Located, fields: &Fields, of_target: &[Clause], inserts: &[Clause]) -> Self {
        let [file, position] = target.location();
        let mut taker = first_that_holds(of_target, 0);
        if !inserts.is_empty() {
            taker = case(vec![(position.clone().is_null(), first_that_holds(inserts, of_target.len()))], Some(taker));
        }
        let (mut exprs, mut rules) = (vec![file, position, taker.clone()], Vec::new());
        let mut place_of = |expr: Expr| {
            // Only columns are shared, since constants of different types can compare equal.
            let known = exprs.iter().position(|own| *own == expr).filter(|_| matches!(expr, Expr::Column(_)));
            known.unwrap_or_else(|| {
                exprs.push(expr);
                exprs.len() - 1
            })
        };
        for (Clause { action, assignments, .. }, number) in of_target.iter().chain(inserts).zip(0u32..) {
            // A value may fail for rows that its clause does not take.
            let guarded = |value: &Expr| match value {
                Expr::Column(_) | Expr::Literal(..) => value.clone(),
                _ if taker.as_literal().is_some() => value.clone(),
                _ => case(vec![(taker.clone().eq(lit(number)), value.clone())], None),
            };
            let values = assignments.iter().map(|Assignment { path, value }| (path.clone(), place_of(guarded(value))));
            let (values, updates) = (Vec::from_iter(values), *action == Action::Update);
            let is_kept = |column: usize| updates && assignments.iter().all(|own| own.path != [column]);
            let old = fields
                .iter()
                .enumerate()
                .map(|(column, field)| is_kept(column).then(|| place_of(target.column(field.name()))));
            let old_columns = old.collect();
            let row_id = target.row_id().filter(|_| updates).map(&mut place_of);
            rules.push(Rule { action: *action, old_columns, values, row_id });
        }
        let exprs = exprs.into_iter().enumerate().map(|(place, expr)| expr.alias(format!("${place}"))).collect();
        Self { exprs, rules, fields: fields.clone() }
    }

    /// The numbers of the rows' files, and their positions. Both are null for a row of the source alone.
    pub(super) fn locations(batch: &RecordBatch) -> [&UInt32Array; 2] {
        [FILE, POSITION].map(|place| batch.column(place).as_primitive())
    }

    /// For each clause, in order.
    pub(super) fn taken(&self, batch: &RecordBatch) -> Result<Vec<Taken>> {
        let takers = arrow::compute::cast(batch.column(CLAUSE), &DataType::UInt32)?;
        let takers = takers.as_primitive::<UInt32Type>();
        let taken = |(rule, number): (&Rule, u32)| {
            let is_taken = BooleanArray::from(Vec::from_iter(takers.iter().map(|taker| taker == Some(number))));
            Taken { action: rule.action, is_taken }
        };
        Ok(self.rules.iter().zip(0..).map(taken).collect())
    }

    /// The table's columns for the rows that `clause` has `taken`, and the row ids that they keep.
    pub(super) fn new_rows(
        &self,
        batch: &RecordBatch,
        clause: usize,
        taken: &Taken,
    ) -> Result<(Vec<ArrayRef>, ArrayRef)> {
        let (rule, filter) = (&self.rules[clause], FilterBuilder::new(&taken.is_taken).optimize().build());
        let column = |place: Option<usize>, kind: &DataType| match place {
            Some(place) => filter.filter(batch.column(place)),
            None => Ok(new_null_array(kind, filter.count())),
        };
        let mut columns = Vec::new();
        for (place, (field, old)) in self.fields.iter().zip(&rule.old_columns).enumerate() {
            let own = rule.values.iter().filter(|value| value.0[0] == place);
            let values = own.map(|(path, at)| Ok((&path[1..], filter.filter(batch.column(*at))?)));
            let values = values.collect::<Result<Vec<_>>>()?;
            let old = match &values[..] {
                [([], whole)] => whole.clone(),
                _ => column(*old, field.data_type())?,
            };
            columns.push(assigned(field, field.name(), old, &values)?);
        }
        Ok((columns, column(rule.row_id, &DataType::Int64)?))
    }
}

/// The values of `field`, which messages call `name`: `old`, with `values` at their paths within it.
///
/// A struct that is null gets a value once any of its fields is set, as in Spark.
fn assigned(field: &Field, name: &str, old: ArrayRef, values: &[(&[usize], ArrayRef)]) -> Result<ArrayRef> {
    let new = match (values, field.data_type()) {
        ([], _) => old,
        ([([], whole)], kind) => cast_with_options(whole, kind, &CastOptions { safe: false, ..Default::default() })?,
        (_, DataType::Struct(fields)) => {
            let mut parts = Vec::new();
            for (place, (inner, part)) in fields.iter().zip(old.as_struct().columns()).enumerate() {
                let own = values.iter().filter(|value| value.0.first() == Some(&place));
                let own = Vec::from_iter(own.map(|(path, value)| (&path[1..], value.clone())));
                parts.push(assigned(
                    inner,
                    &format!("{name}.{}", inner.name()),
                    with_nulls_of(part, old.nulls())?,
                    &own,
                )?);
            }
            Arc::new(StructArray::try_new(fields.clone(), parts, None)?)
        }
        _ => bail!(Internal, "{name} has no fields"),
    };
    if !field.is_nullable() && new.logical_null_count() > 0 {
        bail!(Invalid, "column {name} is required, and cannot be null");
    }
    Ok(new)
}
