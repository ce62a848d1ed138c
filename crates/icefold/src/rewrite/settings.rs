//! Reads and checks the options of an OPTIMIZE.

use std::collections::HashMap;

use iceberg::spec::MAIN_BRANCH;
use icefold_base::size::parse_size;
use icefold_base::{Result, bail, error, names};
use icefold_sql::ast::Options;
use icefold_table::TableVersion;
use icefold_table::properties::Properties;
use icefold_table::select::{JobOrder, Rules};

use super::options::*;
use super::{Choice, Request};

/// A smaller target is surely a slip, such as a unit left out, and would make a file for each row.
const MIN_TARGET: u64 = 256;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) rules: Rules,
    pub(super) branch: String,
    pub(super) output_spec_id: i32,
    pub(super) is_dry_run: bool,
    pub(super) max_concurrent_groups: Option<usize>,
    /// The most commits and the most failed ones, if groups are committed in batches.
    pub(crate) partial_progress: Option<(usize, usize)>,
    pub(super) keeps_sequence_number: bool,
    pub(super) removes_dangling_deletes: bool,
    pub(super) ignored: Vec<&'static str>,
}

struct Given(HashMap<String, String>);

impl Given {
    fn get<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text| error!(Invalid, "the option {name} is '{text}', and must be {expected}");
        self.0.get(name).map(|text| parse(text.trim()).ok_or_else(|| invalid(text))).transpose()
    }

    fn size(&self, name: &str, least: u64) -> Result<Option<u64>> {
        self.get(name, &format!("a size such as 128MB, and at least {least}"), |text| {
            parse_size(text).filter(|&size| size >= least)
        })
    }

    fn count(&self, name: &str, least: usize) -> Result<Option<usize>> {
        self.get(name, &format!("a whole number from {least} up"), |text| {
            text.parse().ok().filter(|&count| count >= least)
        })
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.get(name, "true or false", |text| text.to_lowercase().parse().ok())?.unwrap_or(default))
    }
}

/// Fails unless the statement OPTIMIZE has an option of this name.
pub(crate) fn check_option_name(written: &str) -> Result<()> {
    known_name(written, "OPTIMIZE", &[ALL, SPARK_ONLY, &[DUE]].concat()).map(drop)
}

fn known_name(written: &str, statement: &str, known: &[&str]) -> Result<String> {
    let name = written.trim().to_lowercase();
    if !known.contains(&name.as_str()) {
        bail!(Invalid, "{statement} has no option '{written}'{}", names::suggestion(&name, known));
    }
    Ok(name)
}

impl Settings {
    pub(super) fn new(request: &Request, table: &TableVersion) -> Result<Self> {
        let known = [ALL, SPARK_ONLY].concat();
        let statement = if matches!(request.choice, Choice::AsSpark) { "rewrite_data_files" } else { "OPTIMIZE" };
        let mut settings =
            Self::read(&request.options, statement, &known, request.full, table, Properties::target_file_size)?;
        settings.rules.needs_gain = !matches!(request.choice, Choice::AsSpark);
        settings.rules.keeps_clustered = match request.choice {
            Choice::ByGain => request.strategy.is_none() && !settings.rules.rewrite_all,
            Choice::AsSpark => false,
            Choice::Only(_) => true,
        };
        Ok(settings)
    }

    /// The settings of `rewrite_position_delete_files`.
    pub(crate) fn for_deletes(options: &Options, table: &TableVersion) -> Result<Self> {
        let known = Vec::from_iter(ALL.iter().copied().filter(|name| !FOR_DATA_ONLY.contains(name)));
        Self::read(options, "rewrite_position_delete_files", &known, false, table, Properties::target_delete_file_size)
    }

