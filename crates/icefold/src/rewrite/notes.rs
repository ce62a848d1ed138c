//! What a rewrite tells its user: why it has nothing to do, and what a dry run predicts.

use icefold_data::write::size_ratio;
use icefold_table::layout::Layout;
use icefold_table::schema::ColumnPath;
use icefold_table::select::{self, Clustering};

use super::job::Job;

impl Job {
    /// The rules with the target in bytes of the files as they are now, which is what a prediction must go by.
    pub(super) async fn rules_for_prediction(&self) -> select::Rules {
        let (mut rules, chosen) = (self.settings.rules.clone(), Vec::from_iter(self.chosen()));
        // A file that cannot be read is for the real run to report.
        let ratio =
            size_ratio(&self.table, &self.format, &self.layout, &chosen, rules.target_file_size).await.unwrap_or(1.0);
        for size in [&mut rules.min_file_size, &mut rules.target_file_size, &mut rules.max_file_size] {
            *size = ((*size as f64 / ratio) as u64).max(1);
        }
        rules
    }

    /// What the user should know, whatever the outcome. A dry run gives the rules to predict by.
    pub(super) fn notes(&self, dry_run: Option<&select::Rules>) -> Vec<String> {
        let mut notes = Vec::from_iter(self.groups.is_empty().then(|| format!("nothing to do: {}", self.why_idle())));
        if let Some(rules) = dry_run.filter(|_| !self.groups.is_empty()) {
            notes.push(format!("dry run, nothing was written{}", self.prediction(rules)));
        }
        notes.extend(self.format.warnings().iter().cloned());
        if !self.settings.ignored.is_empty() {
            notes.push(format!("ignored, since they only tune Spark: {}", self.settings.ignored.join(", ")));
        }
        notes
    }

    fn why_idle(&self) -> String {
        let (rules, tasks) = (&self.settings.rules, &self.scan.tasks);
        let unlimited = select::Rules { max_bytes_to_rewrite: None, ..rules.clone() };
        let is_over_budget =
            |spec| !select::choose(tasks, self.is_clustering.then_some(&self.layout), spec, &unlimited).is_empty();
        let small = tasks.iter().filter(|task| task.file().size < rules.min_file_size).count();
        if self.snapshot.is_none()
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
        } else if self.is_clustering {
            format!("every file is already clustered ({}), and no merge would pay; FULL rewrites them all", self.layout)
        } else if small == 0 {
            "every file is near the target size".into()
        } else {
            format!(
                "no partition has enough small files to gain from packing ({small} small in all; min-input-files is {})",
                rules.min_input_files
            )
        }
    }

    fn prediction(&self, rules: &select::Rules) -> String {
        let keys = self.layout.columns();
        let Layout::Curve(..) = &self.layout else {
            // A sort spends every cut on its first key.
            return keys.first().map_or(String::new(), |&first| self.predict(&[first], rules));
        };
        self.predict(&keys, rules)
    }

    fn predict(&self, keys: &[&ColumnPath], rules: &select::Rules) -> String {
        let measured = Clustering::measure(&self.scan.tasks, keys, &self.groups, rules);
        let each = keys
            .iter()
            .zip(measured.keys)
            .map(|(name, key)| format!("{name} {:.1}% -> {:.1}%", 100.0 * key.read, 100.0 * key.predicted));
        format!("; rows read by a filter on one value: {}", each.collect::<Vec<_>>().join(", "))
    }
}
