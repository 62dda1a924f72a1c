//! The host's access to buffers that a device can touch too.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::block::synchronize;
use super::buffer::Buffer;
use super::types::{Element, HostVisible, Memory, elements};
use crate::base::Result;
use crate::pool;

/// Bits of `Buffer::pending`: work that may read it, work that may write it, and work that may be on other streams.
pub(super) const READ: u8 = 1;
pub(super) const WRITE: u8 = 2;
pub(super) const ELSEWHERE: u8 = 4;

impl<T: Element, K: Memory> Buffer<T, K> {
    pub(super) fn expect_work(&self, bits: u8) {
        if K::KIND.host_can_touch() {
            self.pending.fetch_or(bits, AcqRel);
        }
    }
}

impl<T: Element, K: HostVisible> Buffer<T, K> {
    fn wait_for(&self, conflicting: u8) -> Result<()> {
        match self.pending.load(Acquire) {
            pending if pending & conflicting == 0 || self.address() == 0 => Ok(()),
            pending if pending & ELSEWHERE == 0 => synchronize(self.stream()),
            _ => pool::wait_for_owner(self.address()),
        }
    }

    /// The elements, after waiting for work that may write them.
    ///
    /// After copies on the buffer's own stream it waits for that stream. After a launch, or a copy on another stream,
    /// it waits for the device. It knows nothing of a graph's launches: synchronise those yourself.
    ///
    /// ```
    /// # use cudapool::{DeviceBuffer, PinnedBuffer, cudarc::driver::CudaContext};
    /// # let stream = CudaContext::new(0)?.default_stream();
    /// let results = DeviceBuffer::from_slice(&stream, &[7u32; 256])?;
    /// let mut staging = PinnedBuffer::zeroed(&stream, 256)?;
    /// stream.memcpy_dtoh(&results, &mut staging)?; // does not wait
    /// assert_eq!(staging.as_slice()?, [7; 256]); // waits
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn as_slice(&self) -> Result<&[T]> {
        self.wait_for(WRITE)?;
        // `READ` stays: another shared borrow may not have queued its work yet.
        self.pending.fetch_and(!WRITE, AcqRel);
        // SAFETY: the elements are initialised, no write is pending, and a new one needs an exclusive borrow.
        Ok(unsafe { &*elements(self.address(), self.len()) })
    }

    /// Like [`as_slice`](Self::as_slice), after waiting for work that may read them too.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.wait_for(READ | WRITE)?;
        *self.pending.get_mut() = 0;
        // SAFETY: the elements are initialised, no work is pending, and the borrow is exclusive.
        Ok(unsafe { &mut *elements(self.address(), self.len()) })
    }
}
