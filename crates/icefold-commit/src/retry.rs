//! How long to wait between tries, and when to give up.

use std::time::{Duration, Instant};

use icefold_base::{Result, bail};
use icefold_table::Table;
use tokio_util::sync::CancellationToken;

pub(super) struct Backoff {
    max_retries: u32,
    min_wait: Duration,
    max_wait: Duration,
    timeout: Duration,
    started: Instant,
    retries: u32,
    /// The version that the last race was lost to, and how often in a row.
    winner: (Option<String>, u32),
}

impl Backoff {
    /// Unless the table limits their number, lost races are retried until the timeout, so that an hour's work is
    /// not thrown away after a few tries. Then the waits stay short, since each try is a fresh chance.
    pub(super) fn for_commit(table: &Table) -> Result<Self> {
        let is_limited = table.properties().get("commit.retry.num-retries").is_some();
        Self::new(table, "commit.retry", u32::MAX, 100, if is_limited { 60_000 } else { 2000 })
    }

    pub(super) fn for_status_check(table: &Table) -> Result<Self> {
        Self::new(table, "commit.status-check", 3, 1000, 60_000)
    }

    pub(super) fn once() -> Self {
        let (min_wait, max_wait, timeout) = Default::default();
        Self {
            max_retries: 0,
            min_wait,
            max_wait,
            timeout,
            started: Instant::now(),
            retries: 0,
            winner: Default::default(),
        }
    }

    fn new(table: &Table, prefix: &str, retries: u32, min_wait_ms: u64, max_wait_ms: u64) -> Result<Self> {
        let properties = table.properties();
        let millis = |name: &str, default| {
            Ok::<_, icefold_base::Error>(Duration::from_millis(
                properties.number(&format!("{prefix}.{name}"))?.unwrap_or(default),
            ))
        };
        Ok(Self {
            max_retries: properties.number(&format!("{prefix}.num-retries"))?.unwrap_or(retries),
            min_wait: millis("min-wait-ms", min_wait_ms)?,
            max_wait: millis("max-wait-ms", max_wait_ms)?,
            timeout: millis("total-timeout-ms", 1_800_000)?,
            started: Instant::now(),
            retries: 0,
            winner: Default::default(),
        })
    }

    pub(super) fn attempts(&self) -> u32 {
        self.retries + 1
    }

    /// Waits for the next try, or returns false if there is to be none.
    pub(super) async fn pause(&mut self) -> bool {
        if self.retries >= self.max_retries || self.started.elapsed() >= self.timeout {
            return false;
        }
        let doubled = self.min_wait.saturating_mul(1 << self.retries.min(20)).min(self.max_wait);
        self.retries += 1;
        // Chance keeps a retry from falling in step with a writer that commits at a fixed interval.
        tokio::time::sleep(doubled.mul_f64(0.5 + rand::random::<f64>() / 2.0).min(self.timeout)).await;
        true
    }

    /// Waits after a lost race.
    pub(super) async fn wait(&mut self, table: &Table, cancel: &CancellationToken) -> Result<()> {
        let location = table.metadata_location().map(String::from);
        self.winner = (location.clone(), if self.winner.0 == location { self.winner.1 + 1 } else { 1 });
        match self.winner {
            (None, 3..) => bail!(AlreadyExists, "the name {} is taken, perhaps by a view", table.name()),
            (_, 10..) => bail!(
                Conflict,
                "the catalog keeps refusing the commit to table {} as a conflict, though the table has not changed",
                table.name()
            ),
            _ => {}
        }
        match cancel.run_until_cancelled(self.pause()).await {
            Some(true) => Ok(()),
            Some(false) => bail!(
                Conflict,
                "other writers got to table {} first {} times, and nothing was committed; run again, or raise its commit.retry limits",
                table.name(),
                self.attempts()
            ),
            None => bail!(Cancelled, "the statement was cancelled"),
        }
    }
}
