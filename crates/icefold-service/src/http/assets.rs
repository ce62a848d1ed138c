//! The console's own files. The binary carries them, and a debug build reads them from their folder instead.

use std::borrow::Cow;

#[derive(rust_embed::Embed)]
#[folder = "console"]
struct Console;

const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// The media type and content of the file at a request's path.
pub(super) fn find(path: &str) -> Option<(&'static str, Cow<'static, [u8]>)> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/').filter(|name| !name.contains('/'))? };
    let (_, kind) = TYPES.iter().find(|(extension, _)| name.ends_with(extension))?;
    Some((kind, Console::get(name)?.data))
}
