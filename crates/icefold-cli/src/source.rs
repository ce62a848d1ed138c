//! Reads a script, however an editor saved it.

use std::io::Read;

use crate::failure::Failure;
use crate::flags::Input;

const MAX_SCRIPT_BYTES: u64 = 256 << 20;

pub struct Script {
    /// What errors call it. The shell's own input has no name.
    pub name: Option<String>,
    pub text: String,
}

impl Script {
    pub fn read(input: &Input) -> Result<Self, Failure> {
        let path = match input {
            Input::Text(text) => return Ok(Self { name: Some("<command>".into()), text: text.clone() }),
            Input::File(path) => path,
        };
        let (name, file): (String, std::io::Result<Box<dyn Read>>) = match path.to_str() {
            Some("-") => ("<stdin>".into(), Ok(Box::new(std::io::stdin()))),
            _ => (path.display().to_string(), std::fs::File::open(path).map(|file| Box::new(file) as _)),
        };
        let mut bytes = Vec::new();
        let read = file
            .and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| cause.to_string());
        let text =
            read.and_then(|_| decode(&bytes)).map_err(|cause| Failure::new(format!("cannot read {name}: {cause}")))?;
        Ok(Self { name: Some(name), text })
    }
}

/// UTF-8 or UTF-16, with a byte order mark or without. Line ends stay, since a string may have them.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text = String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok().filter(|_| odd.is_empty());
        text.ok_or("it begins as UTF-16 and does not go on so; save it as UTF-8")
    };
    let text = match bytes {
        _ if bytes.len() as u64 > MAX_SCRIPT_BYTES => return Err("a script may have at most 256 MB".into()),
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return Err("it is UTF-32; save it as UTF-8".into()),
        [0xFF, 0xFE, ..] | [1..=0xFF, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0xFF, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = 1 + bytes[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8 or UTF-16, so its text would be misread; save it as UTF-8")
        })?,
    };
    // Old DOS editors end a file with Ctrl-Z.
    Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches(['\u{1A}', '\0']).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_way_of_saving_reads_alike() {
        let clean = "SELECT 'é';\nSELECT 2";
        for saved in [clean.into(), clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), format!("\u{FEFF}{clean}")]
        {
            let units = || saved.encode_utf16();
            let forms: [Vec<u8>; 3] = [
                saved.clone().into(),
                units().flat_map(u16::to_le_bytes).collect(),
                units().flat_map(u16::to_be_bytes).collect(),
            ];
            forms
                .iter()
                .for_each(|bytes| assert_eq!(decode(bytes).as_deref(), Ok(saved.trim_start_matches('\u{FEFF}'))));
        }
        assert!(decode(b"SELECT 1;\nSELECT '\xE9'").unwrap_err().starts_with("line 2 is not UTF-8"));
    }
}
