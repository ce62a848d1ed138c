//! What a rewrite's files will let queries skip: a dry run's figures, and a word where that is little.

use icefold_base::plural::counted;
use icefold_data::write::size_ratio;
use icefold_table::layout::Layout;
use icefold_table::schema::ColumnPath;
use icefold_table::select::{Group, Outlook, Rules};
use icefold_table::workload::Workload;
use icefold_workload::Forecast;

use super::job::Job;
use crate::session::error::Result;
use crate::session::resources;

/// Keys skip little if a filter on one reads more than this share.
const LITTLE: f64 = 0.6;
/// Less than this is read in no time, whatever is skipped.
const WORTH_SKIPPING: u64 = 1 << 20;

fn rows_of(group: &Group) -> f64 {
    group.tasks.iter().map(|task| task.file().record_count as f64).sum()
}

impl Job {
    /// The rules with the target in bytes of the files as they are now, which is what a prediction must go by.
    pub(super) async fn rules_for_prediction(&self) -> Rules {
        let (mut rules, chosen) = (self.settings.rules.clone(), Vec::from_iter(self.chosen()));
        // A file that cannot be read is for the real run to report.
        let ratio =
            size_ratio(&self.table, &self.format, &self.layout, &chosen, rules.target_file_size).await.unwrap_or(1.0);
        for size in [&mut rules.min_file_size, &mut rules.target_file_size, &mut rules.max_file_size] {
            *size = ((*size as f64 / ratio) as u64).max(1);
        }
        rules
    }

    /// How many row groups `group` will make, by the rules for a prediction.
    fn row_groups_of(&self, group: &Group, rules: &Rules) -> f64 {
        let ratio = self.settings.rules.target_file_size as f64 / rules.target_file_size as f64;
        let files = rules.files_for(group.bytes()) as f64;
        files * self.format.row_groups_in(rows_of(group) / files, ratio * group.bytes() as f64 / files)
    }

    /// The same for all groups.
    pub(super) fn row_groups(&self, rules: &Rules) -> f64 {
        self.groups.iter().map(|group| self.row_groups_of(group, rules)).sum()
    }

    /// The keys that cuts are spent on. A sort spends all on its first.
    fn cut_keys(&self) -> Vec<&ColumnPath> {
        let mut keys = self.layout.columns();
        keys.truncate(match self.layout {
            Layout::Curve(..) => keys.len(),
            Layout::Sorted(_) => 1,
            Layout::Packed | Layout::Auto(..) => 0,
        });
        keys
    }

    /// What filters on the cut keys read, now and after the rewrite.
    pub(super) fn outlook(&self) -> Outlook {
        Outlook::new(&self.scan.tasks, &self.cut_keys(), &self.groups)
    }

    /// The share of the rows that a filter on each key would read, if all groups together made so many boxes.
    fn shares_with(&self, outlook: &Outlook, boxes: f64) -> Vec<f64> {
        let bytes: u64 = self.groups.iter().map(Group::bytes).sum();
        outlook.after(&Rules::for_target(((bytes as f64 / boxes) as u64).max(1)))
    }

    /// What a dry run says of each key, and of the workload.
    pub(super) async fn prediction(&self, outlook: &Outlook, rules: &Rules) -> Vec<String> {
        let (keys, mut notes) = (self.cut_keys(), Vec::new());
        if !keys.is_empty() {
            let each = (keys.iter().zip(outlook.now()).zip(outlook.after(rules)))
                .map(|((name, now), after)| format!("{name} {:.1}% -> {:.1}%", 100.0 * now, 100.0 * after));
            notes.push(format!("rows read by a filter on one value: {}", Vec::from_iter(each).join(", ")));
            let files: usize = self.groups.iter().map(|group| rules.files_for(group.bytes())).sum();
            if self.row_groups(rules) >= 2.0 * files as f64 {
                let shares = keys.iter().zip(self.shares_with(outlook, self.row_groups(rules)));
                let each = shares.map(|(name, share)| format!("{name} {:.1}%", 100.0 * share));
                notes.push(format!("by the new row groups: {}", Vec::from_iter(each).join(", ")));
            }
        }
        // As above, what cannot be read is for the real run to report.
        notes.extend(self.workload_prediction(rules).await.unwrap_or_default());
        notes
    }

