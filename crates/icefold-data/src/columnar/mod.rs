//! Rows on their way from a reader to a writer, held as narrowly as they can be.
//!
//! A flat column is kept in Parquet's physical form, as dictionary codes of one, two or four bytes wherever the
//! input had codes. Booleans and nested columns stay Arrow arrays.

mod flat;
mod intern;
mod shared;
mod spill;
mod spool;
mod values;
pub(crate) mod wire;

use arrow::array::{Array, ArrayRef, UInt32Array};
pub(crate) use flat::Flat;
use icefold_base::resources::in_parallel;
use icefold_base::{Result, bail};
use icefold_table::schema::flatten;
pub(crate) use intern::{Limits, intern};
pub(crate) use shared::SharedDictionary;
pub(crate) use spool::{Dictionaries, Spool, Spools};
pub(crate) use values::{Physical, Values};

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
        // What the structures themselves take, which counts when rows are spread over thousands of partitions.
        const OVERHEAD: usize = 256;
        OVERHEAD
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

    /// The rows of each of `parts`, a column at a time on all cores.
    pub(crate) async fn scatter<K>(self, parts: Vec<(K, Vec<u32>)>) -> Result<Vec<(K, Self)>> {
        let (keys, rows): (Vec<K>, Vec<Vec<u32>>) = parts.into_iter().unzip();
        let mut chunks: Vec<Self> = rows.iter().map(|rows| Self { columns: Vec::new(), rows: rows.len() }).collect();
        let values = self.rows * self.columns.len();
        let gather = move |column: Column| rows.iter().map(|rows| column.gather(rows)).collect::<Result<Vec<_>>>();
        for pieces in in_parallel(self.columns, values, gather).await? {
            chunks.iter_mut().zip(pieces).for_each(|(chunk, piece)| chunk.columns.push(piece));
        }
        Ok(keys.into_iter().zip(chunks).collect())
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
