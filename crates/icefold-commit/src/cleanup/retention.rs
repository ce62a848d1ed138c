//! Which refs and snapshots expire. A pure function of metadata and the time.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotRetention};
use icefold_base::{Result, bail};
use icefold_table::TableVersion;
use icefold_table::history::format_time;

use super::DAY_MS;

/// For how long a streaming writer's last checkpoint is kept within reach.
const CHECKPOINT_AGE: &str = "icefold.expire.max-checkpoint-age-ms";

/// What to expire. The default is what the table's `history.expire.*` properties say.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExpireOptions {
    /// Snapshots from before this may expire. A branch's own retention goes first.
    pub older_than: Option<DateTime<Utc>>,
    /// How many snapshots of each branch stay, whatever their age. A branch's own retention goes first.
    pub retain_last: Option<usize>,
    /// Snapshots that expire as well, whatever their age.
    pub snapshot_ids: Vec<i64>,
    /// Whether partition specs and schemas that nothing uses any more are removed.
    pub clean_expired_metadata: bool,
    /// Whether a snapshot that is younger than the table's own retention stays, whatever `older_than` says.
    pub keep_table_retention: bool,
    /// The most deletions at once.
    pub max_concurrent_deletes: Option<usize>,
    /// Whether to count what would go, and change nothing.
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub(super) struct Expired {
    pub(super) refs: BTreeSet<String>,
    pub(super) snapshots: BTreeSet<i64>,
    /// Why some snapshots stay that would have gone.
    pub(super) notes: Vec<String>,
}

/// In milliseconds. It holds for orphans too.
pub(super) fn max_age_in_athena(table: &TableVersion) -> Result<Option<i64>> {
    Ok(table.properties().number::<i64>("vacuum_max_snapshot_age_seconds")?.map(|seconds| seconds.saturating_mul(1000)))
}

/// For a branch that has no count of its own.
pub(crate) fn min_snapshots_to_keep(table: &TableVersion) -> Result<usize> {
    let own_count = table.properties().number("history.expire.min-snapshots-to-keep")?;
    Ok(own_count.max(table.properties().number("vacuum_min_snapshots_to_keep")?).unwrap_or(1))
}

pub(super) fn decide(table: &TableVersion, options: &ExpireOptions, now: i64) -> Result<Expired> {
    let (properties, metadata) = (table.properties(), table.metadata());
    // Where a table has Athena's spelling too, the one that keeps more counts.
    let max_age = properties.number("history.expire.max-snapshot-age-ms")?.max(max_age_in_athena(table)?);
    let max_age = max_age.unwrap_or(5 * DAY_MS);
    let cutoff = options.older_than.map_or(now.saturating_sub(max_age), |time| time.timestamp_millis());
    let cutoff = if options.keep_table_retention { cutoff.min(now.saturating_sub(max_age)) } else { cutoff };
    let min_count = options.retain_last.unwrap_or(min_snapshots_to_keep(table)?);
    let max_ref_age = properties.number("history.expire.max-ref-age-ms")?.unwrap_or(i64::MAX);
    if min_count == 0 {
        bail!(Invalid, "the number of snapshots to retain must be at least 1");
    }

    let (mut expired, mut kept, mut referenced) = (Expired::default(), BTreeSet::new(), BTreeSet::new());
    let mut branches = Vec::new();
    for (name, reference) in table.refs() {
        let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) =
            reference.retention;
        let target = table.snapshot(reference.snapshot_id)?;
        if name != MAIN_BRANCH && now.saturating_sub(target.timestamp_ms()) > max_ref_age_ms.unwrap_or(max_ref_age) {
            expired.refs.insert(name.clone());
            continue;
        }
        if options.snapshot_ids.contains(&target.snapshot_id()) {
            bail!(Invalid, "snapshot {} cannot expire, since {name} points to it", target.snapshot_id());
        }
        kept.insert(target.snapshot_id());
        if let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = reference.retention {
            let min_count = min_snapshots_to_keep.map_or(min_count, |count| count.max(1) as usize);
            let cutoff = max_snapshot_age_ms.map_or(cutoff, |age| now.saturating_sub(age));
            let line: Vec<&SnapshotRef> = table.ancestors(Some(target)).collect();
            let recent =
                line.iter().enumerate().take_while(|(place, s)| *place < min_count || s.timestamp_ms() >= cutoff);
            kept.extend(recent.map(|(_, snapshot)| snapshot.snapshot_id()));
            referenced.extend(line.iter().map(|snapshot| snapshot.snapshot_id()));
            branches.push(line);
        }
    }

    let oldest_checkpoint = now.saturating_sub(properties.number(CHECKPOINT_AGE)?.unwrap_or(7 * DAY_MS));
    for line in branches {
        let Some(place) = last_checkpoint(&line, oldest_checkpoint) else { continue };
        let spared = line[..=place].iter().filter(|snapshot| kept.insert(snapshot.snapshot_id())).count();
        expired.notes.extend((spared > 0).then(|| {
            format!(
                "{spared} more snapshots stay, so that a Flink job that restarts finds its last checkpoint, of {}; \
                 the table property {CHECKPOINT_AGE} says for how long",
                format_time(line[place].timestamp_ms())
            )
        }));
    }
    for snapshot in metadata.snapshots() {
        let id = snapshot.snapshot_id();
        let stays = kept.contains(&id) || (!referenced.contains(&id) && snapshot.timestamp_ms() >= cutoff);
        expired.snapshots.extend((!stays || options.snapshot_ids.contains(&id)).then_some(id));
    }
    Ok(expired)
}

