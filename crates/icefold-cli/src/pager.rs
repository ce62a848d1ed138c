//! Shows a result that does not fit the terminal through a pager.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::table::{terminal_size, width_of};

/// Leaves at once if the text fits, cuts long lines instead of folding them, and keeps the text on the screen.
const LESS_OPTIONS: &str = "FSX";
/// What a shell exits with when it cannot run its command.
const NOT_RUN: [i32; 2] = [126, 127];

pub fn show(text: &str) -> std::io::Result<()> {
    let fits =
        terminal_size().is_none_or(|(lines, columns)| text.lines().count() + 2 <= lines && width_of(text) <= columns);
    if fits || !through_pager(text) {
        let mut stdout = std::io::stdout();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?;
    }
    Ok(())
}

/// Whether there was one to show it.
fn through_pager(text: &str) -> bool {
    let mut command = match std::env::var("PAGER") {
        Ok(pager) if pager.trim().is_empty() => return false,
        Ok(pager) => {
            let mut shell = Command::new("sh");
            shell.args(["-c", &pager]);
            shell
        }
        Err(_) => Command::new("less"),
    };
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", LESS_OPTIONS);
    }
    let Ok(mut pager) = command.stdin(Stdio::piped()).spawn() else { return false };
    // Its reader may leave before the end.
    pager.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
    pager.wait().is_ok_and(|status| status.code().is_none_or(|code| !NOT_RUN.contains(&code)))
}
