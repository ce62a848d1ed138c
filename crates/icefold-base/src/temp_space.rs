//! The temporary folder, and how much of it may be used.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use positioned_io::{RandomAccessFile, ReadAt, WriteAt};

use crate::size::format_size;
use crate::{Error, Result, bail, error};

/// What is left free on the disk whatever the limit, unless that is more than a fiftieth of it.
const RESERVE: u64 = 256 << 20;

/// Where rows spill. Clones share one count of what is in use.
#[derive(Debug, Clone, Default)]
pub struct TempSpace {
    /// `None` if spilling is switched off.
    folder: Option<PathBuf>,
    limit: Option<u64>,
    used: Arc<AtomicU64>,
}

/// A file without a name, which the system removes when it is closed, however the process ends.
#[derive(Debug)]
pub struct TempFile {
    file: RandomAccessFile,
    space: TempSpace,
    folder: PathBuf,
    length: AtomicU64,
}

impl TempSpace {
    /// Up to `limit` bytes in `folder`, or else half of what is free there. The rest is for new data files, which
    /// may go to the same disk. `used` counts the bytes of all who share the limit.
    pub fn new(folder: PathBuf, limit: Option<u64>, used: Arc<AtomicU64>) -> Self {
        Self { folder: Some(folder), limit, used }
    }

    /// How many more bytes may be written now.
    pub fn room(&self) -> u64 {
        let Some(folder) = &self.folder else { return 0 };
        // A file system that does not tell is left to refuse the write.
        let disk = fs4::statvfs(folder).ok().filter(|disk| disk.total_space() > 0);
        let (free, total) = disk.map_or((u64::MAX / 2, 0), |disk| (disk.available_space(), disk.total_space()));
        let used = self.used.load(Ordering::Relaxed);
        let limit = self.limit.unwrap_or(free.saturating_add(used) / 2);
        limit.saturating_sub(used).min(free.saturating_sub(RESERVE.min(total / 50)))
    }

    /// The error for rows that fit neither in memory nor here.
    pub fn too_small(&self) -> Error {
        let Some(folder) = &self.folder else {
            return error!(Resources, "the rows do not fit in memory, and spilling is switched off");
        };
        let size = format_size(self.room() + self.used.load(Ordering::Relaxed));
        error!(
            Resources,
            "the rows fit neither in memory nor in the {size} that may be used of {}; raise --temp-limit or --memory-limit, or use a temporary folder with more room",
            folder.display()
        )
    }

    /// Makes an empty file.
    pub fn create(&self) -> Result<TempFile> {
        let Some(folder) = self.folder.clone() else { bail!(Resources, "{}", self.too_small()) };
        let file: io::Result<File> = tempfile::tempfile_in(&folder);
        let file = file.and_then(RandomAccessFile::try_new).map_err(|cause| failed(&folder, &cause))?;
        Ok(TempFile { file, space: self.clone(), folder, length: 0.into() })
    }
}

impl TempFile {
    /// Sets `bytes` aside at the file's end and returns where they start, or `None` if there is no room for them.
    pub fn extend(&self, bytes: u64) -> Option<u64> {
        let (before, room) = (self.space.used.load(Ordering::Relaxed), self.space.room());
        let claim = |used: u64| Some(used + bytes).filter(|&after| after <= before.saturating_add(room));
        self.space.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).ok()?;
        Some(self.length.fetch_add(bytes, Ordering::Relaxed))
    }

    /// Writes within what [`Self::extend`] has set aside.
    pub fn write(&self, start: u64, bytes: &[u8]) -> Result<()> {
        (&self.file).write_all_at(start, bytes).map_err(|cause| failed(&self.folder, &cause))
    }

    /// Reads what was written.
    pub fn read(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_exact_at(start, buffer).map_err(|cause| failed(&self.folder, &cause))
    }
}

impl ReadAt for TempFile {
    fn read_at(&self, start: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(start, buffer)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        self.space.used.fetch_sub(*self.length.get_mut(), Ordering::Relaxed);
    }
}

fn failed(folder: &Path, cause: &io::Error) -> Error {
    error!(Resources, "cannot spill to {}: {cause}; use a temporary folder with room, or more memory", folder.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_share_the_limit_and_give_their_part_back() {
        let space = TempSpace::new(std::env::temp_dir(), Some(100), Arc::default());
        let (first, second) = (space.create().unwrap(), space.create().unwrap());
        assert_eq!([first.extend(60), second.extend(41), first.extend(30)], [Some(0), None, Some(60)]);
        first.write(60, b"abc").unwrap();
        let mut read = [0; 2];
        first.read(61, &mut read).unwrap();
        assert_eq!((&read, space.room()), (b"bc", 10));
        drop(first);
        assert_eq!(second.extend(100), Some(0));
    }

    #[test]
    fn no_limit_lets_it_fill_the_disk() {
        let size = fs4::total_space(std::env::temp_dir()).unwrap();
        let file = |limit| TempSpace::new(std::env::temp_dir(), limit, Arc::default()).create().unwrap();
        assert_eq!([file(None).extend(size / 2 + 1), file(Some(u64::MAX)).extend(size)], [None, None]);
    }
}