    async fn workload_prediction(&self, rules: &Rules) -> Result<Option<String>> {
        let Some(workload) = Workload::of(&self.table)?.filter(|_| self.layout != Layout::Packed) else {
            return Ok(None);
        };
        let (tasks, columns) = (&self.scan.tasks, Forecast::columns(&self.table, &workload, &self.layout));
        let resources = resources(&self.state.task_ctx());
        let Some(mut forecast) = Forecast::new(&self.table, &workload, columns, tasks, &resources).await? else {
            return Ok(None);
        };
        let (now, left) = (forecast.rows_read(tasks)?, forecast.share_left_by_row_groups(tasks).await?);
        let (mut untouched, mut by_files, mut by_row_groups) = (now, 0.0, 0.0);
        for group in &self.groups {
            untouched -= forecast.rows_read(&group.tasks)?;
            by_files += forecast.rows_read_after(&group.tasks, &self.layout, rules.files_for(group.bytes()) as f64)?;
            by_row_groups += forecast.rows_read_after(&group.tasks, &self.layout, self.row_groups_of(group, rules))?;
            tokio::task::yield_now().await;
        }
        let rows: u64 = tasks.iter().map(|task| task.file().record_count).sum();
        let [now, by_files, now_by_row_groups, by_row_groups] =
            [now, untouched + by_files, left * now, left * untouched + by_row_groups]
                .map(|read| 100.0 * read.max(0.0) / rows as f64);
        Ok(Some(format!(
            "rows read by the workload: {now:.1}% -> {by_files:.1}% by files, {now_by_row_groups:.1}% -> {by_row_groups:.1}% by row groups"
        )))
    }

    /// Why the keys can skip little, if that is so, given how many row groups are written in all.
    pub(super) fn weak_keys(&self, outlook: &Outlook, row_groups: f64) -> Vec<String> {
        let (keys, mut notes) = (self.cut_keys(), Vec::from_iter(self.unused_keys()));
        let all_rows: u64 = self.scan.tasks.iter().map(|task| task.file().record_count).sum();
        // A few new files say nothing of the table's layout.
        if self.groups.iter().map(Group::bytes).sum::<u64>() < WORTH_SKIPPING
            || 2.0 * self.groups.iter().map(rows_of).sum::<f64>() < all_rows as f64
        {
            return notes;
        }
        let each = (row_groups / self.groups.len() as f64).round().max(1.0);
        let too_few = format!("a partition has only {}", counted(each, "row group"));
        let cure = "lower the target file size or write.parquet.row-group-limit";
        if matches!(self.layout, Layout::Auto(..)) && each <= 2.0 {
            notes.push(format!("little can be skipped, since {too_few}; {cure}"));
        }
        let shares = self.shares_with(outlook, row_groups);
        let (mut starved, mut read) = (Vec::new(), 0.0);
        for (key, share) in keys.iter().zip(shares).filter(|own| own.1 > LITTLE) {
            let alone = Outlook::new(&self.scan.tasks, &[key], &self.groups);
            if self.shares_with(&alone, 1e3 * self.groups.len() as f64).iter().all(|share| *share > LITTLE) {
                notes.push(format!("{key} can skip little, since most rows have one value of it"));
            } else {
                starved.push(key.to_string());
                read += share;
            }
        }
        if !starved.is_empty() {
            let (names, read) = (starved.join(", "), 100.0 * read / starved.len() as f64);
            let (among, fewer) = match keys.len() {
                count if count > 1 && each > 1.0 => (format!(" for {count} keys"), "name fewer keys, or "),
                _ => (String::new(), ""),
            };
            notes.push(format!(
                "{names} can skip little, since {too_few}{among}: a filter on one value reads about {read:.0}% of the rows; {fewer}{cure}"
            ));
        }
        notes
    }

    fn unused_keys(&self) -> Option<String> {
        let (keys, workload) = (self.cut_keys(), Workload::of(&self.table).ok()??);
        let filtering = || workload.past_buckets().filter(|own| !own.0.is_always());
        let using = filtering().filter(|own| own.0.clauses().any(|clause| keys.iter().any(|key| key.id == clause.0)));
        let share = using.fold(0.0, |sum, own| sum + own.1) / filtering().map(|own| own.1).sum::<f64>();
        (!keys.is_empty() && share < 1.0 - LITTLE).then(|| {
            format!(
                "the keys can skip little, since only {:.0}% of the workload's filters use them; see suggest_cluster_keys, or CLUSTER BY AUTO",
                100.0 * share
            )
        })
    }
}
