//! The names of the data files that Icefold writes.
//!
//! A name says how the file is clustered and which run wrote it. Unlike a snapshot's summary it survives expiry,
//! and it goes away exactly when another engine rewrites the file. The format is stored in users' tables:
//!
//! ```text
//! icefold-<layout>-<target size>-<run><o|i>-<writer>-<number>.parquet
//! ```

use std::fmt;

/// What a file's name says about it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileName {
    /// See `Layout::fingerprint`.
    pub layout: String,
    /// The size in bytes that the file was meant to have.
    pub target: u64,
    /// Shared by all files of one statement.
    pub run: u64,
    /// Whether the run weighed merging with every older run, as an OPTIMIZE without a budget does.
    pub is_settled: bool,
    /// Shared by the files that were sized together.
    pub writer: u32,
}

impl FileName {
    /// Reads the last segment of `path`, if Icefold named it.
    pub fn of(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?.strip_prefix("icefold-")?.strip_suffix(".parquet")?;
        let [layout, target, run, writer, _number] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            layout: layout.into(),
            target: target.parse().ok()?,
            run: u64::from_str_radix(run.strip_suffix(['o', 'i'])?, 16).ok()?,
            is_settled: run.ends_with('o'),
            writer: u32::from_str_radix(writer, 16).ok()?,
        })
    }

    /// The name of a writer's file.
    pub fn numbered(&self, number: impl fmt::Display) -> String {
        let Self { layout, target, run, writer, .. } = self;
        let mark = if self.is_settled { 'o' } else { 'i' };
        format!("icefold-{layout}-{target}-{run:016x}{mark}-{writer:08x}-{number:05}.parquet")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_stable() {
        let name = FileName { layout: "z0a1b2c3d".into(), target: 4096, run: 0xAB, is_settled: true, writer: 7 };
        assert_eq!(name.numbered(3), "icefold-z0a1b2c3d-4096-00000000000000abo-00000007-00003.parquet");
        assert_eq!(FileName::of(&format!("s3://b/t/data/a=1/{}", name.numbered(3))), Some(name));
        assert_eq!(FileName::of("data/00000-0-icefold.parquet"), None);
    }
}
