//! What a rewrite tells its user, beside its counts.

use std::collections::HashSet;

use icefold_base::file_name::FileName;
use icefold_base::plural::{agreeing, counted};
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::select::{self, Rules};

use super::job::Job;

impl Job {
    /// What the user should know, whatever the outcome. A dry run gives the rules to predict by.
    pub(super) async fn notes(&self, dry_run: Option<&Rules>) -> Vec<String> {
        let mut notes = Vec::from_iter(self.groups.is_empty().then(|| format!("nothing to do: {}", self.why_idle())));
        notes.extend(self.deletes_left());
        if let Some(rules) = dry_run.filter(|_| !self.groups.is_empty()) {
            notes.push("dry run, nothing was written".into());
            let outlook = self.outlook();
            notes.extend(self.prediction(&outlook, rules).await);
            notes.extend(self.weak_keys(&outlook, self.row_groups(rules)));
        }
        notes.extend(self.missing_workload());
        if let count @ 1.. = self.kept_clustered() {
            let way_out = "CLUSTER BY keeps a table clustered, and BINPACK packs any files";
            notes.push(format!("packing would undo the clustering of {}; {way_out}", counted(count, "small file")));
        }
        notes.extend(self.format.warnings().iter().cloned());
        if !self.settings.ignored.is_empty() {
            notes.push(format!("ignored, since they only tune Spark: {}", self.settings.ignored.join(", ")));
        }
        notes
    }

    /// "Nothing to do" must not be taken to mean that no delete file remains.
    fn deletes_left(&self) -> Option<String> {
        let tasks = self.scan.tasks.iter().filter(|_| self.groups.is_empty());
        let files =
            HashSet::<_>::from_iter(tasks.flat_map(|task| select::deletes_to_apply(task)).map(|own| own.file.id()));
        (!files.is_empty()).then(|| {
            format!(
                "{} delete {}; table_health says whether that matters, and 'delete-file-threshold' = '1' applies them all",
                files.len(),
                agreeing(files.len(), "file remains", "files remain")
            )
        })
    }

    fn missing_workload(&self) -> Option<String> {
        let is_missing = self.request.strategy.is_none()
            && Layout::is_auto(&self.table).ok()?
            && !matches!(self.layout, Layout::Auto(..));
        is_missing.then(|| {
            format!(
                "CLUSTER BY AUTO has no workload yet that filters by more than partitions; CALL system.learn_workload(table => {}, \
                 source => 'a file or folder of queries'), or query the table through the server",
                icefold_sql::quote_text(&self.table.name().to_string())
            )
        })
    }

    /// How many small files are not packed, since that would undo their clustering.
    fn kept_clustered(&self) -> usize {
        if !self.rules.keeps_clustered {
            return 0;
        }
        let files = self.scan.tasks.iter().zip(select::clustered_together(&self.scan.tasks));
        let chosen = HashSet::<&str>::from_iter(self.chosen().map(|task| &*task.file().path));
        let is_kept = |file: &DataFile| file.size < self.rules.min_file_size && !chosen.contains(&*file.path);
        files.filter(|(task, is_clustered)| *is_clustered && is_kept(task.file())).count()
    }

    fn why_idle(&self) -> String {
        let (rules, tasks) = (&self.rules, &self.scan.tasks);
        let unlimited = Rules { max_bytes_to_rewrite: None, ..rules.clone() };
        let is_over_budget =
            |spec| !select::choose(tasks, self.is_clustering.then_some(&self.layout), spec, &unlimited).is_empty();
        let small = tasks.iter().filter(|task| task.file().size < rules.min_file_size).count();
        let fingerprint = self.layout.fingerprint();
        let is_outdated = |name: FileName| self.layout.succeeds(&name.layout) && name.layout != fingerprint;
        if self.request.partitions.as_ref().is_some_and(|partitions| partitions.is_empty()) {
            "that work is not due in any partition".into()
        } else if self.snapshot.is_none()
            || self.scan.counts.data_manifests == 0
            || (tasks.is_empty() && self.request.filters.is_empty())
        {
            "the table has no data files".into()
        } else if tasks.is_empty() {
            "no file matches the WHERE".into()
        } else if rules.max_bytes_to_rewrite.is_some()
            && self.table.spec(self.settings.output_spec_id).is_ok_and(is_over_budget)
        {
            "max-bytes-to-rewrite is too small for any files worth rewriting".into()
        } else if tasks.iter().any(|task| FileName::of(&task.file().path).is_some_and(is_outdated)) {
            "the workload has changed too little for new files to repay their bytes; FULL rewrites them all".into()
        } else if self.is_clustering {
            format!("every file is already clustered ({}), and no merge would pay; FULL rewrites them all", self.layout)
        } else if small == 0 {
            "every file is near the target size".into()
        } else if small == self.kept_clustered() {
            "every small file is clustered".into()
        } else {
            let small = small - self.kept_clustered();
            format!(
                "no partition has enough small files to gain from packing ({small} small in all; min-input-files is {})",
                rules.min_input_files
            )
        }
    }
}
