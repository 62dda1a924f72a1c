//! Bytes that really lie in this process's address space.

use std::ffi::CString;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;

use super::BLOCK;
use crate::status::{Error, Status, ensure};

/// Unmapped when the last [`HostBytes`] in it is dropped.
struct Mapping {
    address: u64,
    size: u64,
}

pub struct HostBytes {
    address: u64,
    size: u64,
    /// `None` for the program's own memory.
    mapping: Option<Arc<Mapping>>,
}

/// A file in memory, through which processes share bytes.
pub fn new_file(name: &str, size: u64) -> Status<File> {
    let name = CString::new(name).map_err(|_| Error::OPERATING_SYSTEM)?;
    // SAFETY: the name ends in NUL.
    let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
    ensure(descriptor >= 0, Error::OPERATING_SYSTEM)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(size).map_err(|_| Error::OPERATING_SYSTEM)?;
    Ok(file)
}

impl HostBytes {
    /// Zeroed memory that starts on a block boundary, and costs nothing until it is touched.
    pub fn aligned(size: u64) -> Status<HostBytes> {
        let padded = size.checked_add(BLOCK).ok_or(Error::OUT_OF_MEMORY)?;
        let whole = HostBytes::map(padded, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)?;
        Ok(whole.part(whole.address.next_multiple_of(BLOCK) - whole.address, size))
    }

    pub fn of_file(file: &File, size: u64) -> Status<HostBytes> {
        HostBytes::map(size, libc::MAP_SHARED, file.as_raw_fd())
    }

    fn map(size: u64, flags: i32, descriptor: i32) -> Status<HostBytes> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, descriptor, 0) };
        ensure(address != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
        let address = address as u64;
        Ok(HostBytes { address, size, mapping: Some(Arc::new(Mapping { address, size })) })
    }

    /// # Safety
    /// The bytes must stay valid for as long as they are accessed through the result.
    pub unsafe fn borrow(address: u64, size: u64) -> HostBytes {
        HostBytes { address, size, mapping: None }
    }

    pub fn part(&self, offset: u64, size: u64) -> HostBytes {
        HostBytes { address: self.pointer(&(offset..offset + size)) as u64, size, mapping: self.mapping.clone() }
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

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping, and nothing borrows it any more.
        unsafe { libc::munmap(self.address as *mut _, self.size as usize) };
    }
}
