//! The memory, temporary space and threads that work may use.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::size::format_size;
use crate::temp_space::TempSpace;
use crate::{Result, bail};

/// Where memory is accounted.
pub trait MemoryPool: Debug + Send + Sync {
    /// The most that all users together may hold, if there is a limit.
    fn limit(&self) -> Option<usize>;

    /// An empty reservation, under a name for error messages.
    fn reserve(&self, name: &str) -> Box<dyn Reservation>;
}

/// Memory held in a [`MemoryPool`] until this is dropped.
pub trait Reservation: Debug + Send + Sync {
    /// Holds `bytes` in all, or changes nothing and returns false.
    fn try_resize(&self, bytes: usize) -> bool;
}

/// A pool that refuses nothing.
#[derive(Debug)]
pub struct Unlimited;

impl MemoryPool for Unlimited {
    fn limit(&self) -> Option<usize> {
        None
    }

    fn reserve(&self, _name: &str) -> Box<dyn Reservation> {
        Box::new(Self)
    }
}

impl Reservation for Unlimited {
    fn try_resize(&self, _bytes: usize) -> bool {
        true
    }
}

/// What one statement may use.
#[derive(Debug, Clone)]
pub struct Resources {
    /// Its memory.
    pub memory: Arc<dyn MemoryPool>,
    /// Whether someone chose the memory's limit. If not, rows that would take much of it are spilled instead.
    pub is_limit_chosen: bool,
    /// Where it spills.
    pub temp: TempSpace,
    /// How many tasks keep the cores busy.
    pub threads: usize,
}

/// The least memory that a writer works in.
pub const MEMORY_FLOOR: usize = 32 << 20;
/// What a pool without a limit is taken to have, so that a table larger than the machine's memory still spills.
const ASSUMED_LIMIT: usize = 4 << 30;

/// How many of `threads` a memory limit has room for.
pub fn affordable_threads(threads: usize, memory_limit: usize) -> usize {
    const BYTES_PER_THREAD: usize = 64 << 20;
    threads.min((memory_limit / BYTES_PER_THREAD).max(2))
}

impl Resources {
    /// No limit on memory, and the system's temporary folder.
    pub fn unlimited(threads: usize) -> Self {
        let temp = TempSpace::new(std::env::temp_dir(), None, Arc::default());
        Self { memory: Arc::new(Unlimited), is_limit_chosen: false, temp, threads }
    }

    /// The memory to plan with.
    pub fn memory_limit(&self) -> usize {
        self.memory.limit().unwrap_or(ASSUMED_LIMIT)
    }
}

/// One writer's memory: reserved as it comes to be needed, up to a cap.
///
/// Two fifths hold rows. Ordering and encoding them takes as much again, and the rest is for readers and uploads.
/// Reserving all of that whenever the rows grow means that a later phase never finds the pool empty.
#[derive(Debug)]
pub struct Budget {
    reservation: Box<dyn Reservation>,
    cap: usize,
    reserved: Mutex<usize>,
    /// What the dictionaries of spilled rows take, half from the rows' share and half from the work's.
    dictionaries: AtomicUsize,
}

impl Budget {
    /// Reserves the floor, or says that the limit is too low.
    pub fn new(resources: &Resources, cap: usize) -> Result<Self> {
        let reservation = resources.memory.reserve("icefold writer");
        if !reservation.try_resize(MEMORY_FLOOR) {
            let (floor, limit) = (format_size(MEMORY_FLOOR as u64), format_size(resources.memory_limit() as u64));
            bail!(Resources, "writing needs {floor} of free memory, and the memory limit is {limit}; raise the limit");
        }
        Ok(Self { reservation, cap: cap.max(MEMORY_FLOOR), reserved: Mutex::new(MEMORY_FLOOR), dictionaries: 0.into() })
    }

    /// A budget below the floor, so that a few rows are enough to spill.
    pub fn tiny(bytes: usize) -> Self {
        Self { reservation: Box::new(Unlimited), cap: bytes, reserved: Mutex::new(bytes), dictionaries: 0.into() }
    }

    /// How many bytes of rows may be held, after trying to make it `wanted`.
    pub fn room_for(&self, wanted: usize) -> usize {
        let mut reserved = self.reserved.lock();
        let of_dictionaries = self.dictionaries.load(Ordering::Relaxed) / 2;
        let mut goal = (wanted.saturating_add(of_dictionaries) / 2 + 1).saturating_mul(5).min(self.cap);
        while goal > *reserved {
            if self.reservation.try_resize(goal) {
                *reserved = goal;
            } else {
                goal = *reserved + (goal - *reserved) / 2 / MEMORY_FLOOR * MEMORY_FLOOR;
            }
        }
        (*reserved / 5 * 2).saturating_sub(of_dictionaries).max(*reserved / 5)
    }

