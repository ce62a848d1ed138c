//! `manifests` and `all_manifests`.

use icefold_base::Result;

use super::arrays::*;
use crate::manifest::{FieldSummary, ManifestFile};
use crate::{TableVersion, Value};

/// Each manifest comes with a snapshot that lists it.
pub(super) fn columns(table: &TableVersion, listed: &[(i64, ManifestFile)], is_of_all: bool) -> Result<Columns> {
    let manifests = || listed.iter().map(|(_, manifest)| manifest);
    let count = |of_deletes: bool, status: usize| {
        ints(
            manifests()
                .map(|m| if m.holds_deletes == of_deletes { Some(m.counts?.files[status] as i32) } else { Some(0) }),
        )
    };
    let summaries =
        || manifests().flat_map(|m| m.partitions.iter().enumerate().map(|(place, s)| (m.spec_id, place, s)));
    let bound = |bound: fn(&FieldSummary) -> Option<&[u8]>| {
        texts(summaries().map(|(spec_id, place, summary)| {
            let field = table.spec(spec_id).ok()?.fields.get(place)?;
            Some(field.describe(&Value::from_bytes(bound(summary)?, &field.kind)?))
        }))
    };
    let described = record(columns![
        "contains_null" => flags(summaries().map(|field| field.2.contains_null)),
        "contains_nan" => flags(summaries().map(|field| field.2.contains_nan)),
        "lower_bound" => bound(|summary| summary.lower.as_deref()),
        "upper_bound" => bound(|summary| summary.upper.as_deref()),
    ])?;
    let mut columns = columns![
        "content" => ints(manifests().map(|manifest| i32::from(manifest.holds_deletes))),
        "path" => texts(manifests().map(|manifest| Some(&manifest.path))),
        "length" => longs(manifests().map(|manifest| manifest.length)),
        "partition_spec_id" => ints(manifests().map(|manifest| manifest.spec_id)),
        "added_snapshot_id" => longs(manifests().map(|manifest| manifest.added_snapshot_id)),
        "added_data_files_count" => count(false, 0),
        "existing_data_files_count" => count(false, 1),
        "deleted_data_files_count" => count(false, 2),
        "added_delete_files_count" => count(true, 0),
        "existing_delete_files_count" => count(true, 1),
        "deleted_delete_files_count" => count(true, 2),
        "partition_summaries" => lists(manifests().map(|m| m.partitions.len()).collect(), described, false)?,
    ];
    if is_of_all {
        columns.extend(columns![
            "reference_snapshot_id" => longs(listed.iter().map(|(snapshot_id, _)| *snapshot_id)),
            "key_metadata" => binaries(manifests().map(|manifest| manifest.key_metadata.as_ref())),
        ]);
    }
    Ok(columns)
}
