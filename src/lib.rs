//! A caching allocator for CUDA memory, whose buffers go straight into [`cudarc`]'s copies and kernel launches.
//!
//! There is nothing to set up. A buffer is allocated and freed in the order of its stream, and its memory stays in the
//! pool for the next request. [`capi`] is the C interface to the same pool.
//!
//! ```
//! use cudapool::cudarc::driver::CudaContext;
//! use cudapool::{DeviceBuffer, PinnedBuffer};
//!
//! let stream = CudaContext::new(0)?.new_stream()?;
//! let mut staging = PinnedBuffer::<f32>::zeroed(&stream, 1024)?;
//! for step in 0..100 {
//!     staging.as_mut_slice()?.fill(step as f32); // waits for the last step's copy
//!     let mut batch = DeviceBuffer::zeroed(&stream, 1024)?;
//!     stream.memcpy_htod(&staging, &mut batch)?;
//! }
//! let stats = cudapool::stats(None)?;
//! assert_eq!((stats.allocations, stats.misses), (100, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A launch takes a buffer as it takes a `CudaSlice`:
//!
//! ```no_run
//! # use cudapool::DeviceBuffer;
//! # use cudapool::cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
//! # fn run(stream: &std::sync::Arc<CudaStream>, square: &CudaFunction) -> Result<(), Box<dyn std::error::Error>> {
//! let input = DeviceBuffer::from_slice(stream, &[1.0f32, 2.0, 3.0])?;
//! let mut output = DeviceBuffer::<f32>::zeroed(stream, 3)?;
//! let config = LaunchConfig::for_num_elems(3);
//! // SAFETY: the kernel takes two arrays of floats and their length.
//! unsafe { stream.launch_builder(square).arg(&mut output).arg(&input).arg(&3u32).launch(config)? };
//! # Ok(()) }
//! ```
//!
//! # What is where
//!
//! | To | Use |
//! |---|---|
//! | Allocate | [`DeviceBuffer`], [`ManagedBuffer`], [`PinnedBuffer`], [`WriteCombinedBuffer`], [`Array`] |
//! | Allocate with no driver | [`SystemBuffer`], and a [`Mirror`]'s host side |
//! | Choose a name, alignment or group; reserve | [`Request`] |
//! | Allocate by shape; free together; keep a host copy | [`Tensor`], [`Group`], [`Mirror`] |
//! | Share | `Arc<Buffer>`, [`Buffer::retain`], [`Buffer::ipc_export`] and [`IpcBuffer`] |
//! | Let graphs share scratch memory | [`Arena`] |
//! | Pass memory in and out | [`Buffer::adopt`], [`Buffer::detach`], [`Buffer::from_raw`], [`Buffer::into_raw`] |
//! | See who holds what | [`Scope`], [`stats`], [`scope_usage`], [`name_usage`], [`breakdown`], [`query`], [`snapshot`] |
//! | Bound and shrink the pool | [`set_limit`], [`set_option`], [`trim`], [`clear`] |
//! | Survive a peak | `SPILL` in [`set_option`], [`Request::no_spill`], [`bring_home`] |
//! | Be called | [`set_out_of_memory_callback`], [`set_event_callback`], [`set_array_callback`] |
//!
//! Where a function takes an `Option<Device>`, `None` is the current device.
//!
//! # Limits and callbacks
//!
//! ```
//! # use cudapool::{DeviceBuffer, Kind, Limit, cudarc::driver::CudaContext};
//! # use std::sync::{Arc, Mutex};
//! # let stream = CudaContext::new(0)?.default_stream();
//! cudapool::set_limit(Kind::Device, None, Limit::Held, 64 << 20)?;
//! let spare = Mutex::new(Some(DeviceBuffer::<u8>::zeroed(&stream, 48 << 20)?));
//! // Returning `true` asks for another try.
//! cudapool::set_out_of_memory_callback(Some(Arc::new(move |_, _, _| spare.lock().unwrap().take().is_some())));
//! let needed = DeviceBuffer::<u8>::zeroed(&stream, 48 << 20)?;
//! assert!(DeviceBuffer::<u8>::zeroed(&stream, 48 << 20).unwrap_err().is_out_of_memory());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Safety
//!
//! Safe constructors fill what they allocate. The host gets a slice only once the copies and launches that conflict
//! with it have finished. A buffer keeps its stream and context alive. It cannot be tied to the per-thread stream,
//! which would become another stream if the buffer were sent to another thread.

mod api;
mod base;
pub mod capi;
#[doc(hidden)]
pub mod control;
mod driver;
mod observe;
pub mod options;
mod pool;
mod ranges;
mod sharing;
mod source;
#[cfg(test)]
mod tests;

pub use api::*;
pub use base::{Address, Bytes, Code, Device, Error, Kind, Readable, Result};
/// The version of cudarc whose streams and traits this crate uses.
pub use cudarc;
pub use driver::{ArrayShape, StreamHandle};
pub use observe::callbacks::{ArrayFn, EventFn, OutOfMemoryFn};
#[doc(hidden)]
pub use observe::names::shorten as shorten_function_name;
pub use observe::{Action, Event, LastingTag as Tag, Stats, Usage};
pub use pool::{
    BlockInfo, Breakdown, Deleter, Limit, Place, breakdown, bring_home, check_contexts, clear, enable_peer_access,
    kind_of, kind_stats, limit, name_usage, query, releasable, reset_peaks, scope_usage, set_array_callback,
    set_event_callback, set_limit, set_option, set_out_of_memory_callback, snapshot, stats, trim,
};
