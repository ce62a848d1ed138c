//! Reads a manifest's entries.

use std::cell::Cell;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use iceberg::spec::{FormatVersion, PrimitiveType};
use icefold_base::resources::in_order;
use icefold_base::{Result, bail};

use super::{ColumnStats, Content, Counts, DataFile, Entry, ManifestFile, Status};
use crate::avro::{Container, Decoder, Schema};
use crate::partition::{Partition, Spec};
use crate::value::signed_big_endian;
use crate::{TableVersion, Value};

/// Which columns' statistics to keep. They are most of an entry's memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stats {
    /// All of them.
    All,
    /// Those with these field ids, which are in order.
    Only(Arc<[i32]>),
}

impl Stats {
    /// No column's.
    pub fn none() -> Self {
        Self::only([])
    }

    /// These columns'.
    pub fn only(ids: impl IntoIterator<Item = i32>) -> Self {
        Self::Only(std::collections::BTreeSet::from_iter(ids).into_iter().collect())
    }

    #[inline]
    fn keeps(&self, id: i32) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.binary_search(&id).is_ok(),
        }
    }
}

impl TableVersion {
    /// Every entry of a manifest, the removed ones too.
    pub async fn entries(&self, manifest: &ManifestFile, stats: &Stats) -> Result<Vec<Entry>> {
        if manifest.key_metadata.is_some() {
            bail!(Unsupported, "table {} is encrypted, which is not supported", self.name());
        }
        let bytes = self.storage().read(&manifest.path).await?;
        // A v1 manifest stores no sequence numbers, so its entries must inherit zero even before it is committed.
        let committed_at = if self.version() == FormatVersion::V1 { 0 } else { manifest.sequence_number };
        decode_all(&bytes, manifest, committed_at, self.spec(manifest.spec_id)?, stats)
            .map_err(|error| error.context(format_args!("cannot read the manifest {}", manifest.path)))
    }

    /// Counts the manifest's entries if the list has no counts, or has ones by which a commit would drop the manifest.
    pub async fn with_counts(&self, mut manifest: ManifestFile) -> Result<ManifestFile> {
        if manifest.counts.is_none_or(|counts| counts.live_files() == 0) {
            manifest.counts = Some(Counts::of(&self.entries(&manifest, &Stats::none()).await?));
        }
        Ok(manifest)
    }

    /// Every entry of each of `manifests`, in order. The smaller they are, the more are read ahead.
    pub fn entries_in_order(
        &self,
        manifests: Vec<ManifestFile>,
        stats: Stats,
    ) -> BoxStream<'static, Result<Vec<Entry>>> {
        let (table, largest) = (self.clone(), manifests.iter().map(|manifest| manifest.length).max().unwrap_or(0));
        let read = move |manifest: ManifestFile| {
            let (table, stats) = (table.clone(), stats.clone());
            stream::once(async move { table.entries(&manifest, &stats).await }).boxed()
        };
        in_order(manifests.into_iter().map(read), ((8 << 20) / largest.max(1)).clamp(2, 32) as usize)
    }

    /// The entries of a manifest's files that are part of its snapshot.
    pub async fn live_entries(&self, manifest: &ManifestFile, stats: &Stats) -> Result<Vec<Arc<Entry>>> {
        let entries = self.entries(manifest, stats).await?;
        Ok(entries.into_iter().filter(|entry| entry.status != Status::Deleted).map(Arc::new).collect())
    }
}

fn decode_all(
    bytes: &[u8],
    manifest: &ManifestFile,
    committed_at: i64,
    spec: &Spec,
    stats: &Stats,
) -> Result<Vec<Entry>> {
    let blank = DataFile::new("".into(), Partition { spec_id: spec.id, values: [].into() });
    let (next_row_id, uncounted) = (manifest.first_row_id, Vec::new());
    let mut reader = EntryReader { manifest, committed_at, spec, stats, blank, next_row_id, files: 0, uncounted };
    let mut entries = Vec::new();
    Container::open(bytes)?
        .for_each(|decoder, schema| reader.entry(decoder, schema).map(|entry| entries.push(entry)))?;
    let counts = Counts::of(&entries);
    // An Avro file that is cut between two blocks is well formed, and would silently lose files.
    if (bytes.len() as i64) < manifest.length && manifest.counts.is_none_or(|listed| listed.files != counts.files) {
        bail!(Corrupt, "it is cut short: it has {} bytes and should have {}", bytes.len(), manifest.length);
    }
    if manifest.counts.is_some_and(|listed| listed.live_rows() != counts.live_rows()) {
        reader.uncounted.into_iter().for_each(|place| entries[place].file.is_count_in_doubt = true);
    }
    Ok(entries)
}