    fn read<'a>(
        options: &Options,
        statement: &str,
        known: &[&str],
        full: bool,
        table: &'a TableVersion,
        own_target: fn(&Properties<'a>) -> Result<u64>,
    ) -> Result<Self> {
        let mut given = Given(HashMap::new());
        for (written, value) in options {
            let name = known_name(written, statement, known)?;
            let name = if name == TARGET_FILE_SIZE_BYTES && !given.0.contains_key(TARGET_FILE_SIZE) {
                name
            } else {
                name.replace(TARGET_FILE_SIZE_BYTES, TARGET_FILE_SIZE)
            };
            let is_repeated = name == TARGET_FILE_SIZE && given.0.contains_key(TARGET_FILE_SIZE_BYTES);
            if given.0.insert(name, value.clone()).is_some() || is_repeated {
                bail!(Invalid, "the option {written} is given twice");
            }
        }
        let ignored: Vec<_> = SPARK_ONLY.iter().copied().filter(|name| given.0.contains_key(*name)).collect();
        for name in &ignored {
            given.get(name, "a number above zero", |text| text.parse::<f64>().ok().filter(|number| *number > 0.0))?;
        }
        let output_spec_id = given.get(OUTPUT_SPEC_ID, "the id of a partition spec", |text| text.parse().ok())?;
        let max_commits = given.count(PARTIAL_PROGRESS_MAX_COMMITS, 1)?.unwrap_or(10);
        let max_failed = given.count(PARTIAL_PROGRESS_MAX_FAILED_COMMITS, 0)?.unwrap_or(max_commits);
        Ok(Self {
            rules: rules(&given, full, || own_target(&table.properties()))?,
            branch: given.0.get(BRANCH).map_or(MAIN_BRANCH, String::as_str).into(),
            output_spec_id: table.spec(output_spec_id.unwrap_or(table.metadata().default_partition_spec_id()))?.id,
            is_dry_run: given.flag(DRY_RUN, false)?,
            max_concurrent_groups: given.count(MAX_CONCURRENT_FILE_GROUP_REWRITES, 1)?,
            partial_progress: given.flag(PARTIAL_PROGRESS_ENABLED, false)?.then_some((max_commits, max_failed)),
            keeps_sequence_number: given.flag(USE_STARTING_SEQUENCE_NUMBER, true)?,
            removes_dangling_deletes: given.flag(REMOVE_DANGLING_DELETES, false)?,
            ignored,
        })
    }
}

fn rules(given: &Given, full: bool, own_target: impl FnOnce() -> Result<u64>) -> Result<Rules> {
    let target = given.size(TARGET_FILE_SIZE, MIN_TARGET)?.or(given.size(TARGET_FILE_SIZE_BYTES, MIN_TARGET)?);
    let default = Rules::for_target(target.map_or_else(own_target, Ok)?);
    let order = |text: &str| match text.to_lowercase().replace('_', "-").as_str() {
        "none" => Some(JobOrder::None),
        "bytes-asc" => Some(JobOrder::BytesAscending),
        "bytes-desc" => Some(JobOrder::BytesDescending),
        "files-asc" => Some(JobOrder::FilesAscending),
        "files-desc" => Some(JobOrder::FilesDescending),
        _ => None,
    };
    let ratio = |text: &str| text.parse().ok().filter(|ratio| 0.0 < *ratio && *ratio <= 1.0);
    let threshold = given.size(FILE_SIZE_THRESHOLD, 0)?.map(|size| size.min(default.min_file_size));
    let rules = Rules {
        min_file_size: given.size(MIN_FILE_SIZE_BYTES, 0)?.or(threshold).unwrap_or(default.min_file_size),
        max_file_size: given.size(MAX_FILE_SIZE_BYTES, 1)?.unwrap_or(default.max_file_size),
        min_input_files: given.count(MIN_INPUT_FILES, 1)?.unwrap_or(default.min_input_files),
        rewrite_all: given.flag(REWRITE_ALL, full)?,
        delete_file_threshold: given.count(DELETE_FILE_THRESHOLD, 0)?.unwrap_or(default.delete_file_threshold),
        delete_ratio_threshold: given
            .get(DELETE_RATIO_THRESHOLD, "above 0 and at most 1", ratio)?
            .unwrap_or(default.delete_ratio_threshold),
        max_group_size: given.size(MAX_FILE_GROUP_SIZE_BYTES, 1)?.unwrap_or(default.max_group_size),
        max_group_files: given.count(MAX_FILE_GROUP_INPUT_FILES, 1)?.unwrap_or(default.max_group_files),
        max_files_to_rewrite: given.count(MAX_FILES_TO_REWRITE, 1)?,
        max_bytes_to_rewrite: given.size(MAX_BYTES_TO_REWRITE, 1)?,
        job_order: given
            .get(REWRITE_JOB_ORDER, "none, bytes-asc, bytes-desc, files-asc or files-desc", order)?
            .unwrap_or(default.job_order),
        ..default
    };
    let (min, target, max) = (rules.min_file_size, rules.target_file_size, rules.max_file_size);
    if min >= target || target >= max {
        bail!(
            Invalid,
            "the target file size {target} must lie between {MIN_FILE_SIZE_BYTES} {min} and {MAX_FILE_SIZE_BYTES} {max}"
        );
    }
    if full && !rules.rewrite_all {
        bail!(Invalid, "FULL means {REWRITE_ALL}, which is set to false; leave out one of them");
    }
    Ok(rules)
}
