//! Turns the records of a source into a workload.

use std::collections::HashSet;
use std::thread;

use icefold_base::{Result, error};
use icefold_storage::{Downloads, Input, Storage};
use icefold_table::TableVersion;
use icefold_table::workload::{Filter, Tally, Workload, faded};

use crate::ages::with_ages;
use crate::logs::{self, Content, Record};
use crate::outcome::{Outcome, Reason};
use crate::reading::{Parsed, Reader, Target, parse};

/// About how much text is parsed at once. Its syntax trees are some fifty times as large.
const BATCH_BYTES: usize = 512 << 10;
/// A chain of operators is a tree as deep as it is long. Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Reads the logs at `path`, and gives the filters on `table` of the queries for which there are no `receipts` yet.
///
/// `views` are `CREATE VIEW` statements. The filters still have all their constants.
pub async fn learn(
    table: &TableVersion,
    storage: &Storage,
    path: &str,
    receipts: Vec<String>,
    views: Vec<String>,
    threads: usize,
) -> Result<(Workload, Outcome)> {
    let inputs = storage.inputs(path).await?;
    if inputs.is_empty() {
        return Err(error!(Invalid, "{path} is empty or has no files, and so has no queries"));
    }
    let table = table.clone();
    let work = move |downloads: &Downloads| {
        let read = |table: &TableVersion| {
            let target = Target::new(table);
            let mut reader = Reader::new(&target);
            views.iter().filter_map(|view| parse(view).ok()).for_each(|view| drop(reader.statements(view, None, 0)));
            Learner::new(table, reader, HashSet::from_iter(receipts.iter().cloned()), threads).read(downloads, &inputs)
        };
        with_deep_stacks(&[table], read)?.swap_remove(0)
    };
    storage.read_inputs(work).await
}

/// `work` on each of `items`, side by side.
fn with_deep_stacks<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let start = |item| {
            let work = &work;
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || work(item))
        };
        let running: Vec<_> = (items.iter().map(start).collect::<Result<_, _>>())
            .map_err(|cause| error!(Resources, "cannot start a thread: {cause}"))?;
        running.into_iter().map(|own| own.join().map_err(|_| error!(Internal, "reading a query failed"))).collect()
    })
}

/// The understood queries of one file, or of a whole source, since the last point up to which they were known.
#[derive(Default)]
struct Stretch {
    filters: Tally,
    new: u64,
    /// Of all from the start. Together they are a receipt, so that a log that has grown is known by its beginning.
    count: u64,
    checksum: crc32fast::Hasher,
}

impl Stretch {
    fn receipt(&self) -> String {
        format!("{}:{:08x}", self.count, self.checksum.clone().finalize())
    }

    /// Counts a query, and says whether all up to it have been learned before.
    fn is_known_up_to(&mut self, checksum: u32, receipts: &HashSet<String>) -> bool {
        self.count += 1;
        self.checksum.update(&checksum.to_le_bytes());
        receipts.contains(&self.receipt())
    }

    fn forget(&mut self) {
        (self.filters, self.new) = (Tally::default(), 0);
    }
}

struct Learner<'a> {
    table: &'a TableVersion,
    reader: Reader<'a>,
    known: HashSet<String>,
    threads: usize,
    now_ms: i64,
    latest_ms: i64,
    file: Stretch,
    source: Stretch,
    receipts: Vec<String>,
    outcome: Outcome,
}

impl<'a> Learner<'a> {
    fn new(table: &'a TableVersion, reader: Reader<'a>, known: HashSet<String>, threads: usize) -> Self {
        let (now_ms, (file, source, receipts, outcome)) = (chrono::Utc::now().timestamp_millis(), Default::default());
        Self { table, reader, known, threads, now_ms, latest_ms: 0, file, source, receipts, outcome }
    }

