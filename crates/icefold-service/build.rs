//! Lists the console's files, so that the binary carries each of them.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=console");
    let mut entries = Vec::new();
    for entry in fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("console"))? {
        let entry = entry?;
        entries.push(format!("({:?}, include_bytes!({:?}))", entry.file_name(), entry.path()));
    }
    entries.sort();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("console.rs"), format!("&[{}]", entries.join(",")))?)
}
