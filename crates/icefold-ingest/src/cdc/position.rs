//! How far the files of a source have been applied. It is stored in users' tables, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use icefold_base::{Result, bail, error};
use icefold_commit::bookmark::Bookmark;
use icefold_storage::{Input, local_path, natural_key};
use serde::{Deserialize, Serialize};

use super::{Accepted, Doubt, Marker};
use crate::text::{Text, unreadable};

const VERSION: u32 = 1;
/// Every snapshot holds the position, so only this many files are known by name.
const MAX_NAMED: usize = 64;

/// How far a source has been applied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    version: u32,
    pub(super) source: String,
    /// The files with the latest names.
    pub(super) files: BTreeMap<String, Mark>,
    /// The rest, which were applied whole.
    earlier: Option<Earlier>,
    /// The same for each of Kafka's partitions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    lanes: BTreeMap<u32, Earlier>,
    /// The source's table that the events are of, once one has said.
    table: Option<String>,
    /// How many deletes have had no tombstone yet. A position that does not say may have stopped between the two.
    #[serde(default = "one")]
    open_deletes: u64,
    /// When this run listed the source, by this machine's clock.
    #[serde(skip, default = "now")]
    listed_ms: i64,
}

fn one() -> u64 {
    1
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Earlier {
    last: String,
    files: u64,
    bytes: u64,
    /// Of their names and sizes.
    crc: Option<u32>,
    /// None of them arrived after this.
    seen_ms: Option<i64>,
}

/// How far one file has been applied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    #[serde(skip)]
    name: String,
    /// In bytes of its text, once decompressed.
    pub(super) offset: u64,
    /// Of the text before that.
    crc: u32,
    /// The number of the next line.
    pub(super) line: u64,
    /// Its size and time, if it has been read to the end that it had then.
    pub(super) whole: Option<(u64, i64)>,
}

impl Mark {
    /// Reads past what has been applied, which must be as it was.
    pub(super) fn resume(input: &Input, earlier: Option<Self>, text: &mut Text) -> Result<Self> {
        let mark =
            Self { name: input.name.clone(), whole: None, ..earlier.unwrap_or(Self { line: 1, ..Self::default() }) };
        if !mark.is_start_of(input, text)? {
            let (location, lines) = (&input.location, mark.line - 1);
            bail!(
                Invalid,
                "{location} has been changed within the {lines} lines that were applied; put new changes at its end, or in a new file"
            );
        }
        Ok(mark)
    }

