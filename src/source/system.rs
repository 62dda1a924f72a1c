//! Pageable memory, straight from the kernel.

use std::io;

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
