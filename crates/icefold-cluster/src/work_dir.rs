//! An executor's folder for shuffled rows.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "icefold-executor-";
const LOCK: &str = "lock";

/// Removed when dropped, or after a crash by the next executor that uses the same parent.
pub(crate) struct WorkDir {
    pub(crate) folder: TempDir,
    _lock: File,
}

impl WorkDir {
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(parent)?;
        for other in std::fs::read_dir(parent)?.flatten() {
            let is_ours = other.file_name().to_string_lossy().starts_with(PREFIX);
            if is_ours && File::open(other.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                std::fs::remove_dir_all(other.path()).ok();
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        // Locked before it has its name, or an executor that starts at this moment would take it for a dead one's.
        let unnamed = folder.path().join("new");
        let lock = File::create(&unnamed)?;
        lock.lock()?;
        std::fs::rename(unnamed, folder.path().join(LOCK))?;
        Ok(Self { folder, _lock: lock })
    }
}
