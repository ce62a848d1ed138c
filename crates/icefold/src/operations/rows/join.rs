//! Joins a MERGE's source with its target, in bounded memory.
//!
//! The source is computed once and kept, so that every step sees the same rows. DataFusion's hash join does not
//! spill, so it is given as much of the source as fits. If that is not all, both sides are first divided by a hash of
//! their keys, and so the target is still read once. Without keys, it is read for each part of the source.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, find_out_reference_exprs};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::prelude::DataFrame;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icefold_base::bail;
use icefold_base::resources::Resources;
use icefold_table::schema::comparable_rows;

use super::decisions::Decisions;
use super::keys::Terms;
use super::located::{Located, Positions};
use super::sink::{Matches, Sink};
use super::spool::{Block, Spool, compacted};
use super::statement::Source;
use crate::session::error::Result;
use crate::session::resources;
use crate::tables::exec::lazy_table;

/// What the join's hash table takes for a row.
const BYTES_PER_ROW: usize = 48;
/// With more, blocks would be tiny. A part that is then too large is taken in several steps.
const MAX_PARTS: usize = 1024;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The columns that are needed of one side, and then its keys.
struct Side {
    qualifier: TableReference,
    schema: SchemaRef,
}

struct Join<'a> {
    state: SessionState,
    source: &'a Source,
    decisions: Decisions,
    matches: Matches,
    resources: Resources,
    /// How many bytes of the source are joined at once.
    room: usize,
}

fn weight(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| block.bytes + block.rows * BYTES_PER_ROW).sum()
}

/// Gives `sink` the pairs that match, and the rows of the source that match none.
pub(super) async fn run(
    state: &SessionState,
    source: &Source,
    target: &Located,
    fields: &Fields,
    matches: Matches,
    sink: &mut Sink,
) -> Result<()> {
    let (terms, resources) = (Terms::of(state, source, target)?, resources(&state.task_ctx()));
    let decisions = Decisions::new(target, fields, &source.matched, &source.unmatched);
    let room = (resources.memory_limit() / 10).min(1 << 30);
    let join = Join { state: with_source_in_memory(state), source, decisions, matches, resources, room };

    let keys = terms.keys.iter().map(|key| &key.of_source);
    let (of_source, mut rows) = join.read(state, LogicalPlanBuilder::new(source.rows.clone()), keys).await?;
    let (mut spool, mut blocks) = (Spool::new(&join.resources, room), Vec::new());
    while let Some(batch) = rows.try_next().await? {
        blocks.push(spool.put(&batch)?);
    }
    drop(rows);
    let mut wanted = target.rows(&terms.narrowing(state, &blocks, target).await?, Positions::new())?;
    if let Some(condition) = conjunction(terms.of_target.clone()) {
        wanted = wanted.filter(condition)?;
    }
    if weight(&blocks) <= room || terms.keys.is_empty() {
        return join.in_steps(&of_source, &blocks, &wanted, sink).await;
    }

    let parts = (weight(&blocks).div_ceil(room) * 5 / 4 + 1).min(MAX_PARTS);
    let kinds = of_source.schema.fields().iter().map(|field| field.data_type().clone());
    let kinds = Vec::from_iter(kinds.skip(of_source.schema.fields().len() - terms.keys.len()));
    let hasher = std::hash::RandomState::new();
    let source_parts = join.divide(read_all(blocks), &kinds, &hasher, parts).await?;
    drop(spool);
    let (of_target, rows) = join.read(state, wanted, terms.keys.iter().map(|key| &key.of_target)).await?;
    let target_parts = join.divide(rows, &kinds, &hasher, parts).await?;
    for (own, candidates) in source_parts.into_iter().zip(target_parts) {
        let candidates = lazy_table(of_target.schema.clone(), move || read_all(candidates.clone()))?;
        let candidates =
            LogicalPlanBuilder::scan(of_target.qualifier.clone(), provider_as_source(Arc::new(candidates)), None)?;
        join.in_steps(&of_source, &own, &candidates, sink).await?;
    }
    Ok(())
}

fn read_all(blocks: Vec<Block>) -> Batches {
    stream::iter(blocks).map(|block| block.read()).boxed()
}

/// A session whose joins hold their left side, and stream their right.
fn with_source_in_memory(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    let optimizer = &mut state.config_mut().options_mut().optimizer;
    (optimizer.join_reordering, optimizer.repartition_joins, optimizer.prefer_hash_join) = (false, false, true);
    state
}

