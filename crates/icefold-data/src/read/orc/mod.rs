//! Reads an ORC file, stripe by stripe. orc-rust decodes the columns.

mod stripe;
mod tail;
mod types;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use async_trait::async_trait;
use icefold_base::Result;
use icefold_storage::{Source, Storage};
use icefold_table::Value;
use orc_rust::proto::Type;
use orc_rust::proto::r#type::Kind;

use self::stripe::StripeReader;
use self::tail::{Tail, end_of_type};
use super::row_file::RowFile;
use crate::measured::{Bounds, Measured};

/// An open ORC file.
pub struct OrcFile {
    source: Source,
    tail: Tail,
    fields: Fields,
    /// The places of the columns that are read.
    columns: Vec<usize>,
    /// The stripes that are still to be read, each with the position of its first row.
    waiting: VecDeque<(usize, u64)>,
    current: Option<StripeReader>,
}

impl OrcFile {
    /// Opens a file that is said to have `size` bytes.
    pub async fn open(storage: &Storage, location: &Arc<str>, size: u64) -> Result<Self> {
        let mut source = Source::open(storage, location, size).await?;
        let tail = Tail::read(&mut source).await?;
        let fields = types::fields(&tail.footer.types)?;
        Ok(Self { source, tail, fields, columns: Vec::new(), waiting: VecDeque::new(), current: None })
    }

    /// Its columns, with any field ids as the parquet crate gives them.
    pub fn columns(&self) -> &Fields {
        &self.fields
    }

    /// Where each stripe begins, and its rows.
    pub fn stripe_starts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.tail.footer.stripes.iter().map(|own| (own.offset(), own.number_of_rows()))
    }

    /// What the footer says of each primitive column, as far as every writer has got it right.
    pub fn measures(&self) -> Vec<Measured> {
        let (footer, rows) = (&self.tail.footer, self.tail.footer.number_of_rows() as i64);
        let leaves = footer.types.iter().enumerate().skip(1).filter(|own| own.1.subtypes.is_empty());
        let measure = |(column, kind): (usize, &Type)| {
            let unknown = Measured { size: 0, values: rows, nulls: None, nans: None, bounds: Bounds::Unknown };
            let is_top_level = footer.types[0].subtypes.contains(&(column as u32));
            let Some(stats) = footer.statistics.get(column).filter(|_| is_top_level) else { return unknown };
            let whole = |low: Option<i64>, high: Option<i64>| Some([low?, high?].map(|own| Value::Int(own.into())));
            let bounds = match (&stats.int_statistics, &stats.date_statistics, &stats.string_statistics) {
                (Some(own), ..) => whole(own.minimum, own.maximum),
                (_, Some(own), _) => whole(own.minimum.map(i64::from), own.maximum.map(i64::from)),
                // The first writers merged those of stripes wrongly, and a `char` is read without its padding.
                (.., Some(own)) if self.tail.writer_version > 0 && kind.kind() != Kind::Char => {
                    let both = own.minimum.as_ref().zip(own.maximum.as_ref());
                    both.map(|(low, high)| [low, high].map(|own| Value::Bytes(own.as_bytes().into())))
                }
                _ => None,
            };
            let nulls =
                stats.number_of_values.and_then(|count| rows.checked_sub_unsigned(count)).filter(|own| *own >= 0);
            let bounds = match bounds {
                _ if nulls == Some(rows) => Bounds::Empty,
                Some([low, high]) if low <= high => Bounds::Between(low, high),
                _ => Bounds::Unknown,
            };
            Measured { size: stats.bytes_on_disk() as i64, nulls, bounds, ..unknown }
        };
        leaves.map(measure).collect()
    }

    /// Reads all dates, times and `char`s. Fails if one cannot be read as it was meant, and gives a column with padding.
    pub async fn check_values(mut self) -> Result<Option<String>> {
        let (types, mut padded_column) = (&self.tail.footer.types, None);
        let is_doubtful =
            |own: &Type| matches!(own.kind(), Kind::Date | Kind::Timestamp | Kind::TimestampInstant | Kind::Char);
        let roots = types[0].subtypes.iter().map(|&root| root as usize);
        let within = roots.map(|root| &types[root..end_of_type(types, root, 0).unwrap_or(root)]);
        let columns = within.enumerate().filter(|own| own.1.iter().any(is_doubtful)).map(|own| own.0).collect();
        self.select(columns, &(0..u64::MAX));
        while !self.columns.is_empty() && self.next(8192).await?.is_some() {
            padded_column = padded_column.or(self.current.as_mut().and_then(|stripe| stripe.padded_column.take()));
            tokio::task::coop::consume_budget().await;
        }
        Ok(padded_column)
    }
}

#[async_trait]
impl RowFile for OrcFile {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn stripes(&self) -> Option<Vec<u64>> {
        Some(self.stripe_starts().map(|own| own.1).collect())
    }

    fn select(&mut self, columns: Vec<usize>, bytes: &Range<u64>) {
        let (mut first_row, mut waiting) = (0, VecDeque::new());
        for (place, (start, rows)) in self.stripe_starts().enumerate() {
            waiting.extend((bytes.contains(&start) && rows > 0).then_some((place, first_row)));
            first_row += rows;
        }
        (self.columns, self.waiting) = (columns, waiting);
    }

    async fn next(&mut self, rows: usize) -> Result<Option<(Vec<ArrayRef>, Range<u64>)>> {
        loop {
            if let Some(read) = self.current.as_mut().map(|stripe| stripe.next(rows)).transpose()?.flatten() {
                return Ok(Some(read));
            }
            self.current = None;
            let Some((place, first_row)) = self.waiting.pop_front() else { return Ok(None) };
            let (file, stripe) = ((&self.source, &self.tail), &self.tail.footer.stripes[place]);
            self.current = Some(StripeReader::open(file, stripe, &self.fields, &self.columns, first_row).await?);
        }
    }
}
