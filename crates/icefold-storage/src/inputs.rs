//! Finds and reads the files that a user names, which belong to no table.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use icefold_base::{Result, bail, error};
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{Listed, Source, Storage, absolute_location, failed};

/// The folders of table formats whose files cannot be read as they lie, since some hold rows that are gone.
const OTHER_FORMATS: [(&str, &str); 4] = [
    ("_delta_log", "Delta Lake"),
    (".hoodie", "Hudi"),
    ("delete_delta_", "Hive ACID"),
    ("_orc_acid_version", "Hive ACID"),
];

/// A file that a user has named, or that is in a folder that they have.
#[derive(Debug, Clone)]
pub struct Input {
    /// Where it is.
    pub location: Arc<str>,
    /// Its path below the folder, or its name.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// When it was last changed.
    pub modified_ms: i64,
}

/// As Hadoop has it, with the files that are still being copied.
fn is_hidden(part: &str) -> bool {
    let is_marker = part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
    is_marker || ["_$folder$", "._COPYING_", ".tmp", ".inprogress"].iter().any(|end| part.ends_with(end))
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    parts.fold(between, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
}

/// Compares as people count, so that `9.json` comes before `10.json`.
pub fn natural_key(name: &str) -> (Vec<(usize, Vec<u8>)>, String) {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| match run[0].is_ascii_digit() {
        true => {
            let digits = Vec::from_iter(run.iter().copied().skip_while(|digit| *digit == b'0'));
            (digits.len(), digits)
        }
        false => (usize::MAX, run.to_vec()),
    };
    (runs.map(key).collect(), name.into())
}

impl Storage {
    /// The file at `path`, or the files in and below that folder, or those that a `*` in its last part matches.
    ///
    /// They come in the order of their names, without hidden files, markers and empty files.
    pub async fn inputs(&self, path: &str) -> Result<Vec<Input>> {
        let location = absolute_location(path)?;
        let (parent, last) = location.rsplit_once('/').unwrap_or(("", &location));
        let object = self.resolve(&location).await?;
        let is_folder = object.local.as_ref().is_some_and(|local| local.is_dir()) || object.path.as_ref().is_empty();
        if !is_folder {
            match object.store.head(&object.path).await {
                Ok(file) if file.size > 0 || object.local.is_some() => {
                    let (name, modified_ms) = (last.into(), file.last_modified.timestamp_millis());
                    let only = Input { location: location.as_str().into(), name, size: file.size, modified_ms };
                    return Ok(Vec::from_iter((file.size > 0).then_some(only)));
                }
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(failed("read", path, &cause)),
            }
        }
        let pattern = Some(last).filter(|last| !is_folder && last.contains('*'));
        if pattern.is_none() && !is_folder && object.local.is_some() {
            bail!(NotFound, "there is no file or folder {path}");
        }
        let (folder, mut listed) = (if pattern.is_some() { parent } else { &location }, Vec::new());
        self.list(folder, &mut |file| listed.push(file)).await?;

        let mut inputs = Vec::new();
        for Listed { location, mut size, mut modified_ms, link_target } in listed {
            let name = location[folder.len() + 1..].to_owned();
            if pattern.is_some_and(|pattern| name.contains('/') || !matches(pattern, &name)) {
                continue;
            }
            let is_marked = |(marker, _): &&(&str, &str)| name.split('/').any(|part| part.starts_with(marker));
            if let Some((_, format)) = OTHER_FORMATS.iter().find(is_marked) {
                bail!(Unsupported, "{path} holds a {format} table, whose files may have rows that were deleted");
            }
            if name.split('/').any(is_hidden) {
                continue;
            }
            if let Some(target) = link_target {
                let about = std::fs::metadata(target).ok().filter(|about| about.is_file());
                let about = about.ok_or_else(|| error!(Unsupported, "{location} is a link, and not to a file"))?;
                let modified = about.modified().map(chrono::DateTime::<chrono::Utc>::from);
                (size, modified_ms) = (about.len(), modified.map_or(modified_ms, |time| time.timestamp_millis()));
            }
            inputs.extend((size > 0).then_some(Input { location, name, size, modified_ms }));
        }
        inputs.sort_by_cached_key(|input| natural_key(&input.name));
        Ok(inputs)
    }

    /// Runs `work` on a thread that may block, with a way to read files from start to end. Dropping this stops it.
    pub async fn read_inputs<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Downloads) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Nothing says that such a file keeps its content.
        let (storage, cancel) = (self.clone().with_cache(Arc::default()), CancellationToken::new());
        let _cancel_on_drop = cancel.clone().drop_guard();
        let downloads = Downloads { storage, runtime: Handle::current(), cancel };
        tokio::task::spawn_blocking(move || work(&downloads)).await?
    }
}

/// Opens files for code that blocks.
#[derive(Debug, Clone)]
pub struct Downloads {
    storage: Storage,
    runtime: Handle,
    cancel: CancellationToken,
}

impl Downloads {
    fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(icefold_base::resources::unless_cancelled(&self.cancel, work))
    }

    /// Reads as many bytes as the file had when it was found.
    pub fn open(&self, input: &Input) -> Result<Download> {
        let source = self.wait_for(Source::open(&self.storage, &input.location, input.size))?;
        Ok(Download { downloads: self.clone(), source, left: 0..input.size, held: Bytes::new() })
    }
}

pub struct Download {
    downloads: Downloads,
    source: Source,
    left: std::ops::Range<u64>,
    held: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && !self.left.is_empty() {
            let next = self.left.start..self.left.end.min(self.left.start + (4 << 20));
            self.left.start = next.end;
            self.held = self.downloads.wait_for(self.source.read(next)).map_err(io::Error::other)?;
        }
        (&mut self.held).reader().read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_ordered_by_their_numbers() {
        let mut names = ["b.json", "a10.json", "a9.json", "a09.json", "10", "9", "a/2", "a/11"];
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, ["9", "10", "a09.json", "a9.json", "a10.json", "a/2", "a/11", "b.json"]);
    }

    #[test]
    fn a_star_matches_any_text() {
        assert!(matches("*.csv", "a.csv") && matches("a*b*c", "abc") && matches("*", "x"));
        assert!(!matches("*.csv", "a.csv.gz") && !matches("ab*bc", "abc") && !matches("a*x*c", "abc"));
    }
}