impl Join<'_> {
    /// Every column that the condition or a clause refers to, from within a subquery too.
    fn needed(&self) -> HashSet<Column> {
        let mut needed = HashSet::new();
        for expr in self.decisions.exprs.iter().chain([&self.source.on]) {
            needed.extend(expr.column_refs().into_iter().cloned());
            let _ = expr.apply(|part| {
                let inner = match part {
                    Expr::ScalarSubquery(own) => &own.outer_ref_columns[..],
                    Expr::Exists(own) => &own.subquery.outer_ref_columns,
                    Expr::InSubquery(own) => &own.subquery.outer_ref_columns,
                    Expr::SetComparison(own) => &own.subquery.outer_ref_columns,
                    _ => &[],
                };
                for outer in inner.iter().flat_map(find_out_reference_exprs) {
                    if let Expr::OuterReferenceColumn(_, column) = outer {
                        needed.insert(column);
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        needed
    }

    /// Starts to compute one side.
    async fn read(
        &self,
        state: &SessionState,
        rows: LogicalPlanBuilder,
        keys: impl Iterator<Item = &Expr>,
    ) -> Result<(Side, Batches)> {
        let (needed, mut columns) = (self.needed(), rows.schema().columns());
        let Some(qualifier) = columns.first().and_then(|first| first.relation.clone()) else {
            bail!(Invalid, "the source of a MERGE needs a name; give it an alias")
        };
        // A batch needs a column to have rows.
        let first = columns[0].clone();
        columns.retain(|column| needed.contains(column));
        columns.extend(columns.is_empty().then_some(first));
        let keys = keys.enumerate().map(|(place, key)| key.clone().alias(format!("$key {place}")));
        let plan = rows.project(Vec::from_iter(columns.into_iter().map(Expr::Column).chain(keys)))?.build()?;
        let batches = DataFrame::new(state.clone(), plan).execute_stream().await?;
        let optional = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
        let schema = Arc::new(Schema::new(Vec::from_iter(batches.schema().fields().iter().map(optional))));
        let side = Side { qualifier, schema: schema.clone() };
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok((
            side,
            batches.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)).boxed(),
        ))
    }

    /// Joins `target` with the source's `blocks`, as many at a time as fit.
    async fn in_steps(
        &self,
        side: &Side,
        mut blocks: &[Block],
        target: &LogicalPlanBuilder,
        sink: &mut Sink,
    ) -> Result<()> {
        let kind = if self.source.unmatched.is_empty() { JoinType::Inner } else { JoinType::Left };
        while !blocks.is_empty() {
            let mut held = 0;
            let fitting = blocks.iter().take_while(|block| {
                held += weight(std::slice::from_ref(block));
                held <= self.room
            });
            let (now, later) = blocks.split_at(fitting.count().max(1));
            let rows =
                MemTable::try_new(side.schema.clone(), vec![now.iter().map(Block::read).collect::<Result<_>>()?])?;
            let rows = LogicalPlanBuilder::scan(side.qualifier.clone(), provider_as_source(Arc::new(rows)), None)?;
            let pairs = rows.join_on(target.plan().clone(), kind, [self.source.on.clone()])?;
            sink.take_all(&self.state, pairs, &self.decisions, self.matches).await?;
            blocks = later;
        }
        Ok(())
    }

    /// Spills `rows` in so many `parts`, by their last columns, which are keys of these `kinds`.
    async fn divide(
        &self,
        mut rows: Batches,
        kinds: &[DataType],
        hasher: &impl BuildHasher,
        parts: usize,
    ) -> Result<Vec<Vec<Block>>> {
        let (mut spool, mut divided) = (Spool::new(&self.resources, 0), vec![Vec::new(); parts]);
        let mut is_over = false;
        while !is_over {
            // Many batches at once, so that each part gets a block of some size.
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while bytes < (self.room / 2).min(parts << 20) && !is_over {
                let next = rows.try_next().await?.map(|batch| compacted(&batch)).transpose()?;
                bytes += next.as_ref().map_or(0, get_record_batch_memory_size);
                is_over = next.is_none();
                batches.extend(next);
            }
            let Some(first) = batches.first() else { break };
            let batch = concat_batches(first.schema_ref(), &batches)?;
            drop(batches);
            let keys = batch.columns()[batch.num_columns() - kinds.len()..].iter().zip(kinds);
            let keys = keys.map(|(key, kind)| arrow::compute::cast(key, kind)).collect::<Result<Vec<_>, _>>()?;
            let mut members = vec![Vec::new(); parts];
            for (key, row) in comparable_rows(&keys, |_| SortOptions::default())?.iter().zip(0u32..) {
                members[hasher.hash_one(key.data()) as usize % parts].push(row);
            }
            for (blocks, members) in divided.iter_mut().zip(members).filter(|part| !part.1.is_empty()) {
                blocks.push(spool.put(&take_record_batch(&batch, &UInt32Array::from(members))?)?);
            }
            tokio::task::yield_now().await;
        }
        Ok(divided)
    }
}
