//! How much memory the process may use.

use std::path::Path;

use sysinfo::System;

/// The machine's memory, or the control group's if that is less.
pub fn usable() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let own_group = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let folders =
        own_group.lines().filter_map(|line| line.strip_prefix("0::/")).flat_map(|path| Path::new(path).ancestors());
    let limit_of = |folder: &Path| {
        std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(folder).join("memory.max")).ok()?.trim().parse().ok()
    };
    let limits = folders.filter_map(limit_of).chain(system.cgroup_limits().map(|limits| limits.total_memory));
    limits.chain([system.total_memory()]).filter(|&bytes| bytes > 0).min().unwrap_or(4 << 30)
}

/// Huge pages make a rewrite faster, and round its memory up by some 40 MB, which a small limit has no room for.
pub fn fit_pages_to(limit: usize) {
    if limit <= 128 << 20 {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_thp_disable(true).ok();
    }
}