    fn read(mut self, downloads: &Downloads, inputs: &[Input]) -> Result<(Workload, Outcome)> {
        let mut seen = logs::SeenIds::default();
        for input in inputs {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            logs::read(downloads, input, &mut seen, &mut |record| {
                bytes += 64 + record.content.text().len();
                batch.push(record);
                if bytes >= BATCH_BYTES {
                    self.take_in(&std::mem::take(&mut batch), input)?;
                    bytes = 0;
                }
                Ok(())
            })?;
            self.take_in(&batch, input)?;
            self.reader.end_script();
            let file = std::mem::take(&mut self.file);
            self.receipts.extend((file.new > 0).then(|| file.receipt()));
            self.source.new += file.new;
            self.source.filters.extend(file.filters);
        }
        let whole = self.source.receipt();
        self.receipts.retain(|receipt| *receipt != whole);
        self.receipts.push(whole);
        let as_of = |(filter, weight)| (filter, weight * faded(self.now_ms, self.latest_ms));
        let filters = self.source.filters.into_iter().map(as_of).collect();
        let workload = Workload { filters, as_of_ms: self.latest_ms, receipts: self.receipts, buckets: Vec::new() };
        Ok((workload, Outcome { learned: self.source.new, ..self.outcome }))
    }

    /// Parses side by side, and then goes in order, since a statement may define a view for the next.
    fn take_in(&mut self, records: &[Record], input: &Input) -> Result<()> {
        let parse_all = |some: &&[Record]| {
            Vec::from_iter(
                some.iter().map(|own| if let Content::Sql(text) = &own.content { parse(text) } else { Ok(Vec::new()) }),
            )
        };
        let parts = Vec::from_iter(records.chunks(records.len().div_ceil(self.threads.max(1)).max(16)));
        let parsed =
            if parts.len() > 1 { with_deep_stacks(&parts, parse_all)? } else { parts.iter().map(parse_all).collect() };
        for (record, parsed) in records.iter().zip(parsed.into_iter().flatten()) {
            self.outcome.found += 1;
            match self.scans_of(record, parsed) {
                Ok(scans) => self.count(record, scans),
                Err(reason) => {
                    let place = || format!("{}, {}", input.name, record.place);
                    self.outcome.skipped.entry(reason).or_insert_with(|| (0, place())).0 += 1;
                }
            }
        }
        Ok(())
    }

    fn time_of(&self, record: &Record) -> i64 {
        record.time_ms.map_or(self.now_ms, |time| time.clamp(0, self.now_ms))
    }

    fn scans_of(&mut self, record: &Record, parsed: Parsed) -> Result<Vec<Filter>, Reason> {
        let now = self.time_of(record) * 1000;
        let scans = match &record.content {
            Content::Sql(_) => self.reader.statements(parsed?, record.namespace.as_deref(), now),
            Content::SparkPlan(plan) => self.reader.spark_plan(plan, now),
            Content::ScanReport(report) => self.reader.scan_report(report, now),
            Content::Skipped(reason) => Err(*reason),
        };
        let is_input = || record.inputs.iter().any(|name| self.reader.is_target(name));
        scans.map_err(|reason| if reason == Reason::OtherTable && is_input() { Reason::UnknownView } else { reason })
    }

    fn count(&mut self, record: &Record, scans: Vec<Filter>) {
        let time_ms = self.time_of(record);
        self.outcome.understood += 1;
        self.outcome.unfiltered += u64::from(scans.iter().all(Filter::is_always));
        self.outcome.untimed += u64::from(record.has_unknown_time);
        self.latest_ms = self.latest_ms.max(time_ms);
        self.file.new += 1;
        for scan in scans.into_iter().filter(|scan| *scan != Filter::NEVER) {
            let filter = with_ages(scan, record.time_ms.map(|_| time_ms), self.table);
            self.file.filters.add(filter, record.runs * faded(time_ms, self.now_ms));
        }

        // However it was saved, it is the same query.
        let mut checksum = crc32fast::Hasher::new();
        record.content.text().split_whitespace().for_each(|word| checksum.update(word.as_bytes()));
        checksum.update(&record.time_ms.unwrap_or(0).to_le_bytes());
        let checksum = checksum.finalize();
        if self.file.is_known_up_to(checksum, &self.known) {
            self.file.forget();
        }
        if self.source.is_known_up_to(checksum, &self.known) {
            self.file.forget();
            self.source.forget();
        }
    }
}
