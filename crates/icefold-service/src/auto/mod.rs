//! The auto-optimizer: a round over each catalog finds what is due, and runs start as places come free.

mod run;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType::{Float64, Int64, Utf8};
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use icefold::TableName;
use icefold::hosting::{self, Attached};
use icefold_base::{Result, error};
pub(crate) use run::{ManualRun, start_manual};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use crate::Round;
use crate::history::{Record, Run, State, to_batch};
use crate::service::Service;

const CHECKS_AT_ONCE: usize = 4;

/// Keeps looking and working, in the background, until the service stops. A slow catalog holds up no other.
pub(crate) fn watch(service: &Arc<Service>) -> Result<()> {
    for catalog in catalogs(service)? {
        let (own, mut rounds) = (service.clone(), tokio::time::interval(service.options.interval));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        service.tasks.spawn(service.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                rounds.tick().await;
                survey(&own, &catalog).await;
            }
        }));
    }
    let own = service.clone();
    service.tasks.spawn(service.stopping.clone().run_until_cancelled_owned(async move {
        let mut runs = FuturesUnordered::new();
        loop {
            fill(&own, &mut runs);
            tokio::select! { Some(_) = runs.next() => {}, () = own.registry.changed.notified() => {} }
        }
    }));
    Ok(())
}

/// One round, to the end of its work.
pub(crate) async fn once(service: &Arc<Service>, is_dry_run: bool) -> Result<Round> {
    futures::future::join_all(catalogs(service)?.iter().map(|catalog| survey(service, catalog))).await;
    let mut failed = BTreeSet::new();
    let rows = if is_dry_run {
        let tables = service.registry.summaries();
        let asking = tables.iter().filter(|table| table.auto_optimize);
        let mut due = Vec::from_iter(asking.flat_map(|table| table.due.iter().map(move |due| (&table.name, due))));
        due.sort_by(|a, b| b.1.due.gain_per_byte.total_cmp(&a.1.due.gain_per_byte));
        let rows = due.into_iter().map(|(name, due)| {
            let mut row = json!(due);
            row["table_name"] = json!(name);
            row
        });
        let columns =
            vec![("table_name", Utf8), ("work", Utf8), ("reason", Utf8), ("bytes", Int64), ("gain_per_byte", Float64)];
        to_batch(columns, &Vec::from_iter(rows))?
    } else {
        let (mut runs, mut done) = (FuturesUnordered::new(), Vec::new());
        fill(service, &mut runs);
        while let Some(run) = runs.next().await {
            done.push(run?);
            fill(service, &mut runs);
        }
        failed.extend(done.iter().filter(|run| run.state == State::Failed).map(|run| run.table_name.clone()));
        to_batch(Run::columns(), &done)?
    };
    let failing = service.registry.summaries().into_iter().filter(|table| table.error.is_some());
    failed.extend(failing.map(|table| table.name));
    Ok(Round { rows, failures: failed.len() + service.registry.status().errors.len() })
}

pub(crate) fn is_in_window(service: &Service) -> bool {
    service.options.window.as_ref().is_none_or(|window| window.contains(chrono::Utc::now()))
}

fn catalogs(service: &Service) -> Result<Vec<Attached>> {
    let ctx = service.context(service.query_pool.clone()).map_err(|failure| error!(Internal, "{}", failure.message))?;
    let mut catalogs = hosting::catalogs(&ctx);
    catalogs.retain(|catalog| service.options.catalogs.contains(&catalog.name));
    catalogs.iter().for_each(|catalog| service.registry.expect_catalog(catalog));
    Ok(catalogs)
}

async fn survey(service: &Service, catalog: &Attached) {
    let (mut tables, mut errors) = (Vec::new(), Vec::new());
    let mut or_noted = |listed: Result<Vec<String>>, what: String| {
        listed.map_err(|cause| errors.push(format!("cannot list {what}: {cause}"))).unwrap_or_default()
    };
    for namespace in or_noted(catalog.catalog.namespaces().await, format!("catalog {}", catalog.name)) {
        let names =
            or_noted(catalog.catalog.tables(&namespace).await, format!("namespace {}.{namespace}", catalog.name));
        tables.extend(names.into_iter().map(|name| service.registry.table(catalog, &TableName::new(&namespace, name))));
    }
    let shared = service.shared();
    stream::iter(&tables).for_each_concurrent(CHECKS_AT_ONCE, |table| table.check(&shared, false)).await;
    service.registry.end_round(catalog, &tables, errors);
}

/// Starts runs while there are places and work.
fn fill(service: &Arc<Service>, runs: &mut FuturesUnordered<JoinHandle<Run>>) {
    let options = &service.options;
    while runs.len() < options.max_runs
        && !options.is_read_only
        && is_in_window(service)
        && !service.stopping.is_cancelled()
    {
        let Some(claimed) = service.registry.claim_next(options.interval) else { return };
        runs.push(service.tasks.spawn(run::automatic(service, claimed)));
    }
}
