//! Reads parts of one file.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use icefold_base::metrics::Counter;
use icefold_base::temp_space::{TempFile, TempSpace};
use icefold_base::{Result, bail};
use object_store::{GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use positioned_io::ReadAt;

use crate::{Object, Storage, failed};

/// A file this small is read whole, in one request.
const SMALL_FILE: u64 = 256 << 10;
/// Ranges this close share a request, up to a size past which several at once are faster.
const MAX_GAP: u64 = 512 << 10;
const MAX_JOINED: u64 = 8 << 20;
const REQUESTS_AT_ONCE: usize = 8;

/// An open file.
pub struct Source {
    location: Arc<str>,
    storage: Storage,
    object: Object,
    size: u64,
    /// Set if any part can be read without a request.
    whole: Option<Ranges>,
}

/// Parts of a file, which the parquet crate can read without waiting.
#[derive(Clone)]
pub struct Ranges {
    size: u64,
    held: Held,
}

#[derive(Clone)]
enum Held {
    /// Read page by page, so that a large row group never sits in memory whole.
    Local(Arc<Mutex<File>>),
    Fetched(Arc<[(u64, Bytes)]>),
    /// A copy of these bytes.
    Copied(Arc<TempFile>, Range<u64>),
}

impl Source {
    /// Opens a file that the table's metadata says is `size` bytes long.
    pub async fn open(storage: &Storage, location: &Arc<str>, size: u64) -> Result<Self> {
        let object = storage.resolve(location).await?;
        let mut source = Self { location: location.clone(), storage: storage.clone(), object, size, whole: None };
        if source.object.local.is_none() && size > SMALL_FILE {
            return Ok(source);
        }
        let key = storage.cache_key(location).map(|file| format!("{file} {size}"));
        if let Some(kept) = storage.cached(key.as_deref()).await? {
            source.size = kept.len() as u64;
            source.whole = Some(Ranges { size: source.size, held: Held::Fetched([(0, kept)].into()) });
            return Ok(source);
        }
        let unreadable = |cause| failed("read", location, &cause);
        let response = source.object.store.get(&source.object.path).await.map_err(unreadable)?;
        // Writers have recorded sizes both too small and too large.
        source.size = response.meta.size;
        let held = match response.payload {
            GetResultPayload::File(file, _) => Held::Local(Arc::new(Mutex::new(file))),
            GetResultPayload::Stream(_) => {
                let bytes = response.bytes().await.map_err(unreadable)?;
                storage.fetched(key.as_deref(), &bytes).await?;
                Held::Fetched([(0, bytes)].into())
            }
        };
        let mut whole = Ranges { size: source.size, held };
        if source.size <= SMALL_FILE {
            whole.held = Held::Fetched([(0, whole.get_bytes(0, source.size as usize)?)].into());
        }
        source.whole = Some(whole);
        Ok(source)
    }

    /// The file's real size.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads the bytes that `range` picks given the file's size. As the first read of a large remote file, it also
    /// finds out whether the size that the file was opened with is true.
    pub async fn read_first(&mut self, range: impl Fn(u64) -> Range<u64>) -> Result<Bytes> {
        let read = self.read(range(self.size)).await;
        if read.is_err()
            && self.whole.is_none()
            && let Ok(object) = self.object.store.head(&self.object.path).await
            && object.size != self.size
        {
            self.size = object.size;
            return self.read(range(self.size)).await;
        }
        read
    }

    /// Makes `ranges` readable.
    pub async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Ranges> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            bail!(Corrupt, "the file's metadata points past its end");
        }
        if let Some(whole) = &self.whole {
            return Ok(whole.clone());
        }
        // Each range is kept by itself, so that another query with some of the same columns finds them.
        let file = self.storage.cache_key(&self.location);
        let key = |range: &Range<u64>| file.as_ref().map(|file| format!("{file} {} {range:?}", self.size));
        let (mut parts, mut missing) = (Vec::new(), Vec::new());
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            match self.storage.cached(key(range).as_deref()).await? {
                Some(kept) => parts.push((range.start, kept)),
                None => missing.push(range.clone()),
            }
        }
        let requests = Vec::from_iter(joined(missing.clone()).into_iter().map(|range| self.request(range)));
        let fetched: Vec<_> = stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
        for range in missing {
            let length = (range.end - range.start) as usize;
            let bytes = from(&fetched, range.start, length)?.slice(..length);
            self.storage.fetched(key(&range).as_deref(), &bytes).await?;
            parts.push((range.start, bytes));
        }
        Ok(Ranges { size: self.size, held: Held::Fetched(parts.into()) })
    }

    /// As [`Self::fetch`], for ranges that lie side by side and are too large for memory. If `temp` has room, they
    /// wait there.
    pub async fn fetch_to_disk(&self, ranges: &[Range<u64>], temp: &TempSpace) -> Result<Ranges> {
        const PART: u64 = 2 << 20;
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).fold(start, u64::max);
        let may_copy = self.whole.is_none() && end <= self.size && temp.room() >= end - start;
        let Some(file) = may_copy.then(|| temp.create()).transpose()?.filter(|file| file.extend(end - start).is_some())
        else {
            return self.fetch(ranges).await;
        };
        let parts = Vec::from_iter((start..end).step_by(PART as usize).map(|at| self.request(at..end.min(at + PART))));
        let mut parts = stream::iter(parts).buffer_unordered(REQUESTS_AT_ONCE / 2);
        while let Some((at, bytes)) = parts.try_next().await? {
            self.storage.fetched(None, &bytes).await?;
            file.write(at - start, &bytes)?;
        }
        Ok(Ranges { size: self.size, held: Held::Copied(Arc::new(file), start..end) })
    }

    async fn request(&self, range: Range<u64>) -> Result<(u64, Bytes)> {
        let unreadable = |cause| failed("read", &self.location, &cause);
        let options = GetOptions::new().with_range(Some(range.clone()));
        let response = self.object.store.get_opts(&self.object.path, options).await.map_err(unreadable)?;
        if response.meta.size != self.size {
            bail!(Corrupt, "{} has {} bytes, and had {} before", self.location, response.meta.size, self.size);
        }
        Ok((range.start, response.bytes().await.map_err(unreadable)?))
    }

    /// The bytes of one range.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let fetched = self.fetch(std::slice::from_ref(&range)).await?;
        Ok(fetched.get_bytes(range.start, (range.end - range.start) as usize)?)
    }
}

