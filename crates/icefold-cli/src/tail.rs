//! `icefold tail`: prints a table's changes as they are committed.

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use icefold::IcefoldContext;
use icefold_sql::{parse_name, quote_text};

use crate::failure::Failure;
use crate::flags::{Flags, Start};
use crate::output::{Format, Printer};
use crate::runner::Runner;
use crate::stderr::say;

struct Follower {
    runner: Runner,
    table: String,
    /// The last snapshot whose changes have all been printed.
    printed: Option<i64>,
    /// CSV has one header for all rounds, as long as the columns stay the same.
    printer: Option<Printer>,
}

pub async fn run(flags: &Flags, table: &str, start: Option<Start>, interval: Option<Duration>) -> Result<(), Failure> {
    let (stop, runner) = (crate::signals::first()?, Runner::new(flags, flags.warehouse.as_deref()).await?);
    let mut follower = Follower { runner, table: parse_name(table)?.to_string(), printed: None, printer: None };
    follower.printed = match start {
        Some(Start::Beginning) => None,
        Some(Start::After(id)) => Some(id),
        None => follower.head().await?,
    };
    if !flags.quiet {
        say!("following {} after {}", follower.table, follower.position());
    }
    let outcome = tokio::select! {
        () = stop => Ok(()),
        outcome = follower.follow(interval) => outcome,
    };
    if !flags.quiet {
        say!("to go on from here, add --from-snapshot {}", follower.position());
    }
    outcome
}

impl Follower {
    fn position(&self) -> String {
        self.printed.map_or("start".into(), |id| id.to_string())
    }

    async fn head(&self) -> Result<Option<i64>, Failure> {
        let sql = format!("SELECT snapshot_id FROM {}.refs WHERE name = 'main'", self.table);
        let batches = self.runner.ctx.icefold_sql(&sql).await?.collect().await?;
        Ok(batches.iter().find_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>()?.iter().next()?))
    }

    /// Without an `interval`, stops once it has caught up.
    async fn follow(&mut self, interval: Option<Duration>) -> Result<(), Failure> {
        loop {
            let head = self.head().await?;
            if head != self.printed || (interval.is_none() && self.printer.is_none()) {
                self.print_up_to(head).await?;
                self.printed = head;
            }
            let Some(interval) = interval else { return Ok(()) };
            tokio::time::sleep(interval).await;
        }
    }

    async fn print_up_to(&mut self, head: Option<i64>) -> Result<(), Failure> {
        let [from, to] = [self.printed, head].map(|id| id.map_or("NULL".into(), |id| format!("'{id}'")));
        let sql = format!("SELECT * FROM table_changes({}, {from}, {to})", quote_text(&self.table));
        let mut batches = self.runner.ctx.icefold_sql(&sql).await?.execute_stream().await?;
        let (format, is_first) = (self.runner.style.format, self.printer.is_none());
        let goes_on =
            |printer: &Printer| !matches!(format, Format::Table | Format::Json) && printer.schema == batches.schema();
        let mut printer =
            self.printer.take().filter(goes_on).unwrap_or_else(|| Printer::new(format.into(), batches.schema()));
        while let Some(batch) = batches.try_next().await? {
            printer.push(batch)?;
        }
        // A compaction changes no rows, and prints nothing.
        if printer.rows > 0 || (is_first && matches!(format, Format::Table | Format::Json)) {
            printer.finish()?;
        }
        self.printer = Some(printer);
        Ok(())
    }
}
