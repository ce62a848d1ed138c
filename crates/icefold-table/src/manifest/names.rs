//! Reads only the paths out of a manifest or manifest list, which takes no knowledge of its table.

use icefold_base::Result;

use crate::avro::{Container, Decoder, Schema};

/// The ids of the fields, by Iceberg's specification.
const DATA_FILE: i32 = 2;
const FILE_PATH: i32 = 100;
const MANIFEST_PATH: i32 = 500;
const MANIFEST_LENGTH: i32 = 501;

/// What a record leads to.
#[derive(Debug, Clone, Copy)]
pub enum Named<'a> {
    /// A data or delete file, whether it is live or removed.
    File(&'a str),
    /// A manifest, and its length in bytes.
    Manifest(&'a str, i64),
}

/// Gives `visit` each path in `bytes`, which are a manifest or a manifest list.
pub fn names_in(bytes: &[u8], mut visit: impl FnMut(Named<'_>)) -> Result<()> {
    Container::open(bytes)?.for_each(|decoder, schema| record(decoder, schema, &mut visit))
}

fn record(decoder: &mut Decoder<'_>, schema: &Schema, visit: &mut dyn FnMut(Named<'_>)) -> Option<()> {
    let (mut manifest, mut length) = (None, 0);
    for field in decoder.fields(schema)? {
        match field.id {
            DATA_FILE => record(decoder, &field.schema, visit)?,
            FILE_PATH => visit(Named::File(decoder.text(&field.schema)??)),
            MANIFEST_PATH => manifest = decoder.text(&field.schema)?,
            MANIFEST_LENGTH => length = decoder.number(&field.schema)??,
            _ => decoder.skip(&field.schema)?,
        }
    }
    if let Some(path) = manifest {
        visit(Named::Manifest(path, length));
    }
    Some(())
}
