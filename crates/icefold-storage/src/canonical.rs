//! Tells when two locations, spelled differently, may be one file.

use std::path::Path;

use foldhash::HashMap;

use crate::local_path;

/// A location's scheme and authority, in lower case. Either is empty if it is left out.
pub fn prefix_of(location: &str) -> (String, String) {
    match (local_path(location), location.split_once("://")) {
        (None, Some((scheme, rest))) => (scheme.to_lowercase(), rest.split('/').next().unwrap_or(rest).to_lowercase()),
        _ => (if location.starts_with("file:") { "file" } else { "" }.into(), String::new()),
    }
}

/// A folder's path with neither scheme nor authority, links followed and repeated slashes collapsed. It ends in one.
pub fn folder_key(location: &str) -> String {
    let resolved = local_path(location).and_then(|path| {
        let absolute = std::path::absolute(if path.is_empty() { "/" } else { path }).ok()?;
        let (real, known) = absolute.ancestors().find_map(|known| Some((known.canonicalize().ok()?, known)))?;
        Some(real.join(absolute.strip_prefix(known).unwrap_or(Path::new(""))).to_string_lossy().into_owned())
    });
    let remote = || location.split_once("://").map_or(location, |(_, rest)| rest.split_once('/').map_or("", |p| p.1));
    let path = resolved.as_deref().unwrap_or_else(remote);
    path.split('/').filter(|part| !part.is_empty()).fold("/".into(), |key, part| key + part + "/")
}

/// The folder that a file is in, and its name.
pub fn split(location: &str) -> (&str, &str) {
    location.rsplit_once('/').unwrap_or((".", location))
}

/// Gives each file a key that all spellings of it share. Different files share one only across stores.
#[derive(Default)]
pub struct Keys {
    folders: HashMap<Box<str>, String>,
}

impl Keys {
    /// The key of the file at `location`.
    pub fn of(&mut self, location: &str) -> String {
        const REMEMBERED_FOLDERS: usize = 100_000;
        let (folder, name) = split(location);
        if let Some(known) = self.folders.get(folder) {
            return [known, name].concat();
        }
        if self.folders.len() == REMEMBERED_FOLDERS {
            self.folders.clear();
        }
        [self.folders.entry(folder.into()).or_insert_with(|| folder_key(folder)), name].concat()
    }
}

/// Whether one of two folders may lie within the other. Schemes have other spellings, and so are not compared.
pub fn overlap(a: &str, b: &str) -> bool {
    let (a_key, b_key) = (folder_key(a), folder_key(b));
    prefix_of(a).1 == prefix_of(b).1 && (a_key.starts_with(&b_key) || b_key.starts_with(&a_key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_file_share_a_key() {
        let mut keys = Keys::default();
        assert_eq!(keys.of("s3a://Bucket//t///data/a%20b"), "/t/data/a%20b");
        assert_eq!(keys.of("s3://bucket/a"), "/a");
        assert_eq!(prefix_of("S3A://Bucket//t"), ("s3a".into(), "bucket".into()));

        let root = tempfile::tempdir().unwrap();
        let (real, link) = (root.path().join("real"), root.path().join("link"));
        std::fs::create_dir(&real).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let (real, link) = (real.display(), link.display());
        for other in [format!("file:{link}//gone/f"), format!("file://{real}/../real/./gone/f")] {
            assert_eq!(keys.of(&other), keys.of(&format!("{real}/gone/f")));
        }
    }
}
