//! Pageable memory, straight from the kernel.

use std::io;

use super::cgroup;
use crate::base::{Address, Bytes, Code, Error, Readable, Result};

pub fn map_zeroed(size: Bytes) -> Result<Address> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    match unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, -1, 0) } {
        libc::MAP_FAILED => {
            let cause = io::Error::last_os_error();
            Err(Error::new(Code::OUT_OF_MEMORY, format!("mmap of {} failed: {cause}", Readable(size))))
        }
        start => Ok(start as Address),
    }
}

/// # Safety
/// The range must have come from `map_zeroed`, and nothing may use it again.
pub unsafe fn unmap(start: Address, size: Bytes) -> Result<()> {
    // SAFETY: passed on from the caller.
    match unsafe { libc::munmap(start as _, size as usize) } {
        0 => Ok(()),
        _ => Err(Error::new(Code::UNKNOWN, format!("munmap failed: {}", io::Error::last_os_error()))),
    }
}

/// The host's physical memory, or what the process's control groups allow it.
pub fn host_memory() -> Bytes {
    // SAFETY: `sysconf` has no preconditions.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    cgroup::memory_limit().unwrap_or(Bytes::MAX).min(physical as Bytes)
}
