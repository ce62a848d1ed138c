//! What the server counts for as long as it runs.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry};

use crate::history::{Query, Run};

pub(crate) struct Counters {
    runs: IntCounterVec,
    queries: IntCounterVec,
    rewritten_bytes: IntCounter,
}

impl Counters {
    pub(crate) fn new() -> prometheus::Result<Self> {
        Ok(Self {
            runs: IntCounterVec::new(Opts::new("runs_total", "Runs that have ended."), &["work", "state"])?,
            queries: IntCounterVec::new(
                Opts::new("queries_total", "Statements that have ended."),
                &["source", "state"],
            )?,
            rewritten_bytes: IntCounter::new("rewritten_bytes_total", "Bytes of data files that runs replaced.")?,
        })
    }

    pub(crate) fn count_run(&self, run: &Run) {
        self.runs.with_label_values(&[&run.work, run.state.name()]).inc();
        self.rewritten_bytes.inc_by(run.bytes_rewritten);
    }

    pub(crate) fn count_query(&self, query: &Query) {
        self.queries.with_label_values(&[&query.source, query.state.name()]).inc();
    }

    pub(crate) fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.runs.clone()))?;
        registry.register(Box::new(self.queries.clone()))?;
        registry.register(Box::new(self.rewritten_bytes.clone()))
    }
}