/// Fewer ranges that cover `ranges`, each of which lies within one.
fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let joins = next.start <= last.end + MAX_GAP && next.end <= last.start + MAX_JOINED;
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    ranges
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Ranges {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match &self.held {
            // Only page headers are read this way.
            Held::Local(file) => Box::new(BufReader::with_capacity(256, FileAt { file: file.clone(), start })),
            Held::Fetched(parts) => Box::new(from(parts, start, 1)?.reader()),
            Held::Copied(file, bytes) => {
                let start = start.checked_sub(bytes.start).ok_or_else(|| ends_early(start))?;
                Box::new(BufReader::with_capacity(256, CopyAt { file: file.clone(), start }))
            }
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match &self.held {
            Held::Local(file) => {
                let mut bytes = Vec::with_capacity(length.min(self.size as usize));
                let mut file = file.lock();
                file.seek(SeekFrom::Start(start))?;
                if Read::take(&mut *file, length as u64).read_to_end(&mut bytes)? < length {
                    return Err(ends_early(start));
                }
                Ok(bytes.into())
            }
            Held::Fetched(parts) => Ok(from(parts, start, length)?.slice(..length)),
            Held::Copied(_, bytes) if start < bytes.start || start.saturating_add(length as u64) > bytes.end => {
                Err(ends_early(start))
            }
            Held::Copied(file, bytes) => {
                let mut read = vec![0; length];
                file.read(start - bytes.start, &mut read).map_err(|cause| ParquetError::External(cause.into()))?;
                Ok(read.into())
            }
        }
    }
}

/// All that is held from `start` on, which is at least `length` bytes.
fn from(parts: &[(u64, Bytes)], start: u64, length: usize) -> Result<Bytes, ParquetError> {
    let within = |(offset, bytes): &(u64, Bytes)| {
        let skipped = usize::try_from(start.checked_sub(*offset)?).ok()?;
        (skipped.checked_add(length)? <= bytes.len()).then(|| bytes.slice(skipped..))
    };
    parts.iter().find_map(within).ok_or_else(|| ends_early(start))
}

fn ends_early(start: u64) -> ParquetError {
    ParquetError::EOF(format!("the data that begins at byte {start} ends early"))
}

struct FileAt {
    file: Arc<Mutex<File>>,
    start: u64,
}

impl Read for FileAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.start))?;
        let count = file.read(buffer)?;
        self.start += count as u64;
        Ok(count)
    }
}

struct CopyAt {
    file: Arc<TempFile>,
    start: u64,
}

impl Read for CopyAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(self.start, buffer)?;
        self.start += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn joined_ranges_cover_each_range_in_fewer_requests() {
        assert_eq!(joined(vec![50..60, 0..10, 1 << 20..9 << 20]), [0..60, 1 << 20..9 << 20]);
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..200 {
            let starts = Vec::from_iter((0..20).map(|_| rng.random_range(0..40 << 20)));
            let ranges = Vec::from_iter(starts.into_iter().map(|start| start..start + (1 << rng.random_range(0..25))));
            let requests = joined(ranges.clone());
            assert!(
                ranges.iter().all(|range| requests.iter().any(|own| own.start <= range.start && range.end <= own.end))
            );
        }
    }
}

/// What was read from object stores, and from the cache before them.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct Traffic {
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub bytes_from_cache: Counter,
    pub bytes_fetched: Counter,
}
