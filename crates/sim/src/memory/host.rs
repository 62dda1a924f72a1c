//! Bytes that really lie in this process's address space.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::status::{Error, Status, ensure};

pub struct HostBytes {
    address: u64,
    size: u64,
    owned: bool,
}

impl HostBytes {
    /// Maps a file, or else zeroed memory that costs nothing until it is touched.
    pub fn map(size: u64, file: Option<&File>) -> Status<HostBytes> {
        let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1);
        let (flags, descriptor) = file.map_or(private, |file| (libc::MAP_SHARED, file.as_raw_fd()));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, descriptor, 0) };
        ensure(address != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
        Ok(HostBytes { address: address as u64, size, owned: true })
    }

    /// # Safety
    /// The bytes must stay valid for as long as they are accessed through the result.
    pub unsafe fn borrow(address: u64, size: u64) -> HostBytes {
        HostBytes { address, size, owned: false }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn read(&self, range: Range<u64>) -> &[u8] {
        // SAFETY: the range is inside the bytes. A program that changes them meanwhile would race with a GPU too.
        unsafe { std::slice::from_raw_parts(self.pointer(&range), (range.end - range.start) as usize) }
    }

    pub fn write(&mut self, range: Range<u64>) -> &mut [u8] {
        // SAFETY: as in `read`.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(&range), (range.end - range.start) as usize) }
    }

    fn pointer(&self, range: &Range<u64>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.size);
        (self.address + range.start) as *mut u8
    }
}

impl Drop for HostBytes {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: `map` made this mapping, and nothing borrows it any more.
            unsafe { libc::munmap(self.address as *mut _, self.size as usize) };
        }
    }
}