struct EntryReader<'a> {
    manifest: &'a ManifestFile,
    committed_at: i64,
    spec: &'a Spec,
    stats: &'a Stats,
    /// Holds the last partition too, so that neighbours share one copy.
    blank: DataFile,
    next_row_id: Option<i64>,
    /// How many have been read, and the places of those with no count of values to check their row count by.
    files: usize,
    uncounted: Vec<usize>,
}

impl EntryReader<'_> {
    fn entry(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Option<Entry> {
        let (mut status, mut snapshot_id, mut sequence_number, mut file_sequence_number) = (None, None, None, None);
        let mut file = None;
        for field in decoder.fields(schema)? {
            match field.id {
                0 => status = decoder.number(&field.schema)?,
                1 => snapshot_id = decoder.number(&field.schema)?,
                3 => sequence_number = decoder.number(&field.schema)?,
                4 => file_sequence_number = decoder.number(&field.schema)?,
                2 => file = Some(self.file(decoder, &field.schema)?),
                _ => decoder.skip(&field.schema)?,
            }
        }
        let status = *[Status::Existing, Status::Added, Status::Deleted].get(usize::try_from(status?).ok()?)?;
        let mut file = file.filter(|file| (file.content != Content::Data) == self.manifest.holds_deletes)?;

        let committed_at = self.committed_at;
        let inherited = (status == Status::Added || committed_at == 0).then_some(committed_at);
        let sequence_number = sequence_number.or(inherited).or((status == Status::Deleted).then_some(committed_at))?;
        match &mut self.next_row_id {
            Some(next) if status != Status::Deleted && file.first_row_id.is_none() => {
                file.first_row_id = Some(*next);
                *next = next.checked_add(file.record_count as i64)?;
            }
            Some(_) => {}
            None if self.manifest.is_uncommitted() => {}
            None => file.first_row_id = None,
        }
        let snapshot_id = snapshot_id.unwrap_or(self.manifest.added_snapshot_id);
        Some(Entry {
            status,
            snapshot_id,
            sequence_number,
            file_sequence_number: file_sequence_number.or(inherited),
            file,
        })
    }

    fn file(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Option<DataFile> {
        const CONTENTS: [Content; 3] = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes];
        let mut file = self.blank.clone();
        // Unset until a column's values are counted, and then whether any column has a value for each row.
        let is_count_confirmed = Cell::new(None);
        for field in decoder.fields(schema)? {
            let (schema, columns) = (&field.schema, &mut file.columns);
            match field.id {
                134 => file.content = *CONTENTS.get(usize::try_from(decoder.number(schema)?.unwrap_or(0)).ok()?)?,
                100 => file.path = decoder.text(schema)??.into(),
                101 => {
                    let format = decoder.text(schema)??;
                    if !format.eq_ignore_ascii_case(&file.format) {
                        file.format = format.to_ascii_uppercase().into();
                    }
                }
                102 => file.partition = self.partition(decoder, schema)?,
                103 => file.record_count = decoder.number(schema)??.try_into().unwrap_or(0),
                104 => file.size = decoder.number(schema)??.try_into().unwrap_or(0),
                108 => self.by_column(decoder, schema, columns, Decoder::number, |c, size| c.size = size)?,
                109 => {
                    let read = |decoder: &mut Decoder<'_>, schema: &Schema| {
                        let count = decoder.number(schema)?;
                        let confirms = count.map(|count| count == file.record_count as i64);
                        is_count_confirmed.set(is_count_confirmed.get().max(confirms));
                        Some(count)
                    };
                    self.by_column(decoder, schema, columns, read, |c, count| c.values = count)?
                }
                110 => self.by_column(decoder, schema, columns, Decoder::number, |c, count| c.nulls = count)?,
                137 => self.by_column(decoder, schema, columns, Decoder::number, |c, count| c.nans = count)?,
                125 => self.by_column(decoder, schema, columns, Decoder::binary, |c, b| c.lower = b.map(Box::from))?,
                128 => self.by_column(decoder, schema, columns, Decoder::binary, |c, b| c.upper = b.map(Box::from))?,
                131 => file.key_metadata = decoder.binary(schema)?.map(Box::from),
                132 => decoder.items(schema, |d, item| d.number(item)?.map(|at| file.split_offsets.push(at)))?,
                135 => decoder.items(schema, |d, item| d.number(item)?.map(|id| file.equality_ids.push(id as i32)))?,
                140 => file.sort_order_id = decoder.number(schema)?.map(|id| id as i32),
                142 => file.first_row_id = decoder.number(schema)?,
                143 => file.referenced_data_file = decoder.text(schema)?.map(Arc::from),
                144 => file.content_offset = decoder.number(schema)?,
                145 => file.content_size = decoder.number(schema)?,
                _ => decoder.skip(schema)?,
            }
        }
        file.columns.shrink_to_fit();
        file.is_count_in_doubt = file.record_count == 0 || is_count_confirmed.get() == Some(false);
        self.uncounted.extend(is_count_confirmed.get().is_none().then_some(self.files));
        self.files += 1;
        (!file.path.is_empty() && file.partition.values.len() == self.spec.fields.len()).then_some(file)
    }

    #[inline]
    fn by_column<'d, T>(
        &self,
        decoder: &mut Decoder<'d>,
        schema: &Schema,
        columns: &mut Vec<ColumnStats>,
        read: impl Fn(&mut Decoder<'d>, &Schema) -> Option<T>,
        set: impl Fn(&mut ColumnStats, T),
    ) -> Option<()> {
        decoder.items(schema, |decoder, entry| {
            let [key, value] = decoder.fields(entry)? else { return None };
            let (id, value) = (decoder.number(&key.schema)?? as i32, read(decoder, &value.schema)?);
            if self.stats.keeps(id) {
                let place = columns.binary_search_by_key(&id, |column| column.id).unwrap_or_else(|place| {
                    columns.insert(place, ColumnStats { id, ..ColumnStats::default() });
                    place
                });
                set(&mut columns[place], value);
            }
            Some(())
        })
    }

    fn partition(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Option<Partition> {
        let fields = decoder.fields(schema)?;
        if fields.len() != self.spec.fields.len() {
            return None;
        }
        // Early v1 writers numbered partition fields by position, whatever the spec said.
        let by_id = self.spec.fields.iter().all(|wanted| fields.iter().any(|field| field.id == wanted.id));
        let mut values = vec![None; fields.len()];
        for (position, field) in fields.iter().enumerate() {
            let place = if by_id { self.spec.fields.iter().position(|f| f.id == field.id)? } else { position };
            values[place] = partition_value(decoder, &field.schema, &self.spec.fields[place].kind)?;
        }
        if *self.blank.partition.values != values {
            self.blank.partition.values = values.into();
        }
        Some(self.blank.partition.clone())
    }
}

fn partition_value(decoder: &mut Decoder<'_>, schema: &Schema, kind: &PrimitiveType) -> Option<Option<Value>> {
    Some(Some(match decoder.branch(schema)? {
        Schema::Null => return Some(None),
        written @ (Schema::Boolean | Schema::Long) => Value::Int(decoder.number(written)??.into()),
        Schema::Float => Value::from_bytes(decoder.fixed(4)?, &PrimitiveType::Float)?,
        Schema::Double => Value::from_bytes(decoder.fixed(8)?, &PrimitiveType::Double)?,
        written => match (kind, decoder.binary(written)??) {
            (PrimitiveType::Decimal { .. }, bytes) => Value::Int(signed_big_endian(bytes)?),
            (PrimitiveType::Uuid, text) if text.len() != 16 => {
                Value::Bytes(uuid::Uuid::try_parse_ascii(text).ok()?.into_bytes().into())
            }
            (_, bytes) => Value::Bytes(bytes.into()),
        },
    }))
}
