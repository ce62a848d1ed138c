//! Carries out one piece of work on one table, and records it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use icefold::IcefoldContext;
use icefold::hosting::health::{self, Due, Mending, Policy, Work};
use icefold_base::{bail, error};
use icefold_table::Table;
use parking_lot::Mutex;

use crate::failure::{Failure, Result};
use crate::history::{Run, State};
use crate::log::{format_time, log};
use crate::service::Service;
use crate::tables::live::Live;
use crate::tables::registry::Ready;
use crate::tables::watched::{Cause, Watched};

/// What the console's button asks for.
#[derive(Debug, Default)]
pub(crate) struct ManualRun {
    /// Without any, whatever is due.
    pub(crate) keys: Vec<String>,
    pub(crate) is_hilbert: bool,
}

enum Job {
    Due(Due),
    Manual(ManualRun),
}

/// Does the work for which `watched` has been claimed.
pub(super) fn automatic(
    service: &Arc<Service>,
    Ready { watched, due, table }: Ready,
) -> impl Future<Output = Run> + use<> {
    let live = begin(service, &watched, &table, [due.work.name(), "auto", &due.reason]);
    let pool = Arc::new(GreedyMemoryPool::new(service.run_memory));
    complete(service.clone(), watched, live, Job::Due(due), pool)
}

/// Starts an OPTIMIZE in the background, in one of the places and the memory of queries.
pub(crate) fn start_manual(
    service: &Arc<Service>,
    watched: Arc<Watched>,
    table: &Table,
    asked: ManualRun,
) -> Result<Run> {
    let place = service.query_place()?;
    if std::mem::replace(&mut watched.state.lock().is_running, true) {
        bail!(Conflict, "table {} has a run already; wait for it, or cancel it", watched.name);
    }
    let reason = match (asked.keys.join(", "), asked.is_hilbert) {
        (keys, _) if keys.is_empty() => "asked for in the console".into(),
        (keys, true) => format!("HILBERT BY {keys}, asked for in the console"),
        (keys, false) => format!("ZORDER BY {keys}, asked for in the console"),
    };
    let live = begin(service, &watched, table, ["optimize", "console", &reason]);
    let run = complete(service.clone(), watched, live.clone(), Job::Manual(asked), service.query_pool.clone());
    service.tasks.spawn(run.map(|_| drop(place)));
    Ok(live.now())
}

fn begin(service: &Service, watched: &Watched, table: &Table, [work, trigger, reason]: [&str; 3]) -> Arc<Live> {
    let run = Run {
        id: uuid::Uuid::new_v4().to_string(),
        table_name: watched.name.clone(),
        table_uuid: table.metadata().uuid().to_string(),
        work: work.into(),
        trigger: trigger.into(),
        reason: reason.into(),
        started_at: format_time(chrono::Utc::now()),
        ..Run::default()
    };
    let live = Arc::new(Live { run: Mutex::new(run), started: Instant::now() });
    service.registry.runs.lock().push(live.clone());
    live
}