    /// How many bytes dictionaries may take in all, and how many of those are left.
    pub fn room_for_dictionaries(&self) -> (usize, usize) {
        let in_all = *self.reserved.lock() / 6;
        (in_all, in_all.saturating_sub(self.dictionaries.load(Ordering::Relaxed)))
    }

    /// Counts the bytes of a dictionary that spilled rows share.
    pub fn hold_dictionary(&self, bytes: usize) {
        self.dictionaries.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Takes back what [`Self::hold_dictionary`] counted.
    pub fn release_dictionary(&self, bytes: usize) {
        self.dictionaries.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// How many of `threads` may read at once. Each holds a page and a dictionary of every one of `columns`.
    pub fn readers(&self, threads: usize, columns: usize) -> usize {
        threads.min((self.cap / 5 / ((2 << 20) + columns * (192 << 10))).max(2))
    }

    /// How much of a file each of `readers` may hold in memory.
    pub fn fetch_bytes(&self, readers: usize) -> usize {
        (self.cap / 8 / readers.max(1)).max(8 << 20)
    }

    /// The size of the batches that each of `readers` should make.
    pub fn batch_bytes(&self, readers: usize) -> usize {
        (self.cap / 24 / readers.max(1)).clamp(256 << 10, 32 << 20)
    }
}

/// Runs `work` on every item, as tasks of their own unless there is so little of it that starting them would cost more.
pub async fn in_parallel<T: Send + 'static, R: Send + 'static>(
    items: impl IntoIterator<Item = T>,
    values_in_all: usize,
    work: impl Fn(T) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>> {
    if values_in_all < 32_768 {
        return items.into_iter().map(work).collect();
    }
    let work = Arc::new(work);
    let start = |item| {
        let work = work.clone();
        spawn(async move { work(item) })
    };
    let tasks: Vec<_> = items.into_iter().map(start).collect();
    try_join_all(tasks).await
}

/// Starts `work` now, as a task that stops if the returned future is dropped.
pub fn spawn<T, F>(work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async move { task.await? }
}

/// `work`, unless the statement is cancelled first.
pub async fn unless_cancelled<T, E: From<crate::Error>>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    cancel.run_until_cancelled(work).await.unwrap_or_else(|| bail!(Cancelled, "the statement was cancelled"))
}

/// Runs `jobs` as tasks, `limit` at a time, and returns their results in order. The first failure stops the rest.
pub async fn run_all<T, F>(jobs: Vec<F>, limit: usize) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut results: Vec<Option<T>> = jobs.iter().map(|_| None).collect();
    let mut waiting = jobs.into_iter().enumerate();
    let mut running = tokio::task::JoinSet::new();
    loop {
        for (place, job) in waiting.by_ref().take(limit.max(1) - running.len()) {
            running.spawn(async move { (place, job.await) });
        }
        let Some(finished) = running.join_next().await else { return Ok(results.into_iter().flatten().collect()) };
        let (place, result) = finished?;
        results[place] = Some(result?);
    }
}

/// The items of `streams`, one stream after another, while up to `ahead` streams are being worked on as tasks.
pub fn in_order<T: Send + 'static>(
    streams: impl Iterator<Item = BoxStream<'static, Result<T>>> + Send + 'static,
    ahead: usize,
) -> BoxStream<'static, Result<T>> {
    let start = |mut items: BoxStream<'static, Result<T>>| {
        let (sender, receiver) = tokio::sync::mpsc::channel(1);
        let task = spawn(async move {
            while let Some(item) = items.next().await
                && sender.send(item).await.is_ok()
            {}
            Ok(())
        });
        (receiver, task)
    };
    let state = (streams.map(start), VecDeque::new());
    let items = stream::try_unfold(state, move |(mut waiting, mut started)| async move {
        loop {
            started.extend(waiting.by_ref().take(ahead.max(1) - started.len()));
            let Some((mut receiver, task)) = started.pop_front() else { return Ok(None) };
            match receiver.recv().await {
                Some(item) => {
                    started.push_front((receiver, task));
                    return Ok(Some((item?, (waiting, started))));
                }
                // A task that died must not look like a stream that ended.
                None => task.await?,
            }
        }
    });
    items.boxed()
}
