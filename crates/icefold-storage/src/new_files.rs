//! Writes files that no snapshot refers to yet, and removes them if none ever will.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::{FuturesUnordered, StreamExt};
use icefold_base::{Error, Result, bail, error};
use object_store::{MultipartUpload, PutMultipartOptions, PutOptions, PutPayload};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Storage, failed};

const PART_BYTES: usize = 8 << 20;
/// The bytes that may be on their way to storage. A part takes at least a sixteenth, which bounds open files too.
const BYTES_IN_FLIGHT: usize = 2 * PART_BYTES;

/// The files of one attempt at some work.
///
/// They are written by background tasks that cannot be cancelled halfway, so that [`Self::discard`] can wait for
/// them and be sure that no file appears after it.
#[derive(Debug, Clone)]
pub struct NewFiles(Arc<Shared>);

/// Is told of each file before any of it is stored, and can forbid it.
pub trait Announce: std::fmt::Debug + Send + Sync {
    /// Tells of the file at `location`.
    fn announce(&self, location: &str) -> BoxFuture<'_, Result<()>>;
}

#[derive(Debug)]
struct Shared {
    storage: Storage,
    announcer: Option<Arc<dyn Announce>>,
    tasks: TaskTracker,
    in_flight: Arc<Semaphore>,
    state: Mutex<State>,
    discarded: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    locations: Vec<Arc<str>>,
    unsynced_folders: BTreeSet<PathBuf>,
    failure: Option<Error>,
}

/// One file being written. Dropping it unfinished abandons the file.
pub struct Upload {
    files: NewFiles,
    parts: mpsc::UnboundedSender<Part>,
    buffered: Vec<Bytes>,
    is_local: bool,
}

struct Part {
    payload: PutPayload,
    is_last: bool,
    _room: OwnedSemaphorePermit,
}

impl NewFiles {
    /// An empty set.
    pub fn new(storage: &Storage) -> Self {
        Self::announced(storage, None)
    }

    /// An empty set, for a process that may die and leave another to remove its files.
    pub fn announced(storage: &Storage, announcer: Option<Arc<dyn Announce>>) -> Self {
        // Waiting on a tracker needs it closed, which does not stop it from taking tasks.
        let tasks = TaskTracker::new();
        tasks.close();
        let in_flight = Arc::new(Semaphore::new(BYTES_IN_FLIGHT));
        Self(Arc::new(Shared {
            storage: storage.clone(),
            announcer,
            tasks,
            in_flight,
            state: Mutex::default(),
            discarded: CancellationToken::new(),
        }))
    }

    /// Begins a file that is written piece by piece.
    pub fn create(&self, location: Arc<str>) -> Result<Upload> {
        self.0.storage.check_reachable(&location)?;
        let local = crate::location::parse(&location)?.local;
        let mut state = self.0.state.lock();
        if self.0.discarded.is_cancelled() {
            bail!(Cancelled, "the statement was cancelled");
        }
        state.locations.push(location.clone());
        // A new folder's own name is kept in its parent, which must be synced too.
        for folder in local.iter().flat_map(|file| file.ancestors().skip(1)) {
            if !state.unsynced_folders.insert(folder.into()) || folder.exists() {
                break;
            }
        }
        let (parts, receiver) = mpsc::unbounded_channel();
        let files = self.clone();
        self.0.tasks.spawn(async move {
            let mut receiver = receiver;
            if let Err(failure) = store(&files.0, &location, &mut receiver).await {
                files.0.state.lock().failure.get_or_insert(failure);
            }
        });
        Ok(Upload { files: self.clone(), parts, buffered: Vec::new(), is_local: local.is_some() })
    }

    /// Starts to write a whole file.
    pub async fn put(&self, location: &str, content: Bytes) -> Result<()> {
        let mut upload = self.create(location.into())?;
        upload.write(content).await?;
        upload.finish().await
    }

    /// Waits until every file is stored for good, so that a commit may refer to it.
    pub async fn sync(&self) -> Result<()> {
        self.0.tasks.wait().await;
        self.check()?;
        let folders = Vec::from_iter(std::mem::take(&mut self.0.state.lock().unsynced_folders));
        // Only Unix can open a folder to sync it.
        if cfg!(unix) {
            for some in folders.chunks(16) {
                try_join_all(some.iter().cloned().map(sync_to_disk)).await?;
            }
        }
        Ok(())
    }

    /// Deletes the files and refuses new ones. One that cannot be deleted stays as an orphan, which harms no reader.
    pub async fn discard(&self) {
        self.discard_except(|_| false).await;
    }

    /// Deletes all but those that are to be kept.
    pub async fn discard_except(&self, is_kept: impl Fn(&str) -> bool) {
        // Under the lock, so that no file is begun after this.
        {
            let _state = self.0.state.lock();
            self.0.discarded.cancel();
        }
        self.0.tasks.wait().await;
        let mut locations = std::mem::take(&mut self.0.state.lock().locations);
        locations.retain(|location| !is_kept(location));
        self.0.storage.delete(locations).await.ok();
    }

