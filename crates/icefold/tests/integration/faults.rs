//! A catalog and a store that misbehave on request.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use icefold::{Catalog, Commit, CommitOutcome, Error, ErrorKind, TableName};
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;

/// What happens to one commit.
pub enum Fate {
    Normal,
    /// Another writer goes first.
    After(BoxFuture<'static, ()>),
    LosesRace,
    Rejected,
    /// It lands, and the reply is lost.
    LandsSilently,
    /// It lands, and the catalog then answers nothing at all.
    LandsAndCatalogDies,
    /// It lands, and the client's own retry is refused.
    LandsButLosesRace,
    FailsUnexplained,
}

#[derive(Default)]
pub struct FaultyCatalog {
    pub fates: Mutex<VecDeque<Fate>>,
    pub is_down: Mutex<bool>,
    pub location: Mutex<std::collections::HashMap<TableName, String>>,
}

impl std::fmt::Debug for FaultyCatalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyCatalog")
    }
}

fn no_reply() -> Error {
    Error::new(ErrorKind::Catalog, "no reply")
}

/// Implements only the two methods that a host must.
#[async_trait]
impl Catalog for FaultyCatalog {
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>, Error> {
        if *self.is_down.lock() { Err(no_reply()) } else { Ok(self.location.lock().get(table).cloned()) }
    }

    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome, Error> {
        let next = self.fates.lock().pop_front();
        let fate = match next {
            Some(Fate::After(other)) => {
                let later = std::mem::take(&mut *self.fates.lock());
                other.await;
                *self.fates.lock() = later;
                Fate::Normal
            }
            Some(Fate::LosesRace) => return Ok(CommitOutcome::LostRace),
            Some(Fate::Rejected) => return Ok(CommitOutcome::Rejected(Error::new(ErrorKind::Catalog, "forbidden"))),
            Some(Fate::FailsUnexplained) => return Err(no_reply()),
            other => other.unwrap_or(Fate::Normal),
        };
        let next = match commit.write_metadata().await {
            Ok(next) => next,
            Err(error) => return Ok(CommitOutcome::Rejected(error)),
        };
        let mut locations = self.location.lock();
        if locations.get(commit.table()).map(String::as_str) != commit.base_location() {
            return Ok(CommitOutcome::LostRace);
        }
        locations.insert(commit.table().clone(), next);
        *self.is_down.lock() = matches!(fate, Fate::LandsAndCatalogDies);
        match fate {
            Fate::Normal => Ok(CommitOutcome::Committed),
            Fate::LandsButLosesRace => Ok(CommitOutcome::LostRace),
            _ => Err(no_reply()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Damage {
    /// A write lands, and reports failure.
    LandsButFails,
    /// This write fails, and all after it.
    DiskFull,
    /// A read gives half of the file.
    Truncated,
}

/// Strikes the request that comes after `skip` others whose path contains `path`.
#[derive(Debug, Clone)]
pub struct Strike {
    pub damage: Damage,
    pub path: &'static str,
    pub skip: usize,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    pub files: memory::InMemory,
    pub strikes: Mutex<Vec<Strike>>,
}

impl FaultyStore {
    fn damage(&self, path: &Path, is_read: bool) -> Option<Damage> {
        let mut strikes = self.strikes.lock();
        let at = strikes
            .iter()
            .position(|s| path.as_ref().contains(s.path) && matches!(s.damage, Damage::Truncated) == is_read)?;
        match (strikes[at].skip.checked_sub(1), strikes[at].damage) {
            (Some(left), _) => strikes[at].skip = left,
            (None, Damage::DiskFull) => return Some(Damage::DiskFull),
            (None, _) => return Some(strikes.remove(at).damage),
        }
        None
    }
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let failure = object_store::Error::Generic { store: "faulty", source: "no space left on device".into() };
        match self.damage(path, false) {
            None => self.files.put_opts(path, payload, options).await,
            Some(Damage::LandsButFails) => self.files.put_opts(path, payload, options).await.and(Err(failure)),
            Some(_) => Err(failure),
        }
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if self.damage(path, true).is_none() {
            return self.files.get_opts(path, options).await;
        }
        let (whole, cut) = (self.files.get(path).await?.bytes().await?, memory::InMemory::new());
        cut.put(path, whole.slice(..whole.len() / 2).into()).await?;
        cut.get_opts(path, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}
