//! Pageable memory, straight from the kernel.

use std::io;

use super::cgroup;
use crate::base::{Addr, Code, Error, Result, Size};

pub fn map_zeroed(size: Size) -> Result<Addr> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    match unsafe { libc::mmap(std::ptr::null_mut(), size.0 as usize, access, flags, -1, 0) } {
        libc::MAP_FAILED => {
            let cause = io::Error::last_os_error();
            Err(Error::new(Code::OUT_OF_MEMORY, format!("mmap of {size} failed: {cause}")))
        }
        start => Ok(Addr(start as _)),
    }
}

/// # Safety
/// The range must have come from `map_zeroed`, and nothing may use it again.
pub unsafe fn unmap(start: Addr, size: Size) -> Result<()> {
    // SAFETY: passed on from the caller.
    match unsafe { libc::munmap(start.0 as _, size.0 as usize) } {
        0 => Ok(()),
        _ => Err(Error::new(Code::UNKNOWN, format!("munmap failed: {}", io::Error::last_os_error()))),
    }
}

/// The host's physical memory, or what the process's control groups allow it.
pub fn host_memory() -> Size {
    // SAFETY: `sysconf` has no preconditions.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    Size(cgroup::memory_limit().unwrap_or(u64::MAX).min(physical as u64))
}