/// The run can be cancelled by its id as soon as this is called.
fn complete(
    service: Arc<Service>,
    watched: Arc<Watched>,
    live: Arc<Live>,
    job: Job,
    pool: Arc<dyn MemoryPool>,
) -> impl Future<Output = Run> + use<> {
    let cancellable = service.cancellable(&live.now().id);
    async move {
        let work = async {
            let (cancellable, ctx) = (cancellable?, service.context(pool)?);
            ctx.set_icefold_listener(live.clone());
            let outcome = cancellable.token.run_until_cancelled(perform(&ctx, &watched.name, &live, &job)).await;
            // A cancelled run may yet finish its commit, or be removing its files.
            ctx.icefold_idle().await;
            outcome.unwrap_or_else(|| Err(Failure::cancelled()))
        };
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        let mut failure = outcome.unwrap_or_else(|_| Err(error!(Internal, "internal error").into())).err();
        if let Some(failure) = failure.as_ref().filter(|failure| !failure.is_cancelled()) {
            live.add_note(&failure.message);
        } else if let Some(id) = live.now().snapshot_id.filter(|_| failure.is_some()) {
            // Only the work that is due on a whole table may have more steps than one.
            if matches!(&job, Job::Manual(asked) if asked.keys.is_empty()) && has_work_left(&service, &watched).await {
                live.add_note(&format!("cancelled after snapshot {id} had been committed, which stays"));
            } else {
                live.add_note("the cancel came too late: the snapshot had been committed");
                failure = None;
            }
        }
        let run = Run { state: State::after(failure.as_ref()), progress: None, ..live.now() };
        if let Job::Due(due) = &job {
            settle(&service, &watched, due, &run, failure);
        }
        service.history.add_run(&run).await;
        service.counters.count_run(&run);
        if !service.options.is_quiet || run.state == State::Failed {
            let note = run.note.as_ref().map_or(String::new(), |note| format!("; {note}"));
            let Run { table_name, work, elapsed_ms, reason, .. } = &run;
            log(&format!("{table_name} {work} {} in {elapsed_ms} ms: {reason}{note}", run.state.name()));
        }
        service.stopping.run_until_cancelled(watched.check(&service.shared(), false)).await;
        watched.state.lock().is_running = false;
        service.registry.runs.lock().retain(|other| !Arc::ptr_eq(other, &live));
        service.registry.changed.notify_one();
        run
    }
}

async fn has_work_left(service: &Service, watched: &Watched) -> bool {
    service.stopping.run_until_cancelled(watched.check(&service.shared(), true)).await;
    watched.summary().due.iter().any(|shown| !matches!(shown.due.work, Work::Expire | Work::Orphans))
}

/// Keeps work that failed, was cancelled or changed nothing from starting again at once.
fn settle(service: &Service, watched: &Watched, due: &Due, run: &Run, failure: Option<Failure>) {
    if let Some(failure) = failure {
        let cause = if failure.is_cancelled() { Cause::Cancelled } else { Cause::Running };
        return watched.fail(cause, &failure.message, service.options.interval);
    }
    let mut state = watched.state.lock();
    state.setback = None;
    state.outdated.take_if(|_| due.work == Work::Clustering);
    // Clean-up commits no snapshot, and has intervals of its own.
    if run.snapshot_id.is_none() && !matches!(due.work, Work::Expire | Work::Orphans) {
        state.fruitless.insert(due.work);
    }
}

async fn perform(ctx: &SessionContext, name: &str, live: &Live, job: &Job) -> Result<()> {
    let (rewrite, parsed) = (ctx.rewrite_data_files(name), icefold_sql::parse_name(name)?);
    let mut mending = Mending::new(ctx, parsed.clone());
    match job {
        Job::Manual(ManualRun { keys, .. }) if keys.is_empty() => {
            mending.all_that_is_due().await?;
            // With nothing due, the button still means OPTIMIZE.
            if mending.done.work.is_empty() {
                return live.rewrite(rewrite).await;
            }
        }
        Job::Manual(ManualRun { keys, is_hilbert: true }) => return live.rewrite(rewrite.hilbert(keys)).await,
        Job::Manual(ManualRun { keys, .. }) => return live.rewrite(rewrite.zorder(keys)).await,
        Job::Due(due) => {
            // The property may have been taken away, or the table made anew, while the work waited.
            let (_, table) = icefold::hosting::table(ctx, &parsed).await?;
            let policy = Policy::of(table.properties())?;
            let is_asked_for = match due.work {
                Work::Expire => policy.expire_every.is_some(),
                Work::Orphans => policy.remove_orphans_every.is_some(),
                _ => health::is_asked_for(table.properties()),
            };
            match is_asked_for {
                true => mending.run(due, Some(policy.max_bytes_per_run)).await?,
                false => live.add_note("the table no longer asks for this"),
            }
        }
    }
    live.mended(&mending.done);
    Ok(())
}
