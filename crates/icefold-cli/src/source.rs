//! Reads a script, however an editor saved it.

use std::io::Read;

use icefold_base::text::text_of;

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
        let text = file.map_err(|cause| cause.to_string()).and_then(read_text);
        let text = text.map_err(|cause| Failure::new(format!("cannot read {name}: {cause}")))?;
        Ok(Self { name: Some(name), text })
    }
}

/// Line ends stay, since a string may have them.
fn read_text(file: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes).map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > MAX_SCRIPT_BYTES {
        return Err("a script may have at most 256 MB".into());
    }
    let text = text_of(&bytes).map_err(|cause| cause.to_string())?;
    if text.chars().take(2).any(|first| first == '\0') {
        return Err("it has zero bytes, as UTF-16 without a byte order mark does; save it as UTF-8".into());
    }
    Ok(text)
}
