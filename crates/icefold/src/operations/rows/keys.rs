//! What a MERGE's `ON` says of the target by itself, and through the values of the source's keys.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use icefold_table::predicate::Predicate;
use icefold_table::scan::Pruner;

use super::located::Located;
use super::spool::Block;
use super::statement::Source;
use crate::expressions::filter::Translator;
use crate::session::error::Result;
use crate::tables::catalog::Narrowing;

/// How many rows' keys are held against the files' bounds at once, as far as they fit in these bytes.
const ROWS_AT_ONCE: usize = 128 << 10;
const BYTES_AT_ONCE: usize = 8 << 20;

/// Two expressions of one type that are equal in every pair of rows that match.
pub(super) struct Key {
    pub(super) of_source: Expr,
    pub(super) of_target: Expr,
    nulls_match: bool,
}

/// The terms of `ON` that can be used before the join.
#[derive(Default)]
pub(super) struct Terms {
    pub(super) keys: Vec<Key>,
    pub(super) of_target: Vec<Expr>,
}

fn has_subquery(expr: &Expr) -> Result<bool> {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    Ok(expr.exists(|part| Ok(matches!(part, ScalarSubquery(_) | Exists(_) | InSubquery(_) | SetComparison(_))))?)
}

impl Terms {
    pub(super) fn of(state: &SessionState, source: &Source, target: &Located) -> Result<Self> {
        let of_target = DFSchema::try_from_qualified_schema(target.qualifier.clone(), &target.schema())?;
        let (of_source, mut terms) = (source.rows.schema(), Self::default());
        let both = Arc::new(of_source.join(&of_target)?);
        let is_of = |expr: &Expr, side: &DFSchema| expr.column_refs().iter().all(|column| side.has_column(column));
        for term in split_conjunction(&source.on) {
            if term.is_volatile() || has_subquery(term)? {
                continue;
            } else if is_of(term, &of_target) {
                terms.of_target.push(term.clone());
                continue;
            }
            let exact = icefold_expr::constant_folded(state, term.clone(), &both)?;
            let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
                exact
            else {
                continue;
            };
            let (first, second) = if is_of(&left, of_source) { (*left, *right) } else { (*right, *left) };
            if is_of(&first, of_source) && is_of(&second, &of_target) {
                terms.keys.push(Key { of_source: first, of_target: second, nulls_match: op != Operator::Eq });
            }
        }
        Ok(terms)
    }

    /// Which of the target's rows the `source` can match. Its keys are the last columns of its blocks.
    pub(super) async fn narrowing(
        &self,
        state: &SessionState,
        source: &[Block],
        target: &Located,
    ) -> Result<Narrowing> {
        if self.keys.is_empty() {
            return Ok(Narrowing::default());
        }
        let (schema, table) = (target.provider.schema(), &target.table);
        let mut translator = Translator::new(state, target.provider.fields(), &schema)?;
        let mut blocks = source.iter().peekable();
        let first = self.among(&translator, &mut blocks)?;
        if blocks.peek().is_none() {
            return Ok(Narrowing { predicates: vec![first], files: None });
        }
        // So many keys make too large a predicate. They are held against the files a part at a time.
        let mut own = Vec::new();
        for term in &self.of_target {
            let schema = Arc::new(DFSchema::try_from_qualified_schema(target.qualifier.clone(), &schema)?);
            own.push(translator.translate(&icefold_expr::constant_folded(state, term.clone(), &schema)?));
        }
        let (head, ids) = (table.head(&target.branch)?, Vec::from_iter(first.tests().iter().map(|test| test.0)));
        let mut unmatched = table.plan_scan(head.map(Arc::as_ref), &Predicate::All(own), &ids).await?.tasks;
        let (mut files, mut ranges, mut next) = (HashSet::new(), Vec::new(), Some(first));
        while let Some(predicate) = next {
            let pruner = Pruner::new(table, &predicate);
            files.extend(
                unmatched.extract_if(.., |task| pruner.keeps_file(task.file())).map(|task| task.file().path.clone()),
            );
            if unmatched.is_empty() {
                return Ok(Narrowing::default());
            }
            ranges.push(predicate.shortened());
            next = blocks.peek().is_some().then(|| self.among(&translator, &mut blocks)).transpose()?;
            tokio::task::yield_now().await;
        }
        Ok(Narrowing { predicates: vec![Predicate::Any(ranges)], files: Some(Arc::new(files)) })
    }

    /// Holds for the rows that the next few of `blocks` can match.
    fn among<'a>(&self, translator: &Translator, blocks: &mut impl Iterator<Item = &'a Block>) -> Result<Predicate> {
        let (mut columns, mut rows, mut bytes) = (vec![Vec::<ArrayRef>::new(); self.keys.len()], 0, 0);
        while rows < ROWS_AT_ONCE
            && bytes < BYTES_AT_ONCE
            && let Some(block) = blocks.next()
        {
            let batch = block.read()?;
            for (all, keys) in columns.iter_mut().zip(&batch.columns()[batch.num_columns() - self.keys.len()..]) {
                // A copy, which lets go of the rest of the block.
                let keys = arrow::compute::cast(keys, &without_views(keys.data_type()))?;
                let keys = arrow::compute::concat(&[&keys, &keys.slice(0, 0)])?;
                bytes += keys.get_array_memory_size();
                all.push(keys);
            }
            rows += block.rows;
        }
        if rows == 0 {
            return Ok(Predicate::NEVER);
        }
        let among = |(key, parts): (&Key, Vec<ArrayRef>)| {
            let values = arrow::compute::concat(&Vec::from_iter(parts.iter().map(Arc::as_ref)))?;
            Ok(translator.among(&key.of_target, &values, key.nulls_match))
        };
        Ok(Predicate::All(self.keys.iter().zip(columns).map(among).collect::<Result<_>>()?))
    }
}

fn without_views(kind: &arrow::datatypes::DataType) -> arrow::datatypes::DataType {
    use arrow::datatypes::DataType::{Binary, BinaryView, Utf8, Utf8View};
    match kind {
        Utf8View => Utf8,
        BinaryView => Binary,
        other => other.clone(),
    }
}
