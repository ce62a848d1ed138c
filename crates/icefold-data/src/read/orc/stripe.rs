//! Reads one stripe of an ORC file, batch by batch.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array};
use arrow::datatypes::{DataType, Fields};
use bytes::Bytes;
use icefold_base::{Result, bail};
use icefold_storage::{Ranges, Source};
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::error::OrcError;
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{StripeFooter, StripeInformation, Type};
use orc_rust::stripe::{Stripe, StripeMetadata};
use parquet::file::reader::ChunkReader as _;

use super::tail::{self, Tail, damaged, end_of_type};
use super::types::has;
use crate::read::file_schema::has_ids;
use crate::read::old_times::Doubts;

pub(super) struct StripeReader {
    columns: Vec<Column>,
    doubts: Doubts,
    /// The positions of the rows that are still to be read.
    left: Range<u64>,
    /// A column of which padding has been taken off.
    pub(super) padded_column: Option<String>,
}

struct Column {
    name: String,
    decoder: Box<dyn ArrayBatchDecoder>,
    /// For each of its leaves, whether it is a `char`.
    is_padded: Vec<bool>,
}

/// The parts of a stripe that orc-rust asks for.
struct Fetched {
    data: Ranges,
    /// Where the streams of values lie. The indexes before them are not needed.
    values: Range<u64>,
    footer: Bytes,
}

impl orc_rust::reader::ChunkReader for Fetched {
    type T = io::Empty;

    fn len(&self) -> u64 {
        self.values.end
    }

    fn get_read(&self, _start: u64) -> io::Result<Self::T> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        match start {
            _ if start < self.values.start || length == 0 => Ok(Bytes::new()),
            _ if start == self.values.end => Ok(self.footer.clone()),
            _ => self.data.get_bytes(start, length as usize).map_err(io::Error::other),
        }
    }
}

impl StripeReader {
    /// For the columns at `places` among `fields`.
    pub(super) async fn open(
        (source, tail): (&Source, &Tail),
        about: &StripeInformation,
        fields: &Fields,
        places: &[usize],
        first_row: u64,
    ) -> Result<Self> {
        let mut doubts = Doubts { calendar: !has_ids(fields), zone: false };
        let left = first_row..first_row + about.number_of_rows();
        if places.is_empty() {
            return Ok(Self { columns: Vec::new(), doubts, left, padded_column: None });
        }
        let (types, start) = (&tail.footer.types, about.offset() + about.index_length());
        let values = start..start + about.data_length();
        let stored = source.read(values.end..values.end + about.footer_length()).await?;
        let mut footer: StripeFooter = tail::decode(stored, &tail.metadata)?;
        let is_wall_clock = |kind: &DataType| matches!(kind, DataType::Timestamp(_, None));
        let has_times = places.iter().any(|&place| has(fields[place].data_type(), &is_wall_clock));
        footer.writer_timezone = changing_zone(footer.writer_timezone.filter(|_| has_times))?;
        doubts.zone = footer.writer_timezone.is_some();

        let within = |&place: &usize| {
            let root = types[0].subtypes[place] as usize;
            root..end_of_type(types, root, 0).unwrap_or(root)
        };
        let wanted = Vec::from_iter(places.iter().map(within));
        let ranges = streams(&footer, about.offset(), &values, &wanted)?;
        let footer = tail::encode(&footer, tail.metadata.compression().is_some()).into();
        let mut fetched = Fetched { data: source.fetch(&ranges).await?, values, footer };
        let root = tail.metadata.root_data_type();
        let projected = root.project(&ProjectionMask::roots(root, wanted.iter().map(|own| own.start)));
        let about = StripeMetadata::try_from(about).map_err(damaged)?;
        let stripe = Stripe::new(&mut fetched, &tail.metadata, &projected, &about).map_err(damaged)?;
        drop(fetched);

        let mut columns = Vec::new();
        for ((stored, &place), own) in stripe.columns().iter().zip(places).zip(wanted) {
            let leaves = types[own].iter().filter(|kind| kind.subtypes.is_empty());
            columns.push(Column {
                name: fields[place].name().clone(),
                decoder: array_decoder_factory(stored, fields[place].data_type(), &stripe).map_err(damaged)?,
                is_padded: leaves.map(|kind: &Type| kind.kind() == Kind::Char).collect(),
            });
        }
        Ok(Self { columns, doubts, left, padded_column: None })
    }

