//! How far the files of a source have been applied. It is stored in users' tables, as JSON.

use std::collections::BTreeMap;
use std::io::BufRead;

use serde::{Deserialize, Serialize};

use crate::commit::Bookmark;
use crate::storage::{Input, natural_key};
use crate::text::{Text, unreadable};
use crate::{Result, bail, error};

const VERSION: u32 = 1;
/// Every snapshot holds the position, so only this many files are known by name.
const MAX_NAMED: usize = 64;

/// How far a source has been applied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    version: u32,
    source: String,
    /// The files with the latest names.
    files: BTreeMap<String, Mark>,
    /// The rest, which were applied whole.
    earlier: Option<Earlier>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Earlier {
    last: String,
    files: u64,
    bytes: u64,
}

/// How far one file has been applied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    #[serde(skip)]
    name: String,
    /// In bytes of its text, once decompressed.
    offset: u64,
    /// Of the text before that.
    crc: u32,
    /// The number of the next line.
    pub(super) line: u64,
    /// Its size and time, if it has been read to the end that it had then.
    whole: Option<(u64, i64)>,
}

impl Mark {
    /// Reads past what has been applied, which must be as it was.
    pub(super) fn resume(input: &Input, earlier: Option<Self>, text: &mut Text) -> Result<Self> {
        let mark =
            Self { name: input.name.clone(), whole: None, ..earlier.unwrap_or(Self { line: 1, ..Self::default() }) };
        let (mut left, mut crc) = (mark.offset, crc32fast::Hasher::new());
        while left > 0 {
            let held = text.fill_buf().map_err(|cause| unreadable(input, &cause))?;
            let length = held.len().min(left as usize);
            if length == 0 {
                break;
            }
            crc.update(&held[..length]);
            text.consume(length);
            left -= length as u64;
        }
        if left > 0 || crc.finalize() != mark.crc {
            let (location, lines) = (&input.location, mark.line - 1);
            bail!(
                Invalid,
                "{location} has been changed within the {lines} lines that were applied; put new changes at its end, or in a new file"
            );
        }
        Ok(mark)
    }

    /// Moves past `bytes`, after which `text` has the rest.
    pub(super) fn pass(&mut self, bytes: &[u8], input: &Input, text: &mut Text) -> Result<()> {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        (self.crc, self.offset) = (crc.finalize(), self.offset + bytes.len() as u64);
        let is_at_end = text.fill_buf().map_err(|cause| unreadable(input, &cause))?.is_empty();
        self.whole = is_at_end.then_some((input.size, input.modified_ms));
        Ok(())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.whole.is_some()
    }
}

impl Position {
    /// The name under which a table keeps its position in `source`, which is an absolute location.
    pub fn key(source: &str) -> String {
        format!("{}{:08x}", Bookmark::PREFIX, crc32fast::hash(source.as_bytes()))
    }

    /// What a table has stored, or the start.
    pub fn parse(stored: Option<&str>, source: &str) -> Result<Self> {
        let Some(stored) = stored else {
            return Ok(Self { version: VERSION, source: source.into(), ..Self::default() });
        };
        let position =
            serde_json::from_str::<Self>(stored).ok().filter(|own| own.version == VERSION && own.source == source);
        position.ok_or_else(|| {
            error!(Unsupported, "the table's position in {source} cannot be read; a later Icefold may have written it")
        })
    }

    /// What to store. Files that are not among `present` are forgotten once there are too many.
    pub fn stored(&mut self, present: &[Input]) -> Result<String> {
        let mut complete = Vec::from_iter(self.files.iter().filter(|own| own.1.is_complete()).map(|own| own.0.clone()));
        complete.sort_by_cached_key(|name| natural_key(name));
        let mut last = self.earlier.take().map(|earlier| earlier.last);
        // A file that is still to be read must not come to count as applied.
        let is_waiting = |input: &&Input| match self.files.get(&input.name) {
            Some(mark) => mark.whole != Some((input.size, input.modified_ms)),
            None => last.as_ref().is_none_or(|last| natural_key(&input.name) > natural_key(last)),
        };
        let first_waiting = present.iter().find(is_waiting).map(|input| natural_key(&input.name));
        for name in complete.into_iter().take(self.files.len().saturating_sub(MAX_NAMED)) {
            if first_waiting.as_ref().is_none_or(|waiting| natural_key(&name) < *waiting) {
                self.files.remove(&name);
                last = Some(name);
            }
        }
        self.earlier = last.map(|last| Earlier::among(present, last));
        serde_json::to_string(self).map_err(|cause| error!(Internal, "{cause}"))
    }

    pub(super) fn advance(&mut self, mark: Mark) {
        self.files.insert(mark.name.clone(), mark);
    }

    /// The files that may have something new, each with how far it has been applied.
    pub(super) fn waiting(&self, mut inputs: Vec<Input>) -> Result<Vec<(Input, Option<Mark>)>> {
        if let Some(earlier) = &self.earlier {
            let now = Earlier::among(&inputs, earlier.last.clone());
            let known = Vec::from_iter(inputs.drain(..now.files as usize));
            let newest = known.iter().max_by_key(|input| input.modified_ms);
            if let Some(late) = newest.filter(|_| now.files > earlier.files || now.bytes > earlier.bytes) {
                let (late, last) = (&late.location, &earlier.last);
                bail!(
                    Invalid,
                    "a file such as {late} is new or has grown, though all up to {last} were applied; give its new lines a later name"
                );
            }
        }
        let with_mark = |input: Input| {
            let mark = self.files.get(&input.name).cloned();
            mark.as_ref().is_none_or(|own| own.whole != Some((input.size, input.modified_ms))).then_some((input, mark))
        };
        let mut waiting = Vec::from_iter(inputs.into_iter().filter_map(with_mark));
        // A file that was left halfway is finished first, as it would have been.
        waiting.sort_by_key(|(_, mark)| mark.as_ref().is_none_or(Mark::is_complete));
        Ok(waiting)
    }
}

impl Earlier {
    /// Those of `inputs`, which are in order, up to the name `last`.
    fn among(inputs: &[Input], last: String) -> Self {
        let key = natural_key(&last);
        let own = &inputs[..inputs.partition_point(|input| natural_key(&input.name) <= key)];
        Self { last, files: own.len() as u64, bytes: own.iter().map(|input| input.size).sum() }
    }
}
