//! Typed access to a table's properties, with errors that name the property.

use std::collections::HashMap;
use std::str::FromStr;

use icefold_base::size::parse_size;
use icefold_base::{Result, error};

/// A table's properties.
#[derive(Debug, Clone, Copy)]
pub struct Properties<'a>(pub &'a HashMap<String, String>);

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

    /// Whether DELETE is merge-on-read, rather than copy-on-write.
    pub fn deletes_by_position(&self) -> Result<bool> {
        self.choice("write.delete.mode", &[("copy-on-write", false), ("merge-on-read", true)])
    }

    /// Whether a DELETE conflicts with rows added in the meantime that it may match.
    pub fn deletes_serializably(&self) -> Result<bool> {
        self.choice("write.delete.isolation-level", &[("serializable", true), ("snapshot", false)])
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
