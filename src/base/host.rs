//! How much memory the host has, and has to spare.

use std::fs::{read_dir, read_to_string};

use super::{Size, cgroup};

/// The host's physical memory, or what the process's control groups allow it.
pub fn memory() -> Size {
    // SAFETY: `sysconf` has no preconditions.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    Size(cgroup::memory_limit().unwrap_or(u64::MAX).min(physical as u64))
}

/// How much more this process can take before the kernel swaps, or kills something.
pub fn spare_memory() -> Size {
    let available = read_to_string("/proc/meminfo").ok().and_then(|figures| available_in(&figures));
    Size(available.into_iter().chain(cgroup::spare_memory()).min().unwrap_or(u64::MAX))
}

fn available_in(meminfo: &str) -> Option<u64> {
    let figure = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    figure.trim().strip_suffix(" kB")?.parse().ok().map(|kib| Size::kib(kib).0)
}

/// The NUMA nodes that have processors. Others may be a GPU's own memory.
pub fn nodes() -> Vec<i32> {
    let entries = read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    let with_cpus = entries.filter(|it| read_to_string(it.path().join("cpulist")).is_ok_and(|it| it.trim() != ""));
    with_cpus.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn available_memory_is_read_in_kibibytes() {
        assert_eq!(available_in("MemTotal:  900 kB\nMemFree: 1 kB\nMemAvailable:     300 kB\n"), Some(300 << 10));
        assert_eq!(available_in("MemTotal:  900 kB\n"), None);
    }
}
