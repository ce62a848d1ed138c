//! The figures of `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::auto::{Figures, Summary};
use crate::history::{Query, Run};
use crate::service::Service;

/// Values by their labels.
type Samples = BTreeMap<String, u64>;

#[derive(Default)]
pub(crate) struct Counters {
    runs: Mutex<Samples>,
    queries: Mutex<Samples>,
    rewritten_bytes: Mutex<u64>,
}

impl Counters {
    pub(crate) fn count_run(&self, run: &Run) {
        *self.runs.lock().entry(labels(&[("work", &run.work), ("state", run.state.name())])).or_default() += 1;
        *self.rewritten_bytes.lock() += run.bytes_rewritten;
    }

    pub(crate) fn count_query(&self, query: &Query) {
        let labels = labels(&[("source", &query.source), ("state", query.state.name())]);
        *self.queries.lock().entry(labels).or_default() += 1;
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!(
        "{{{}}}",
        Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value)))).join(",")
    )
}

pub(crate) fn render(service: &Service) -> String {
    let (tables, status, counters) = (service.board.summaries(), service.board.status(), &service.counters);
    let one = |value: u64| Samples::from([(String::new(), value)]);
    let count = |counts: fn(&Summary) -> bool| one(tables.iter().filter(|table| counts(table)).count() as u64);
    let by_table = |figure: &dyn Fn(&Summary) -> Option<u64>| {
        Samples::from_iter(tables.iter().filter_map(|table| Some((labels(&[("table", &table.name)]), figure(table)?))))
    };
    let by_figure = |figure: fn(&Figures) -> u64| by_table(&|table| table.figures.as_ref().map(figure));
    let last_round = status.last_round_at.map_or(0, |time| time.timestamp() as u64);
    let queries = service.options.max_queries - service.query_places.available_permits();
    let all = [
        ("tables", "Tables in the catalogs", count(|_| true)),
        (
            "tables_due",
            "Tables with automatic work waiting",
            count(|table| table.auto_optimize && !table.due.is_empty()),
        ),
        ("tables_failing", "Tables that are backing off", count(|table| table.error.is_some())),
        ("catalogs_failing", "Catalogs that cannot be listed", one(status.errors.len() as u64)),
        ("rounds_total", "Rounds over all catalogs", one(status.rounds)),
        ("last_round_timestamp_seconds", "When the last round ended", one(last_round)),
        ("runs_running", "Runs under way", one(service.board.running().len() as u64)),
        ("runs_total", "Runs that have ended", counters.runs.lock().clone()),
        ("rewritten_bytes_total", "Bytes of data files that runs replaced", one(*counters.rewritten_bytes.lock())),
        ("queries_running", "Statements under way", one(queries as u64)),
        ("queries_total", "Statements that have ended", counters.queries.lock().clone()),
        ("table_health", "From 0 to 100", by_table(&|table| table.health.map(u64::from))),
        ("table_data_files", "Live data files", by_figure(|figures| figures.data_files)),
        ("table_delete_files", "Live delete files", by_figure(|figures| figures.delete_files)),
    ];
    let mut text = String::new();
    for (name, help, samples) in all {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP icefold_{name} {help}.\n# TYPE icefold_{name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("icefold_{name}{labels} {value}\n")));
    }
    text
}
