//! The console's own files.

use std::borrow::Cow;
use std::path::Path;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// The media type and content of the file at a request's path.
pub(super) fn find(path: &str) -> Option<(&'static str, Cow<'static, [u8]>)> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let (_, kind) = TYPES.iter().find(|(extension, _)| is_plain && name.ends_with(extension))?;
    // So that working on the console needs no rebuild.
    let source = || std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("console").join(name)).ok();
    let edited = cfg!(debug_assertions).then(source).flatten().map(Cow::Owned);
    Some((kind, edited.or_else(|| Some(FILES.iter().find(|file| file.0 == name)?.1.into()))?))
}