/// How far down `line` a restarting writer must be able to walk. Without its checkpoint it would commit twice.
fn last_checkpoint(line: &[&SnapshotRef], oldest: i64) -> Option<usize> {
    let mut by_writer = BTreeMap::new();
    for (place, snapshot) in line.iter().enumerate().take_while(|(_, snapshot)| snapshot.timestamp_ms() > oldest) {
        let summary = &snapshot.summary().additional_properties;
        if summary.contains_key("flink.max-committed-checkpoint-id") {
            by_writer.entry((summary.get("flink.job-id"), summary.get("flink.operator-id"))).or_insert(place);
        }
    }
    by_writer.into_values().max()
}

#[cfg(test)]
mod tests {
    use iceberg::TableUpdate;
    use iceberg::spec::SnapshotReference;

    use super::*;
    use crate::fixtures::{table, with_snapshot};

    /// Snapshots 1 to 4, a second apart. Flink may have written number 2.
    fn history(properties: &[(&str, &str)], by_flink: bool) -> TableVersion {
        let checkpoint = [("flink.max-committed-checkpoint-id", "7")];
        (1..=4).fold(table(properties), |table, id| {
            with_snapshot(&table, id, if by_flink && id == 2 { &checkpoint } else { &[] })
        })
    }

    fn expired(table: &TableVersion, days_later: i64) -> Vec<i64> {
        let now = table.snapshot(4).unwrap().timestamp_ms() + days_later * DAY_MS;
        decide(table, &ExpireOptions::default(), now).unwrap().snapshots.into_iter().collect()
    }

    #[test]
    fn snapshots_last_five_days_and_the_head_for_ever() {
        assert_eq!(expired(&history(&[], false), 4), [0; 0]);
        assert_eq!(expired(&history(&[], false), 6), [1, 2, 3]);
    }

    #[test]
    fn of_two_spellings_the_one_that_keeps_more_counts() {
        let both = [("history.expire.min-snapshots-to-keep", "2"), ("vacuum_min_snapshots_to_keep", "3")];
        assert_eq!(expired(&history(&both, false), 6), [1]);
    }

    #[test]
    fn a_tag_keeps_its_snapshot_until_it_is_too_old_itself() {
        let reference = SnapshotReference::new(2, SnapshotRetention::Tag { max_ref_age_ms: Some(10 * DAY_MS) });
        let tagged =
            history(&[], false).preview(&[TableUpdate::SetSnapshotRef { ref_name: "v".into(), reference }]).unwrap();
        assert_eq!(expired(&tagged, 6), [1, 3]);
        assert_eq!(expired(&tagged, 11), [1, 2, 3]);
        let by_id = ExpireOptions { snapshot_ids: vec![2], ..ExpireOptions::default() };
        assert!(decide(&tagged, &by_id, 0).unwrap_err().to_string().contains("v points to it"));
    }

    #[test]
    fn a_streaming_writers_checkpoint_stays_within_reach_for_a_week() {
        assert_eq!(expired(&history(&[], true), 6), [1]);
        assert_eq!(expired(&history(&[], true), 8), [1, 2, 3]);
    }
}
