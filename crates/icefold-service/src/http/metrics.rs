//! The figures of `/metrics`, in Prometheus's text format.

use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::service::Service;
use crate::tables::watched::Summary;

pub(super) fn render(service: &Service) -> prometheus::Result<String> {
    let (tables, status) = (service.registry.summaries(), service.registry.status());
    let registry = Registry::new_custom(Some("icefold".into()), None)?;
    service.counters.register(&registry)?;
    let rounds = prometheus::IntCounter::new("rounds_total", "Rounds over all catalogs.")?;
    rounds.inc_by(status.rounds);
    registry.register(Box::new(rounds))?;

    let count = |counts: fn(&Summary) -> bool| tables.iter().filter(|table| counts(table)).count();
    let last_round = status.last_round_at.map_or(0, |time| time.timestamp() as usize);
    let queries = service.options.max_queries - service.query_places.available_permits();
    for (name, help, value) in [
        ("tables", "Tables in the catalogs.", tables.len()),
        ("tables_due", "Tables with automatic work waiting.", count(|own| own.auto_optimize && !own.due.is_empty())),
        ("tables_failing", "Tables that are backing off.", count(|own| own.error.is_some())),
        ("catalogs_failing", "Catalogs that cannot be listed.", status.errors.len()),
        ("last_round_timestamp_seconds", "When the last round ended.", last_round),
        ("runs_running", "Runs under way.", service.registry.running().len()),
        ("queries_running", "Statements under way.", queries),
    ] {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(value as i64);
        registry.register(Box::new(gauge))?;
    }

    let by_table = |name, help, figure: fn(&Summary) -> Option<u64>| {
        let gauges = IntGaugeVec::new(Opts::new(name, help), &["table"])?;
        for (table, value) in tables.iter().filter_map(|table| Some((table, figure(table)?))) {
            gauges.with_label_values(&[&table.name]).set(value as i64);
        }
        registry.register(Box::new(gauges))
    };
    by_table("table_health", "From 0 to 100.", |table| table.health.map(u64::from))?;
    by_table("table_data_files", "Live data files.", |table| Some(table.figures.as_ref()?.data_files))?;
    by_table("table_delete_files", "Live delete files.", |table| Some(table.figures.as_ref()?.delete_files))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