    /// Reads as much of `text` as has been applied, and says whether it is the same.
    pub(super) fn is_start_of(&self, input: &Input, text: &mut Text) -> Result<bool> {
        let (mut left, mut crc) = (self.offset, crc32fast::Hasher::new());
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
        Ok(left == 0 && crc.finalize() == self.crc)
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

    /// The start of a source.
    pub(super) fn start(source: &str) -> Self {
        Self { version: VERSION, source: source.into(), listed_ms: now(), ..Self::default() }
    }

    /// What a table has stored.
    pub(super) fn parse(stored: &str) -> Result<Self> {
        let position = serde_json::from_str::<Self>(stored).ok().filter(|own| own.version == VERSION);
        position.ok_or_else(|| {
            error!(
                Unsupported,
                "the table's position in its changes cannot be read; a later Icefold may have written it"
            )
        })
    }

    /// What to store. Files that are not among `present` are forgotten once there are too many.
    pub fn stored(&mut self, present: &[Input]) -> Result<String> {
        // A run has come this far only if it may do without the rest of a file that is gone.
        for (_, mark) in self.files.iter_mut().filter(|own| own.1.whole.is_none() && is_gone(own.0, present)) {
            mark.whole = Some((0, 0));
        }
        let names = self.files.keys().chain(present.iter().map(|input| &input.name));
        let lanes = BTreeSet::from_iter(names.map(|name| lane_of(name)).chain(self.lanes.keys().copied().map(Some)));
        // An object store's times are by its own clock.
        let newest = present.iter().map(|input| input.modified_ms).max();
        let seen_ms = newest.max(local_path(&self.source).map(|_| self.listed_ms));
        let mut all = BTreeMap::new();
        for &lane in &lanes {
            let own = Vec::from_iter(present.iter().filter(|input| lane_of(&input.name) == lane).cloned());
            let last = self.forget_oldest(lane, &own, (MAX_NAMED / lanes.len()).max(2));
            all.extend(last.map(|last| (lane, Earlier { seen_ms, ..Earlier::among(&own, last) })));
        }
        self.earlier = all.remove(&None);
        self.lanes = all.into_iter().filter_map(|(lane, earlier)| Some((lane?, earlier))).collect();
        serde_json::to_string(self).map_err(|cause| error!(Internal, "{cause}"))
    }

    /// Leaves `kept` files of a lane, which has those `present`, known by name. Returns the last name before them.
    fn forget_oldest(&mut self, lane: Option<u32>, present: &[Input], kept: usize) -> Option<String> {
        let mut named = Vec::from_iter(self.files.keys().filter(|name| lane_of(name) == lane).cloned());
        let surplus = named.len().saturating_sub(kept);
        named.retain(|name| self.files[name].is_complete());
        named.sort_by_cached_key(|name| natural_key(name));
        let mut last = match lane.and_then(|lane| self.lanes.get(&lane)) {
            Some(own) => Some(own.last.clone()),
            None => self.earlier.as_ref().and_then(|all| all.last_of(lane, present)),
        };
        // A file that is still to be read must not come to count as applied.
        let is_waiting = |input: &&Input| match self.files.get(&input.name) {
            Some(mark) => mark.whole != Some((input.size, input.modified_ms)),
            None => last.as_ref().is_none_or(|last| natural_key(&input.name) > natural_key(last)),
        };
        let first_waiting = present.iter().find(is_waiting).map(|input| natural_key(&input.name));
        for name in named.into_iter().take(surplus) {
            if first_waiting.as_ref().is_none_or(|waiting| natural_key(&name) < *waiting) {
                self.files.remove(&name);
                last = Some(name);
            }
        }
        last
    }

    pub(super) fn advance(&mut self, mark: Mark) {
        self.files.insert(mark.name.clone(), mark);
    }

    /// Takes in what a line says, or says why it cannot follow the lines before it.
    pub(super) fn note(&mut self, marker: Marker, accepted: &Accepted) -> Result<(), String> {
        match (marker, &self.table) {
            (Marker::Delete, _) => self.open_deletes += 1,
            (Marker::Tombstone, _) if self.open_deletes == 0 && !accepted.has(Doubt::Tombstones) => {
                return Err(format!(
                    "it is a tombstone that follows no delete, so a row was deleted and nothing says which; set the \
                     connector's delete.tombstone.handling.mode, or its older delete.handling.mode, to rewrite; {}",
                    Doubt::Tombstones.way_out()
                ));
            }
            (Marker::Tombstone, _) => self.open_deletes = self.open_deletes.saturating_sub(1),
            (Marker::Table(name), Some(known)) if name != *known && !accepted.has(Doubt::SeveralTables) => {
                return Err(format!(
                    "it is a change of {name}, and those before it are of {known}; {}",
                    Doubt::SeveralTables.way_out()
                ));
            }
            (Marker::Table(name), _) => self.table = Some(name),
        }
        Ok(())
    }

    /// Fails if new lines of `input` would be applied after those of a file with a later name.
    pub(super) fn check_in_order(&self, input: &Input, accepted: &Accepted) -> Result<()> {
        let (own, lane) = (natural_key(&input.name), lane_of(&input.name));
        let mut applied = self.files.iter().filter(|(name, mark)| mark.offset > 0 && lane_of(name) == lane);
        match applied.rfind(|(name, _)| natural_key(name) > own).filter(|_| !accepted.has(Doubt::LateFiles)) {
            Some((later, _)) => bail!(
                Invalid,
                "{} is new or has grown, though the later {later} was applied, so older values could replace newer \
                 ones; roll the table back, or {}",
                input.location,
                Doubt::LateFiles.way_out()
            ),
            None => Ok(()),
        }
    }

    /// The files that may have something new, each with how far it has been applied.
    pub(super) fn waiting(&self, mut inputs: Vec<Input>, accepted: &Accepted) -> Result<Vec<(Input, Option<Mark>)>> {
        if let Some((name, mark)) = self.files.iter().find(|(name, mark)| !mark.is_complete() && is_gone(name, &inputs))
            && !accepted.has(Doubt::LateFiles)
        {
            let (line, way_out) = (mark.line, Doubt::LateFiles.way_out());
            bail!(Invalid, "{name} is gone, and was applied only up to line {line}; put it back, or {way_out}");
        }
        for earlier in self.earlier.iter().chain(self.lanes.values()) {
            // Without `lanes`, a position has all partitions in one row.
            let (lane, last) = (lane_of(&earlier.last), natural_key(&earlier.last));
            let is_own = |name: &str| lane_of(name) == lane || (lane.is_some() && self.lanes.is_empty());
            let known = inputs.extract_if(.., |input| is_own(&input.name) && natural_key(&input.name) <= last);
            let known = Vec::from_iter(known);
            let now = Earlier::among(&known, earlier.last.clone());
            let has_more = now.files > earlier.files || now.bytes > earlier.bytes;
            let is_same = (now.files, now.bytes) == (earlier.files, earlier.bytes)
                && earlier.crc.is_none_or(|crc| now.crc == Some(crc));
            // Deleted files can make up for a late one, which then shows only by when it came.
            let seen_ms = earlier.seen_ms.or(self.files.values().filter_map(|mark| Some(mark.whole?.1)).max());
            let newest = known.iter().filter(|_| !is_same).map(|input| (arrived_ms(input), &input.location)).max();
            let is_late = |own: &(i64, _)| has_more || now.files == earlier.files || Some(own.0) > seen_ms;
            if let Some((_, late)) = newest.filter(is_late) {
                let last = &earlier.last;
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

fn is_gone(name: &str, present: &[Input]) -> bool {
    present.iter().all(|input| input.name != name)
}

impl Earlier {
    /// The last name that it covers in a lane, which has those `present`.
    fn last_of(&self, lane: Option<u32>, present: &[Input]) -> Option<String> {
        match lane_of(&self.last) {
            own if own == lane => Some(self.last.clone()),
            None => None,
            Some(_) => {
                let last = natural_key(&self.last);
                present.iter().rfind(|input| natural_key(&input.name) <= last).map(|input| input.name.clone())
            }
        }
    }

    /// Those of `inputs`, which are in order, up to the name `last`.
    fn among(inputs: &[Input], last: String) -> Self {
        let key = natural_key(&last);
        let own = &inputs[..inputs.partition_point(|input| natural_key(&input.name) <= key)];
        let mut crc = crc32fast::Hasher::new();
        own.iter().for_each(|input| crc.update(format!("{} {}\n", input.name, input.size).as_bytes()));
        let (files, bytes) = (own.len() as u64, own.iter().map(|input| input.size).sum());
        Self { last, files, bytes, crc: Some(crc.finalize()), seen_ms: None }
    }
}

/// Kafka's sinks write `topic+partition+offset`. Files of different partitions have no keys in common, and no order.
fn lane_of(name: &str) -> Option<u32> {
    let mut parts = name.rsplit('/').next()?.rsplitn(3, '+');
    parts.nth(1)?.parse().ok().filter(|_| parts.next().is_some())
}

/// A local file that is moved into a folder keeps the time of its last change, but not that of its status.
fn arrived_ms(input: &Input) -> i64 {
    #[cfg(unix)]
    if let Some(status) = local_path(&input.location).and_then(|path| std::fs::metadata(path).ok()) {
        use std::os::unix::fs::MetadataExt;
        return input.modified_ms.max(status.ctime() * 1000 + status.ctime_nsec() / 1_000_000);
    }
    input.modified_ms
}
