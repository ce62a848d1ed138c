//! Turns the bytes of a file into text.

use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Result, bail};

/// `bytes` as UTF-8 without a byte order mark. They are in the encoding that their mark names, or else in
/// `encoding`, or else pass unchanged, so that what is not UTF-8 is found by whoever reads it.
pub fn decoded<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// The text of a whole file, which is UTF-8 or what its byte order mark names. A flaw is an error that gives its line.
pub fn text_of(bytes: &[u8]) -> Result<String> {
    let (text, _, has_flaws) = encoding_rs::UTF_8.decode(bytes);
    if has_flaws {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
        bail!(Invalid, "line {line} is not UTF-8 or UTF-16, so its text would be misread; save it as UTF-8");
    }
    Ok(text.into_owned())
}
