//! The `icefold` command.

use std::process::ExitCode;

/// Most of a rewrite's allocations are large and short-lived, and this one reuses them instead of faulting in new pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    icefold_cli::main(std::env::args_os().collect()).into()
}
