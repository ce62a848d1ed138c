//! Keeps what was read from object stores, in memory and on local disk. Only files that never change are kept.

use std::fs::File;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use foyer::{BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCachePolicy};
use icefold_base::size::format_size;
use icefold_base::{Result, bail, error};
use tokio::sync::OnceCell;

/// Larger ranges are kept in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;
const MIN_DISK_BYTES: u64 = 32 << 20;
/// What may wait to be written. foyer would drop entries beyond it, so readers wait instead.
const WRITE_BUFFER_BYTES: usize = 16 << 20;

/// A cache of bounded size, whose entries on disk have checksums and last from one process to the next.
#[derive(Debug)]
pub struct Cache {
    /// `None` if another process has the folder.
    disk: Option<Disk>,
    memory_bytes: usize,
    opened: OnceCell<HybridCache<String, Bytes>>,
    unwritten: tokio::sync::Mutex<usize>,
}

#[derive(Debug)]
struct Disk {
    folder: PathBuf,
    bytes: usize,
    _lock: File,
}

impl Cache {
    /// A cache of `disk_bytes` in `folder`, or in memory alone if another process is using that.
    pub fn new(folder: &Path, disk_bytes: u64, memory_bytes: usize) -> Result<Self> {
        if disk_bytes < MIN_DISK_BYTES {
            bail!(Invalid, "the cache needs a size of at least {}", format_size(MIN_DISK_BYTES));
        }
        let own = folder.join("icefold-cache");
        let claim = || {
            std::fs::create_dir_all(&own)?;
            // It holds rows that others on this machine may have no right to.
            #[cfg(unix)]
            std::fs::set_permissions(&own, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
            let lock = File::create(own.join("lock"))?;
            if lock.try_lock().is_err() {
                return Ok(None);
            }
            // The layout on disk follows from the size, so a cache of another size starts empty.
            let blocks = own.join(format!("v1-{disk_bytes}"));
            for entry in std::fs::read_dir(&own)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() && entry.path() != blocks {
                    std::fs::remove_dir_all(entry.path())?;
                }
            }
            Ok::<_, std::io::Error>(Some(Disk { folder: blocks, bytes: disk_bytes as usize, _lock: lock }))
        };
        let disk = claim().map_err(|cause| error!(Storage, "cannot use {} as a cache: {cause}", folder.display()))?;
        Ok(Self { disk, memory_bytes, opened: OnceCell::new(), unwritten: Default::default() })
    }

    /// False if another process has the folder.
    pub fn is_on_disk(&self) -> bool {
        self.disk.is_some()
    }

    async fn opened(&self) -> Result<&HybridCache<String, Bytes>> {
        let open = || async {
            let mut builder = HybridCacheBuilder::new()
                .with_policy(HybridCachePolicy::WriteOnInsertion)
                .memory(self.memory_bytes)
                .with_shards(1)
                .with_weighter(|key: &String, value: &Bytes| key.len() + value.len())
                .storage();
            if let Some(disk) = &self.disk {
                // Each block is a file that stays open, and processes are often allowed only a few hundred.
                let block = (disk.bytes / 96).next_multiple_of(PIECE_BYTES).max(4 * PIECE_BYTES);
                let device = FsDeviceBuilder::new(&disk.folder).with_capacity(disk.bytes).build()?;
                let engine =
                    BlockEngineConfig::new(device).with_block_size(block).with_buffer_pool_size(WRITE_BUFFER_BYTES);
                builder = builder.with_engine_config(engine);
            }
            builder.build().await
        };
        let opened = self.opened.get_or_try_init(open).await;
        opened.map_err(|cause: foyer::Error| {
            error!(Storage, "cannot open the cache, whose folder is safe to delete: {cause}")
        })
    }

    /// What was put under `key`. Anything missing or damaged is a miss.
    pub(super) async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let (cache, mut pieces) = (self.opened().await?, Vec::new());
        // The last piece is always a short one.
        while pieces.last().is_none_or(|piece: &Bytes| piece.len() == PIECE_BYTES) {
            let Ok(Some(piece)) = cache.get(&format!("{key}#{}", pieces.len())).await else { return Ok(None) };
            pieces.push(piece.value().clone());
        }
        Ok(if pieces.len() == 1 { pieces.pop() } else { Some(pieces.concat().into()) })
    }

    pub(super) async fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        const ENTRY_OVERHEAD: usize = 8 << 10;
        let cache = self.opened().await?;
        let end = bytes.len().is_multiple_of(PIECE_BYTES).then_some(&[][..]);
        for (number, piece) in bytes.chunks(PIECE_BYTES).chain(end).enumerate() {
            let mut unwritten = self.unwritten.lock().await;
            if *unwritten > WRITE_BUFFER_BYTES / 2 {
                cache.storage().wait().await;
                *unwritten = 0;
            }
            *unwritten += piece.len() + ENTRY_OVERHEAD;
            // A slice would keep the whole response alive.
            cache.insert(format!("{key}#{number}"), Bytes::copy_from_slice(piece));
        }
        Ok(())
    }

    /// Waits until all that was put is on disk.
    pub async fn flush(&self) {
        if let Some(cache) = self.opened.get() {
            cache.storage().wait().await;
        }
    }
}
