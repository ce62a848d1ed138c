//! Rows on their way from a reader to a writer, held as narrowly as they can be.
//!
//! A flat column is kept in Parquet's physical form, as dictionary codes of one, two or four bytes wherever the
//! input had codes. Booleans and nested columns stay Arrow arrays.

mod bits;
mod block;
mod flat;
mod intern;
mod shared;
mod spool;
mod spools;
mod store;
mod values;
mod weights;
pub(crate) mod wire;

use arrow::array::{Array, ArrayRef, UInt32Array};
pub(crate) use block::Block;
pub(crate) use flat::{Flat, keep_used};
use icefold_base::resources::in_parallel;
use icefold_base::{Result, bail};
use icefold_table::schema::flatten;
pub(crate) use intern::{Limits, hardly_repeat, intern};
pub(crate) use shared::SharedDictionary;
pub(crate) use spool::{MAX_LOADED_BYTES, Router, Spool};
pub(crate) use spools::Spools;
pub(crate) use store::Store;
pub(crate) use values::{Physical, Values};
pub(crate) use weights::{Spread, Weights};

/// What a column's structures themselves take, which counts when rows are spread over thousands of partitions.
pub(crate) const COLUMN_OVERHEAD: usize = 256;

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every column is flat")]
pub(crate) enum Column {
    Flat(Flat),
    Arrow(ArrayRef),
}

/// Some rows.
#[derive(Debug, Clone)]
pub(crate) struct Chunk {
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: usize,
}

impl Column {
    pub(crate) fn new(array: &ArrayRef, physical: Option<Physical>) -> Result<Self> {
        Ok(match physical {
            Some(physical) => Self::Flat(Flat::new(array, physical)?),
            None => Self::Arrow(flatten(array)?),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        COLUMN_OVERHEAD
            + match self {
                Self::Flat(flat) => flat.bytes(),
                Self::Arrow(array) => {
                    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
                }
            }
    }

    pub(crate) fn gather(&self, rows: &[u32]) -> Result<Self> {
        Ok(match self {
            Self::Flat(flat) => Self::Flat(flat.gather(rows)?),
            Self::Arrow(array) => Self::Arrow(arrow::compute::take(array, &UInt32Array::from(rows.to_vec()), None)?),
        })
    }

    /// Joins `pieces`, with one dictionary for all if that stays within `limits`.
    pub(crate) fn unify(pieces: Vec<Self>, limits: Option<Limits>) -> Result<Self> {
        let (mut flats, mut arrays) = (Vec::new(), Vec::new());
        pieces.into_iter().for_each(|piece| match piece {
            Self::Flat(flat) => flats.push(flat),
            Self::Arrow(array) => arrays.push(array),
        });
        match (flats.is_empty(), arrays.is_empty()) {
            (false, true) => Ok(Self::Flat(Flat::unify(flats, limits)?)),
            (true, false) => {
                Ok(Self::Arrow(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
            }
            _ => bail!(Internal, "the pieces of a column are not of one kind"),
        }
    }
}

impl Chunk {
    /// The given rows, which are in ascending order.
    pub(crate) fn select(&self, rows: &[u32]) -> Result<Self> {
        if rows.len() == self.rows {
            return Ok(self.clone());
        }
        Ok(Self {
            columns: self.columns.iter().map(|column| column.gather(rows)).collect::<Result<_>>()?,
            rows: rows.len(),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.columns.iter().map(Column::bytes).sum()
    }

    /// The part of that in plain texts and nested columns. Every step copies those, and so they take twice the room.
    pub(crate) fn copied_bytes(&self) -> usize {
        let is_copied = |column: &&Column| match column {
            Column::Flat(flat) => flat.codes.is_none() && matches!(flat.values, Values::Bytes(_)),
            Column::Arrow(_) => true,
        };
        self.columns.iter().filter(is_copied).map(Column::bytes).sum()
    }

    /// What `join` makes of the pieces that `chunks` have of each column, on all cores.
    pub(crate) async fn join(
        chunks: Vec<Self>,
        join: impl Fn(usize, Vec<Column>) -> Result<Column> + Send + Sync + 'static,
    ) -> Result<Vec<Column>> {
        let width = chunks.first().map_or(0, |chunk| chunk.columns.len());
        let (mut all, mut values) = (Vec::from_iter((0..width).map(|place| (place, Vec::new()))), 0);
        for chunk in chunks {
            values += chunk.rows * width;
            all.iter_mut().zip(chunk.columns).for_each(|(pieces, own)| pieces.1.push(own));
        }
        // The widest first, so that the cores finish together.
        all.sort_by_cached_key(|(_, pieces)| std::cmp::Reverse(pieces.iter().map(Column::bytes).sum::<usize>()));
        let mut joined = in_parallel(all, values, move |(place, pieces)| Ok((place, join(place, pieces)?))).await?;
        joined.sort_by_key(|column| column.0);
        Ok(joined.into_iter().map(|column| column.1).collect())
    }

    /// The first `rows` rows, and the rest, which is not copied.
    pub(crate) fn split_at(&self, rows: usize) -> Result<(Self, Self)> {
        let left = self.rows - rows;
        let rest = self.columns.iter().map(|column| match column {
            Column::Flat(flat) => Column::Flat(flat.slice(rows, left)),
            Column::Arrow(array) => Column::Arrow(array.slice(rows, left)),
        });
        Ok((self.select(&Vec::from_iter(0..rows as u32))?, Self { columns: rest.collect(), rows: left }))
    }
}
