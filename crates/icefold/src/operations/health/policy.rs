//! What a table's properties ask of its care.

use chrono::TimeDelta;
use icefold_base::{Result, bail, settings};
use icefold_table::properties::Properties;

const ENABLED: &str = "icefold.auto-optimize";

/// The thresholds of the rules, and what the server may do by itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub(crate) target_file_size: u64,
    pub(crate) small_file_size: u64,
    pub(crate) min_small_files: usize,
    pub(crate) delete_ratio: f64,
    pub(crate) max_delete_files: usize,
    pub(crate) min_clustering_gain: f64,
    pub(crate) max_manifests: usize,
    /// The most that the server rewrites in one run.
    pub max_bytes_per_run: u64,
    /// How often snapshots expire, if the table asks for that.
    pub expire_every: Option<TimeDelta>,
    /// The same for the removal of orphans.
    pub remove_orphans_every: Option<TimeDelta>,
}

/// Whether the table asks for care. A value that is neither true nor false counts, and so does a slip in the
/// name, so that they are reported.
pub fn is_asked_for(properties: Properties) -> bool {
    let is_a_slip = |key: &String| key.starts_with("icefold.auto") && settings::check_table_spelling(key).is_err();
    properties.flag(ENABLED, false).unwrap_or(true)
        || (properties.get(ENABLED).is_none() && properties.0.keys().any(is_a_slip))
}

impl Policy {
    /// Fails on a misspelt or invalid property.
    pub fn of(properties: Properties) -> Result<Self> {
        let is_enabled = properties.flag(ENABLED, false)?;
        properties.0.keys().try_for_each(|key| settings::check_table_spelling(key))?;
        let count = |setting: &str, least: usize, default: usize| {
            let valid = |text: &str| text.parse().ok().filter(|&count| count >= least);
            let given =
                properties.parse(&format!("{ENABLED}.{setting}"), &format!("a whole number from {least} up"), valid);
            given.map(|count| count.unwrap_or(default))
        };
        let share = |setting: &str| {
            let valid = |text: &str| text.parse().ok().filter(|share| 0.0 < *share && *share <= 1.0);
            let given = properties.parse(&format!("{ENABLED}.{setting}"), "above 0 and at most 1", valid);
            given.map(|share| share.unwrap_or(0.1))
        };
        let every = |key: &str, default: TimeDelta| -> Result<_> {
            let valid = |text: &str| TimeDelta::try_milliseconds(text.parse().ok().filter(|&ms| ms >= 0)?);
            let given = properties.parse(&format!("{key}.interval-ms"), "a number of milliseconds", valid)?;
            Ok((properties.flag(key, false)? && is_enabled).then_some(given.unwrap_or(default)))
        };
        let target_file_size = properties.target_file_size()?;
        let small_file_size = properties.size(&format!("{ENABLED}.small-file-size"), target_file_size / 8)?;
        if small_file_size >= target_file_size {
            bail!(Invalid, "the table property {ENABLED}.small-file-size must be below write.target-file-size-bytes");
        }
        Ok(Self {
            target_file_size,
            small_file_size,
            min_small_files: count("min-small-files", 2, 12)?,
            delete_ratio: share("delete-ratio")?,
            max_delete_files: count("max-delete-files", 1, 20)?,
            min_clustering_gain: share("min-clustering-gain")?,
            max_manifests: count("max-manifests", 1, 50)?,
            max_bytes_per_run: properties.size(&format!("{ENABLED}.max-bytes-per-run"), 16 << 30)?,
            expire_every: every("icefold.auto-expire", TimeDelta::hours(1))?,
            remove_orphans_every: every("icefold.auto-remove-orphans", TimeDelta::days(1))?,
        })
    }
}
