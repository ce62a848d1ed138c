//! Where a rewrite has put each row, so that deletes that land meanwhile can follow their rows.
//!
//! The writer keeps no record of it, and so a rewrite that nobody disturbs pays nothing. When it is first needed,
//! the old files and the new are read for each row's fingerprint. Sorted by those, the two sides pair up one to one.
//! Rows that are equal in every column are paired in any order, since no reader can tell them apart.

mod fingerprints;
mod sorter;

use std::sync::Arc;

use fingerprints::PLACE;
pub use fingerprints::{Fingerprinter, Fingerprints, HashKey, LocalFingerprinter};
use foldhash::HashMap;
use futures::TryStreamExt;
use icefold_base::resources::{Reservation, Resources};
use icefold_base::temp_space::TempFile;
use icefold_base::{Result, bail, error};
use icefold_table::scan::ScanTask;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use sorter::{Sorted, Sorter};
use tokio::sync::OnceCell;

/// Positions, by the path of their file.
pub type RowsByFile = HashMap<Arc<str>, RoaringBitmap>;

/// How many destinations are written or read at once.
const PAGE: u64 = 512;
const WIDTH: u64 = size_of::<u64>() as u64;
/// The destination of a row that was deleted before the rewrite.
const NOWHERE: u64 = u64::MAX;

/// The moves of one rewrite.
#[derive(Debug)]
pub struct Moves {
    inputs: Files,
    outputs: Files,
    fingerprinter: Arc<dyn Fingerprinter>,
    room: Arc<MoveRoom>,
    destinations: OnceCell<Destinations>,
}

/// Where all rewrites of a statement keep their moves: in a sixteenth of the memory, and then in one temporary file.
#[derive(Debug)]
pub struct MoveRoom {
    resources: Resources,
    /// With the bytes that it holds.
    memory: Mutex<(Box<dyn Reservation>, usize)>,
    file: Mutex<Option<Arc<TempFile>>>,
}

/// Files whose rows are numbered through.
#[derive(Debug)]
struct Files {
    tasks: Vec<Arc<ScanTask>>,
    /// The number of each one's first row, and then how many rows there are.
    starts: Vec<u64>,
}

/// For each row of the inputs, its number among the outputs.
#[derive(Debug)]
enum Destinations {
    InMemory(Vec<u8>),
    /// From this byte on.
    OnDisk(Arc<TempFile>, u64),
}

impl Files {
    fn new(tasks: Vec<Arc<ScanTask>>) -> Self {
        let mut starts = vec![0];
        tasks.iter().for_each(|task| starts.push(starts[starts.len() - 1] + task.file().record_count));
        Self { tasks, starts }
    }

    fn rows(&self) -> u64 {
        self.starts[self.tasks.len()]
    }
}

impl MoveRoom {
    /// Takes nothing until moves are worked out.
    pub fn new(resources: &Resources) -> Self {
        let memory = Mutex::new((resources.memory.reserve("icefold moved rows"), 0));
        Self { resources: resources.clone(), memory, file: Mutex::default() }
    }

    fn take(&self, bytes: u64) -> Result<Destinations> {
        let (mut memory, temp) = (self.memory.lock(), &self.resources.temp);
        let wanted = memory.1.saturating_add(bytes as usize);
        if wanted <= self.resources.memory_limit() / 16 && memory.0.try_resize(wanted) {
            memory.1 = wanted;
            return Ok(Destinations::InMemory(vec![0; bytes as usize]));
        }
        let mut shared = self.file.lock();
        let file = shared.clone().map_or_else(|| temp.create().map(Arc::new), Ok)?;
        let start = shared.insert(file.clone()).extend(bytes).ok_or_else(|| temp.too_small())?;
        Ok(Destinations::OnDisk(file, start))
    }
}

impl Destinations {
    fn write(&mut self, page: u64, rows: &[u64]) -> Result<()> {
        let (at, bytes) = (page * PAGE * WIDTH, Vec::from_iter(rows.iter().flat_map(|row| row.to_ne_bytes())));
        match self {
            Self::InMemory(all) => all[at as usize..][..bytes.len()].copy_from_slice(&bytes),
            Self::OnDisk(file, start) => file.write(*start + at, &bytes)?,
        }
        Ok(())
    }

    fn read(&self, page: u64) -> Result<Vec<u64>> {
        let (at, mut bytes) = (page * PAGE * WIDTH, [0; (PAGE * WIDTH) as usize]);
        match self {
            Self::InMemory(all) => bytes.copy_from_slice(&all[at as usize..][..(PAGE * WIDTH) as usize]),
            Self::OnDisk(file, start) => file.read(start + at, &mut bytes)?,
        }
        Ok(bytes.as_chunks().0.iter().map(|row| u64::from_ne_bytes(*row)).collect())
    }
}

