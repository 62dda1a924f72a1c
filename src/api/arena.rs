//! Scratch memory that graphs share.

use cudarc::driver::CudaStream;

use super::block::on;
use crate::base::Result;
use crate::pool;

/// Lets graphs that never run at once share their scratch memory: the buffers that a capture both makes and drops.
///
/// It may be dropped at any time. The memory stays until the graphs that used it are gone.
///
/// ```
/// # use cudapool::{Arena, DeviceBuffer, cudarc::driver::{CudaContext, sys}};
/// # let stream = CudaContext::new(0)?.new_stream()?;
/// # let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
/// let (arena, mut graphs) = (Arena::new(), Vec::new());
/// for batch in [4, 2, 1] {
///     stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
///     // SAFETY: the graphs will all be launched on this stream, and no buffer outlives its capture.
///     unsafe { arena.use_in(&stream)? };
///     drop(DeviceBuffer::<u8>::zeroed(&stream, batch << 22)?);
///     graphs.push(stream.end_capture(flags)?);
/// }
/// assert_eq!(cudapool::stats(None)?.graph_bytes, 4 << 22);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Arena(pool::Arena);

impl Arena {
    /// It holds no memory until a capture uses it.
    pub fn new() -> Self {
        Self(pool::Arena::unique())
    }

    /// Has the capture that `stream` is in allocate here from now on. It fails if the stream is not capturing, or if the
    /// capture has used another arena.
    ///
    /// # Safety
    /// No two of the arena's graphs may run at once. A buffer that outlives the capture may lie in an earlier graph's
    /// scratch: it must not be in use while such a graph runs, and holds anything afterwards.
    pub unsafe fn use_in(&self, stream: &CudaStream) -> Result<()> {
        on(stream, |handle| pool::use_arena(Some(&self.0), handle))
    }

    /// Has the capture go back to memory of its own, which no other graph touches.
    pub fn leave(stream: &CudaStream) -> Result<()> {
        on(stream, |handle| pool::use_arena(None, handle))
    }
}

impl Default for Arena {
    fn default() -> Self {
        Self::new()
    }
}