    pub(super) fn next(&mut self, rows: usize) -> Result<Option<(Vec<ArrayRef>, Range<u64>)>> {
        let positions = self.left.start..self.left.end.min(self.left.start + rows as u64);
        if positions.is_empty() {
            return Ok(None);
        }
        self.left.start = positions.end;
        let mut arrays = Vec::new();
        for Column { name, decoder, is_padded } in &mut self.columns {
            let values = match decoder.next_batch((positions.end - positions.start) as usize, None) {
                Err(OrcError::DecodeTimestamp { .. }) => bail!(
                    Unsupported,
                    "column {name} has a time that is finer than a microsecond, out of range, or before 1970 with a \
                     negative fraction, and that would change; write it again as Parquet"
                ),
                decoded => decoded.map_err(damaged)?,
            };
            self.doubts.check(name, &values)?;
            if !is_padded.contains(&true) {
                arrays.push(values);
                continue;
            }
            let shorter = trimmed(values.clone(), &mut is_padded.iter())?;
            self.padded_column = self.padded_column.take().or_else(|| (shorter != values).then(|| name.clone()));
            arrays.push(shorter);
        }
        Ok(Some((arrays, positions)))
    }
}

/// The writer's zone, unless it has one offset. Times are then stored as they would be in UTC.
fn changing_zone(zone: Option<String>) -> Result<Option<String>> {
    let is_fixed = |zone: &str| {
        let offset = ["Etc/", "GMT", "UTC"].iter().fold(zone, |rest, start| rest.trim_start_matches(start));
        offset.is_empty() || offset.starts_with(['+', '-'])
    };
    match zone {
        Some(zone) if is_fixed(&zone) => Ok(None),
        Some(zone) if zone.parse::<arrow::array::timezone::Tz>().is_err() => {
            bail!(
                Unsupported,
                "its times are in the zone {}, which is not known",
                icefold_base::config::one_line(&zone)
            )
        }
        zone => Ok(zone),
    }
}

/// Where the values of the `wanted` columns lie, in a stripe that begins at `start`.
fn streams(
    footer: &StripeFooter,
    mut start: u64,
    values: &Range<u64>,
    wanted: &[Range<usize>],
) -> Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    for stream in &footer.streams {
        let own = start..start.saturating_add(stream.length());
        let is_wanted =
            stream.column() == 0 || wanted.iter().any(|columns| columns.contains(&(stream.column() as usize)));
        start = own.end;
        ranges.extend((is_wanted && own.start >= values.start).then_some(own));
    }
    if start == values.end { Ok(ranges) } else { Err(damaged("a stripe's streams do not add up to its size")) }
}

/// Without the spaces that fill a `char`, as Iceberg's readers give it.
fn trimmed(values: ArrayRef, is_padded: &mut std::slice::Iter<'_, bool>) -> Result<ArrayRef> {
    if values.data_type().is_nested() {
        let data = values.to_data();
        let children = data.child_data().iter().map(|own| Ok(trimmed(make_array(own.clone()), is_padded)?.to_data()));
        let children = children.collect::<Result<_>>()?;
        return Ok(make_array(data.into_builder().child_data(children).build()?));
    }
    Ok(match (is_padded.next(), values.as_string_opt::<i32>()) {
        (Some(true), Some(texts)) => {
            Arc::new(StringArray::from_iter(texts.iter().map(|text| Some(text?.trim_end_matches(' ')))))
        }
        _ => values,
    })
}
