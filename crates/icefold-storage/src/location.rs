//! What a location means. Locations are literal: a `%` in one is a `%` in the file's name.

use std::fmt;
use std::path::{Component, PathBuf};

use icefold_base::{Result, error};
use object_store::path::Path;
use url::Url;

/// A location, taken apart.
pub(super) struct Parsed {
    /// `scheme://authority`, as written.
    pub(super) root: String,
    pub(super) url: Url,
    pub(super) path: Path,
    /// Set for the local file system.
    pub(super) local: Option<PathBuf>,
}

pub(super) fn parse(location: &str) -> Result<Parsed> {
    let invalid = |cause: &dyn fmt::Display| error!(Storage, "{location} is not a usable location: {cause}");
    let (root, path, local) = match local_path(location) {
        Some(local) => {
            refuse_one_slash(location)?;
            let mut local = std::path::absolute(local).map_err(|cause| invalid(&cause))?;
            if local.components().any(|part| part == Component::ParentDir) {
                local = without_parent_steps(&local);
            }
            let normal: PathBuf = local.components().collect();
            ("file:///".into(), Path::from_absolute_path(&normal), Some(normal))
        }
        None => {
            let (scheme, rest) = location.split_once("://").unwrap_or_default();
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            if path.starts_with('/') {
                return Err(invalid(&"it has two slashes in a row"));
            }
            (format!("{scheme}://{authority}"), Path::parse(path), None)
        }
    };
    let url = Url::parse(&root).map_err(|cause| invalid(&cause))?;
    Ok(Parsed { root, url, path: path.map_err(|cause| invalid(&cause))?, local })
}

/// The path of a location on the local file system, written with `file:` or without.
pub fn local_path(location: &str) -> Option<&str> {
    match location.strip_prefix("file:") {
        Some(rest) => {
            Some(rest.strip_prefix("//localhost/").map_or(rest.strip_prefix("//").unwrap_or(rest), |_| &rest[11..]))
        }
        None => (!location.contains("://")).then_some(location),
    }
}

/// A folder's location in the form that is stored, which does not depend on the working directory.
pub fn absolute_location(location: &str) -> Result<String> {
    let Some(path) = local_path(location) else { return Ok(location.trim_end_matches('/').into()) };
    refuse_one_slash(location)?;
    Ok(format!("file://{}", absolute(path.as_ref())?.display()))
}

/// Hadoop takes `hdfs:/path` for a place in a store. As a local path, it would be in a folder called `hdfs:`.
fn refuse_one_slash(location: &str) -> Result<()> {
    let is_scheme = |scheme: &str| scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match location.split_once(":/") {
        Some((scheme, path)) if scheme != "file" && is_scheme(scheme) => {
            Err(error!(Invalid, "{location} has one slash after its scheme; write it as {scheme}://HOST/{path}"))
        }
        _ => Ok(()),
    }
}

/// `path`, as seen from the working directory.
pub fn absolute(path: &std::path::Path) -> Result<PathBuf> {
    let absolute =
        std::path::absolute(path).map_err(|cause| error!(Invalid, "cannot use '{}': {cause}", path.display()))?;
    Ok(without_parent_steps(&absolute))
}

/// Resolves each `..` as the operating system does, through symbolic links, as far as the path exists.
fn without_parent_steps(path: &std::path::Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut resolved, part| {
        if part == Component::ParentDir {
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(part);
        }
        resolved
    })
}