impl Moves {
    /// The moves from the live rows of `inputs` to `outputs`. Nothing is read yet.
    pub fn new(
        inputs: Vec<Arc<ScanTask>>,
        outputs: Vec<Arc<ScanTask>>,
        fingerprinter: Arc<dyn Fingerprinter>,
        room: Arc<MoveRoom>,
    ) -> Self {
        let (inputs, outputs) = (Files::new(inputs), Files::new(outputs));
        Self { inputs, outputs, fingerprinter, room, destinations: OnceCell::new() }
    }

    /// Whether [`Self::follow`] will be quick.
    pub fn are_known(&self) -> bool {
        self.destinations.initialized()
    }

    /// Where those of `rows` went that are rows of the inputs, and were live.
    pub async fn follow(&self, rows: &RowsByFile) -> Result<RowsByFile> {
        let destinations = self.destinations.get_or_try_init(|| self.pair_up()).await?;
        let (mut followed, mut page) = (vec![RoaringBitmap::new(); self.outputs.tasks.len()], (u64::MAX, Vec::new()));
        for (task, start) in self.inputs.tasks.iter().zip(&self.inputs.starts) {
            let Some(positions) = rows.get(&task.file().path) else { continue };
            for row in positions.range(..task.file().record_count as u32).map(|position| start + u64::from(position)) {
                if page.0 != row / PAGE {
                    page = (row / PAGE, destinations.read(row / PAGE)?);
                }
                let destination = page.1[(row % PAGE) as usize];
                if destination != NOWHERE {
                    let file = self.outputs.starts.partition_point(|&start| start <= destination) - 1;
                    followed[file].insert((destination - self.outputs.starts[file]) as u32);
                }
            }
        }
        let paths = self.outputs.tasks.iter().map(|task| task.file().path.clone());
        Ok(paths.zip(followed).filter(|(_, positions)| !positions.is_empty()).collect())
    }

    async fn pair_up(&self) -> Result<Destinations> {
        const SORTERS: usize = 3;
        let resources = &self.room.resources;
        let memory = resources.memory.reserve("icefold fingerprints");
        let most = (resources.memory_limit() / 8 / size_of::<u128>()).min(4 << 20);
        let mut capacity = (self.outputs.rows() as usize).clamp(1, most.max(1));
        while capacity > 1 << 16 && !memory.try_resize(SORTERS * capacity * size_of::<u128>()) {
            capacity /= 2;
        }
        let key = rand::random();
        let mut old = self.sorted_fingerprints(&self.inputs, key, capacity).await?;
        let mut new = self.sorted_fingerprints(&self.outputs, key, capacity).await?;

        let mut pairs = Sorter::new(capacity, &resources.temp);
        for count in 0u64.. {
            match (old.next()?, new.next()?) {
                (Some(old), Some(new)) if (old ^ new) & !PLACE == 0 => pairs.push((old & PLACE) << 64 | new & PLACE)?,
                (None, None) => break,
                _ => bail!(Internal, "the new files do not hold the rows of the old ones, so nothing was committed"),
            }
            if count % (1 << 16) == 0 {
                tokio::task::yield_now().await;
            }
        }
        drop((old, new));

        let (mut pairs, pages) = (pairs.finish()?, self.inputs.rows().div_ceil(PAGE));
        let (mut destinations, mut next) = (self.room.take(pages * PAGE * WIDTH)?, pairs.next()?);
        for page in 0..pages {
            let mut rows = [NOWHERE; PAGE as usize];
            while let Some(pair) = next.filter(|pair| (pair >> 64) as u64 / PAGE == page) {
                rows[((pair >> 64) as u64 % PAGE) as usize] = pair as u64;
                next = pairs.next()?;
            }
            destinations.write(page, &rows)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(destinations)
    }

    /// Each with its row's number among `files`.
    async fn sorted_fingerprints(&self, files: &Files, key: HashKey, capacity: usize) -> Result<Sorted> {
        let starts = HashMap::from_iter(files.tasks.iter().map(|task| &task.file().path).zip(&files.starts));
        let mut sorter = Sorter::new(capacity, &self.room.resources.temp);
        let mut read = self.fingerprinter.read(files.tasks.clone(), key);
        while let Some((path, prints)) = read.try_next().await? {
            let start = **starts.get(&path).ok_or_else(|| error!(Internal, "{path} was not to be read"))?;
            prints.into_iter().try_for_each(|print| sorter.push(print + u128::from(start)))?;
        }
        sorter.finish()
    }
}
