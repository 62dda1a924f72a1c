//! Groups of buffers.

use cudarc::driver::CudaStream;

use super::block::on;
use super::buffer::Buffer;
use super::types::{Element, Memory};
use crate::base::{Bytes, Result};
use crate::observe::Usage;
use crate::pool;

/// Keeps the memory of its buffers until it ends, and may limit their total. Any thread may allocate in it.
///
/// Dropping it frees them all after one wait for the device. A buffer that outlives the group keeps its own memory.
///
/// ```
/// # use cudapool::{DeviceBuffer, Group, Request, cudarc::driver::CudaContext};
/// # let stream = CudaContext::new(0)?.default_stream();
/// let batch = Group::with_limit(1 << 20);
/// let request = Request::new().group(&batch);
/// let tokens: DeviceBuffer<u32> = request.zeroed(&stream, 1 << 18)?;
/// let more: Result<DeviceBuffer<u32>, _> = request.zeroed(&stream, 1);
/// assert!(more.unwrap_err().is_out_of_memory());
/// batch.free(tokens)?;
/// assert_eq!(batch.usage().bytes, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Group(pub(super) pool::Group);

impl Group {
    /// A group with no limit.
    pub fn new() -> Self {
        Self::with_limit(Bytes::MAX)
    }

    /// A group whose members may add up to `limit`, in the sizes asked for.
    pub fn with_limit(limit: Bytes) -> Self {
        Self(pool::Group::new(limit))
    }

    /// What its members add up to.
    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// Frees a member early, in the order of the buffer's stream. Any other buffer is dropped, with an error.
    pub fn free<T: Element, K: Memory>(&self, buffer: Buffer<T, K>) -> Result<()> {
        buffer.block.if_any(|address, stream| self.0.free(address, Some(stream)))
    }

    /// Ends it in a stream's order, with no wait. No block is reused before its own buffer's stream is done with it.
    pub fn finish_on(self, stream: &CudaStream) -> Result<()> {
        on(stream, |handle| self.0.clear(Some(handle)))
    }
}

impl Default for Group {
    fn default() -> Self {
        Self::new()
    }
}