    /// Takes on a file that another process is writing, to delete it with the rest.
    pub fn adopt(&self, location: Arc<str>) {
        self.0.state.lock().locations.push(location);
    }

    /// Deletes the files other than `kept`, as far as it can, and forgets them.
    pub async fn keep_only(&self, kept: &BTreeSet<&str>) {
        let others = Vec::from_iter(self.0.state.lock().locations.extract_if(.., |own| !kept.contains(&**own)));
        self.0.storage.delete(others).await.ok();
    }

    /// Whether this is one of the files.
    pub fn contains(&self, location: &str) -> bool {
        self.0.state.lock().locations.iter().any(|own| **own == *location)
    }

    fn check(&self) -> Result<()> {
        self.0.state.lock().failure.clone().map_or(Ok(()), Err)
    }
}

impl Upload {
    /// Adds `bytes` to the file's end.
    pub async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        // Some stores want every part but the last to have the same size.
        loop {
            let room = PART_BYTES - self.buffered.iter().map(Bytes::len).sum::<usize>();
            if bytes.len() <= room {
                self.buffered.push(bytes);
                return Ok(());
            }
            self.buffered.push(bytes.split_to(room));
            self.send(false).await?;
        }
    }

    /// Hands over the rest. The file is complete once [`NewFiles::sync`] returns.
    pub async fn finish(mut self) -> Result<()> {
        self.send(true).await
    }

    async fn send(&mut self, is_last: bool) -> Result<()> {
        let payload = PutPayload::from_iter(self.buffered.drain(..));
        // An object store is fast only with several parts on their way, and so they count half.
        let weight = (payload.content_length().max(BYTES_IN_FLIGHT / 16) / if self.is_local { 1 } else { 2 }) as u32;
        let room = self.files.0.in_flight.clone().acquire_many_owned(weight).await;
        let part = Part { payload, is_last, _room: room.map_err(|cause| error!(Internal, "{cause}"))? };
        let sent = self.parts.send(part);
        self.files.check()?;
        sent.map_err(|_| error!(Internal, "an upload stopped without a reason"))
    }
}

async fn store(files: &Shared, location: &str, parts: &mut mpsc::UnboundedReceiver<Part>) -> Result<()> {
    let object = files.storage.resolve(location).await?;
    let Some(first) = parts.recv().await else { return Ok(()) };
    if let Some(announcer) = &files.announcer {
        announcer.announce(location).await?;
    }
    // Once the files are discarded, an object store that hangs must not keep the statement from ending.
    let given_up = || async {
        files.discarded.cancelled().await;
        tokio::time::sleep(if object.local.is_some() { Duration::MAX } else { Duration::from_secs(3) }).await;
    };
    let unwritable = |cause| failed("write", location, &cause);
    if first.is_last {
        let PutMultipartOptions { tags, attributes, .. } = object.put_options.clone();
        let options = PutOptions { tags, attributes, ..PutOptions::default() };
        tokio::select! {
            stored = object.store.put_opts(&object.path, first.payload.clone(), options) => drop(stored.map_err(unwritable)?),
            () = given_up() => return Ok(()),
        }
    } else {
        let mut upload = tokio::select! {
            begun = object.store.put_multipart_opts(&object.path, object.put_options.clone()) => begun.map_err(unwritable)?,
            () = given_up() => return Ok(()),
        };
        let completed = tokio::select! {
            completed = store_parts(upload.as_mut(), first, parts) => completed,
            () = given_up() => Ok(false),
        };
        if !matches!(completed, Ok(true)) {
            tokio::time::timeout(Duration::from_secs(10), upload.abort()).await.ok();
            return completed.map(drop).map_err(unwritable);
        }
    }
    match &object.local {
        Some(path) => sync_to_disk(path.clone()).await,
        None => Ok(()),
    }
}

/// False if the file was abandoned.
async fn store_parts(
    upload: &mut dyn MultipartUpload,
    first: Part,
    rest: &mut mpsc::UnboundedReceiver<Part>,
) -> object_store::Result<bool> {
    let (mut next, mut sending, mut failure) = (Some(first), FuturesUnordered::new(), None);
    let mut is_whole = false;
    while let Some(Part { payload, is_last, _room: room }) = next.take() {
        let sent = upload.put_part(payload);
        sending.push(async move { (sent.await, room).0 });
        is_whole = is_last;
        while !is_whole && failure.is_none() {
            tokio::select! {
                Some(sent) = sending.next() => failure = sent.err(),
                part = rest.recv() => {
                    next = part;
                    break;
                }
            }
        }
    }
    // A part that arrived after an abort would be kept, and paid for.
    while let Some(sent) = sending.next().await {
        failure = failure.or(sent.err());
    }
    match failure {
        Some(failure) => Err(failure),
        None if is_whole => upload.complete().await.map(|_| true),
        None => Ok(false),
    }
}

async fn sync_to_disk(path: PathBuf) -> Result<()> {
    tokio::task::spawn_blocking(move || {
        let synced = File::options().read(true).write(cfg!(windows)).open(&path).and_then(|file| file.sync_all());
        synced.map_err(|cause| error!(Storage, "cannot sync {}: {cause}", path.display()))
    })
    .await?
}
