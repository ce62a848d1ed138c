//! Typed access to a table's properties, with errors that name the property.

use std::collections::HashMap;
use std::str::FromStr;

use icefold_base::size::parse_size;
use icefold_base::{Result, error};

/// A table's properties.
#[derive(Debug, Clone, Copy)]
pub struct Properties<'a>(pub &'a HashMap<String, String>);

/// The property that lets writes be held back for an audit.
pub const WAP_ENABLED: &str = "write.wap.enabled";

/// A statement that changes rows where they are. Each has its own mode and isolation level.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the statement of the same name")]
pub enum Verb {
    Delete,
    Update,
    Merge,
}

impl Verb {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Delete, Self::Update, Self::Merge];

    /// Its first word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Merge => "MERGE",
        }
    }

    /// The table property that holds this `setting` of its own.
    pub fn property(self, setting: &str) -> String {
        format!("write.{}.{setting}", self.name().to_lowercase())
    }
}

impl<'a> Properties<'a> {
    /// The text of a property.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str)
    }

    /// A property read by `parse`, which accepts what `expected` describes.
    pub fn parse<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text| error!(Invalid, "the table property {key} is '{text}', and must be {expected}");
        self.get(key).map(|text| parse(text.trim()).ok_or_else(|| invalid(text))).transpose()
    }

    /// A number.
    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.parse(key, "a number", |text| text.parse().ok())
    }

    /// A size above zero.
    pub fn size(&self, key: &str, default: u64) -> Result<u64> {
        Ok(self.parse(key, "a size above zero", |text| parse_size(text).filter(|&size| size > 0))?.unwrap_or(default))
    }

    /// `true` or `false`.
    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.parse(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())?.unwrap_or(default))
    }

    /// One of `choices`, of which the first is the default.
    pub fn choice<T: Copy, const N: usize>(&self, key: &str, choices: &[(&str, T); N]) -> Result<T> {
        let expected = format!("one of {}", choices.map(|choice| choice.0).join(", "));
        let chosen = |text: &str| choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text));
        Ok(self.parse(key, &expected, chosen)?.unwrap_or(&choices[0]).1)
    }

    /// Whether a statement of this kind is merge-on-read, rather than copy-on-write.
    pub fn changes_by_position(&self, verb: Verb) -> Result<bool> {
        self.choice(&verb.property("mode"), &[("copy-on-write", false), ("merge-on-read", true)])
    }

    /// Whether it conflicts with rows added in the meantime that it may match.
    pub fn changes_serializably(&self, verb: Verb) -> Result<bool> {
        self.choice(&verb.property("isolation-level"), &[("serializable", true), ("snapshot", false)])
    }

    /// Whether writes can be held back for an audit, if the table says.
    pub fn allows_audits(&self) -> Result<Option<bool>> {
        self.get(WAP_ENABLED).map(|_| self.flag(WAP_ENABLED, false)).transpose()
    }

    /// The size that data files should have.
    pub fn target_file_size(&self) -> Result<u64> {
        self.size("write.target-file-size-bytes", 512 << 20)
    }

    /// The size that delete files should have.
    pub fn target_delete_file_size(&self) -> Result<u64> {
        self.size("write.delete.target-file-size-bytes", 64 << 20)
    }

    /// Whether metadata files are written with gzip.
    pub fn metadata_is_zipped(&self) -> Result<bool> {
        self.choice("write.metadata.compression-codec", &[("none", false), ("gzip", true)])
    }

    /// The size that manifests should have.
    pub fn manifest_size(&self) -> Result<u64> {
        self.size("commit.manifest.target-size-bytes", 8 << 20)
    }

    /// How many small manifests are merged at a commit, unless merging is switched off.
    pub fn manifests_to_merge(&self) -> Result<Option<usize>> {
        let count = self.number("commit.manifest.min-count-to-merge")?.unwrap_or(100);
        Ok(self.flag("commit.manifest-merge.enabled", true)?.then_some(count))
    }
}
