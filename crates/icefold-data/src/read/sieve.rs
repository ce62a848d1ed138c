//! Finds the few rows that an equality can match by reading its column first, so that the others are decoded only there.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use icefold_base::Result;
use icefold_storage::Ranges;
use icefold_table::Value;
use icefold_table::predicate::{Predicate, Test};
use icefold_table::schema::{LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID, Strings};
use parquet::arrow::arrow_reader::RowSelection;

use super::conform::Recipe;
use super::file_plan::FilePlan;
use super::prune::Selected;

/// Each value takes a pass over the column.
const MAX_VALUES: usize = 8;
/// With more matches than one row in this many, skipping between them costs more than it saves.
const ROWS_PER_MATCH: usize = 256;

/// The rows of `selected` that may match, if a test that all must pass leaves few.
pub(super) fn rows(plan: &FilePlan, data: &Ranges, selected: &Selected) -> Result<Option<Vec<Range<usize>>>> {
    if plan.reader.form.strings != Strings::Views {
        return Ok(None);
    }
    for (id, values) in equalities(&plan.reader.predicate) {
        if let Some(rows) = matching(plan, data, selected, id, values)? {
            return Ok(Some(rows));
        }
    }
    Ok(None)
}

fn equalities(predicate: &Predicate) -> Vec<(i32, &[Value])> {
    match predicate {
        Predicate::All(parts) => parts.iter().flat_map(equalities).collect(),
        Predicate::Any(parts) if parts.len() == 1 => equalities(&parts[0]),
        Predicate::Test(id, Test::In(values)) if values.len() <= MAX_VALUES => vec![(*id, values)],
        _ => Vec::new(),
    }
}

fn matching(
    plan: &FilePlan,
    data: &Ranges,
    selected: &Selected,
    id: i32,
    values: &[Value],
) -> Result<Option<Vec<Range<usize>>>> {
    // Lineage is filled in later, and floats have two zeros and many NaNs.
    let is_stored_as_compared = ![ROW_ID, LAST_UPDATED_SEQUENCE_NUMBER].contains(&id);
    let place = plan.reader.fields.iter().position(|field| field.id == id).filter(|_| is_stored_as_compared);
    let Some(part) = place.map(|place| &plan.columns[place]) else { return Ok(None) };
    let Recipe::Leaf(leaf, kind) = &part.recipe else { return Ok(None) };
    let group = plan.file.metadata.row_group(selected.row_group);
    // The column is decoded twice, which only the rest of a wider row pays for.
    if kind.is_floating() || plan.bytes_of(selected.row_group) < 2 * group.column(*leaf).compressed_size() as usize {
        return Ok(None);
    }
    let scalar = |value: &Value| Value::to_array(&[Some(value.clone())], kind).map(Scalar::new);
    let Ok(wanted) = values.iter().map(scalar).collect::<Result<Vec<_>>>() else { return Ok(None) };

    let (rows, mut leaves) = (group.num_rows() as usize, vec![None; plan.wanted.len()]);
    leaves[*leaf] = Some(kind.clone());
    let ranges = selected.rows.clone().unwrap_or_else(|| std::iter::once(0..rows).collect());
    let batches = plan
        .arrow_reader(data.clone(), &leaves)?
        .with_row_groups(vec![selected.row_group])
        .with_row_selection(RowSelection::from_consecutive_ranges(ranges.iter().cloned(), rows))
        .with_batch_size(4096)
        .build()?;
    let (mut places, mut read) = (Vec::new(), 0);
    for batch in batches {
        let batch = batch?;
        let column = part.make(&plan.stored, batch.columns(), &leaves, batch.num_rows())?;
        places.extend(equal_to_any(&column, &wanted)?.set_indices().map(|place| read + place));
        read += batch.num_rows();
        if places.len() > 8 + read / ROWS_PER_MATCH {
            return Ok(None);
        }
    }
    // The reader proper reports a row group that is shorter than its footer says.
    let is_whole = read == ranges.iter().map(ExactSizeIterator::len).sum::<usize>();
    Ok(is_whole.then(|| rows_at(&ranges, &places)))
}

fn equal_to_any(column: &ArrayRef, wanted: &[Scalar<ArrayRef>]) -> Result<BooleanBuffer> {
    wanted.iter().try_fold(BooleanBuffer::new_unset(column.len()), |found, value| {
        let equal = eq(column, value)?;
        let own = equal.nulls().map_or_else(|| equal.values().clone(), |nulls| equal.values() & nulls.inner());
        Ok(&found | &own)
    })
}

/// The rows at some ascending `places` among those of `ranges`.
fn rows_at(ranges: &[Range<usize>], places: &[usize]) -> Vec<Range<usize>> {
    let (mut rows, mut passed) = (ranges.iter().cloned().flatten(), 0);
    let row = |&place: &usize| rows.nth(place - std::mem::replace(&mut passed, place + 1));
    places.iter().filter_map(row).map(|row| row..row + 1).collect()
}
