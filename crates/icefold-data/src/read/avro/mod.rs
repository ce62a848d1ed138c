//! Reads an Avro data file, block by block.
//!
//! arrow-avro takes a file that is cut short for a whole one, checks no block's marker, and drops field ids.

mod column;
mod types;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use async_trait::async_trait;
use bytes::{Buf, Bytes};
use icefold_base::{Result, bail};
use icefold_storage::{Source, Storage};
use icefold_table::avro::{Decoder, Header, Schema, damaged};

use self::column::Column;
use super::file_schema::has_ids;
use super::old_times::Doubts;
use super::row_file::RowFile;

/// What is fetched at once, unless a block is larger.
const WINDOW: u64 = 2 << 20;
/// What a block's count and length take at most.
const BLOCK_HEAD: u64 = 20;
const MARKER: u64 = 16;

pub(super) struct AvroFile {
    source: Source,
    header: Header,
    fields: Fields,
    doubts: Doubts,
    /// By top-level column, those that are read.
    columns: Vec<Option<Column>>,
    /// Where the next block begins, and the bytes from there on that are at hand.
    next_block: (u64, Bytes),
    /// The block that is being read, with the place of its next record and how many are left.
    block: (Vec<u8>, usize, u64),
    rows: u64,
}

impl AvroFile {
    pub(super) async fn open(storage: &Storage, location: &Arc<str>, size: u64) -> Result<Self> {
        let mut source = Source::open(storage, location, size).await?;
        let mut start = source.read_first(|size| 0..size.min(WINDOW)).await?;
        let header = loop {
            match Header::parse(&start) {
                Err(_) if (start.len() as u64) < source.size().min(32 * WINDOW) => {
                    start = source.read(0..source.size().min(4 * start.len() as u64)).await?;
                }
                header => break header?,
            }
        };
        let fields = types::fields(header.get("avro.schema").unwrap_or_default())?;
        let is_gregorian = has_ids(&fields)
            || (header.get("org.apache.spark.version").is_some_and(|version| version >= &b"3"[..])
                && header.get("org.apache.spark.legacyDateTime").is_none());
        Ok(Self {
            columns: fields.iter().map(|_| None).collect(),
            next_block: (header.length as u64, start.slice(header.length..)),
            doubts: Doubts { calendar: !is_gregorian, zone: false },
            source,
            header,
            fields,
            block: Default::default(),
            rows: 0,
        })
    }

    /// Has so many bytes of the next block at hand, as far as the file goes.
    async fn fetch(&mut self, bytes: u64) -> Result<()> {
        let (start, held) = &mut self.next_block;
        if (held.len() as u64) < bytes.min(self.source.size() - *start) {
            *held = self.source.read(*start..self.source.size().min(start.saturating_add(bytes.max(WINDOW)))).await?;
        }
        Ok(())
    }

    async fn open_next_block(&mut self) -> Result<()> {
        self.fetch(BLOCK_HEAD).await?;
        let mut head = Decoder::new(&self.next_block.1);
        let length = head.long().and_then(|_| u64::try_from(head.long()?).ok()).ok_or_else(damaged)?;
        self.fetch(BLOCK_HEAD + length + MARKER).await?;
        let (start, held) = &mut self.next_block;
        let mut blocks = Decoder::new(held);
        self.block.2 = self.header.read_block(&mut blocks, &mut self.block.0).ok_or_else(damaged)?;
        let taken = held.len() - blocks.remaining();
        (*start, self.block.1) = (*start + taken as u64, 0);
        held.advance(taken);
        Ok(())
    }

    /// Decodes up to so many `rows` of the open block, and says how many.
    fn decode(&mut self, rows: u64) -> Result<u64> {
        let Schema::Record(stored) = &self.header.schema else { bail!(Corrupt, "its rows are no records") };
        let (bytes, place, left) = &mut self.block;
        let (mut decoder, rows) = (Decoder::new(&bytes[*place..]), rows.min(*left));
        for _ in 0..rows {
            for (field, column) in stored.iter().zip(&mut self.columns) {
                match column {
                    Some(column) => column.push(&mut decoder, &field.schema),
                    None => decoder.skip(&field.schema),
                }
                .ok_or_else(damaged)?;
            }
        }
        (*place, *left) = (bytes.len() - decoder.remaining(), *left - rows);
        if *left == 0 && *place < bytes.len() { Err(damaged()) } else { Ok(rows) }
    }
}

#[async_trait]
impl RowFile for AvroFile {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn stripes(&self) -> Option<Vec<u64>> {
        None
    }

    /// A row's position is known only from the start, so the first split has all of them.
    fn select(&mut self, columns: Vec<usize>, bytes: &Range<u64>) {
        columns.into_iter().for_each(|place| self.columns[place] = Some(Column::new(&self.fields[place])));
        if bytes.start > 0 {
            self.next_block = (self.source.size(), Bytes::new());
        }
    }

    async fn next(&mut self, rows: usize) -> Result<Option<(Vec<ArrayRef>, Range<u64>)>> {
        let (first, end) = (self.rows, self.rows + rows as u64);
        while self.rows < end && (self.block.2 > 0 || self.next_block.0 < self.source.size()) {
            if self.block.2 == 0 {
                self.open_next_block().await?;
            }
            self.rows += self.decode(end - self.rows)?;
        }
        let mut arrays = Vec::new();
        for (field, column) in self.fields.iter().zip(&mut self.columns) {
            let Some(column) = column else { continue };
            let values = column.finish()?;
            self.doubts.check(field.name(), &values)?;
            arrays.push(values);
        }
        Ok((self.rows > first).then_some((arrays, first..self.rows)))
    }
}
