//! A block that is tied to a cudarc stream.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use crate::base::{Addr, Address, Bytes, Result, Size, invalid, warn};
use crate::driver::{ContextHandle, StreamHandle, driver};
use crate::pool::{self, tuned};

/// Runs `work` with the stream's context current.
#[inline]
pub(super) fn on<T>(stream: &CudaStream, work: impl FnOnce(StreamHandle) -> Result<T>) -> Result<T> {
    // SAFETY: the stream keeps its context alive.
    let context = unsafe { ContextHandle::from_raw(stream.context().cu_ctx()) };
    let _entered = context.map(|context| driver()?.enter(context)).transpose()?;
    work(handle(stream))
}

/// Like `on`, for the pool's tuned path, which needs the context only to know what a default stream means.
#[inline]
pub(super) fn quickly_on<T>(stream: &CudaStream, work: impl FnOnce(StreamHandle) -> Option<T>) -> Option<T> {
    match handle(stream) {
        default if default.is_default() => on(stream, |handle| Ok(work(handle))).ok()?,
        handle => work(handle),
    }
}

#[inline]
pub(super) fn handle(stream: &CudaStream) -> StreamHandle {
    // SAFETY: callers use the handle only while they borrow the stream.
    unsafe { StreamHandle::from_raw(stream.cu_stream()) }
}

pub(super) fn synchronize(stream: &CudaStream) -> Result<()> {
    on(stream, |handle| driver()?.synchronize_stream(handle))
}

/// Makes a copy in the stream's order, and waits for it.
///
/// # Safety
/// Both ranges must be valid, and `to` the caller's to write.
pub(super) unsafe fn copy_now(to: Address, from: Address, size: Bytes, stream: &CudaStream) -> Result<()> {
    if size == 0 {
        return Ok(());
    }
    // SAFETY: passed on from the caller, since the copy ends within this call.
    on(stream, |handle| unsafe { driver()?.copy(Addr(to), Addr(from), Size(size), handle) })
        .and_then(|()| synchronize(stream))
}

/// Whatever keeps a stream may be sent to another thread, where the per-thread handle would mean another stream.
#[inline]
pub(super) fn keep(stream: &Arc<CudaStream>) -> Result<Arc<CudaStream>> {
    if handle(stream) == StreamHandle::PER_THREAD {
        return Err(invalid("memory cannot be tied to the per-thread stream, which changes with the thread"));
    }
    Ok(stream.clone())
}

/// Like `keep`, for the stream that takes over from `old`.
pub(super) fn keep_instead(old: &CudaStream, new: &Arc<CudaStream>) -> Result<Arc<CudaStream>> {
    if old.context() != new.context() {
        return Err(invalid("the new stream belongs to another context than the memory"));
    }
    keep(new)
}

/// One reference to a block, or to nothing if the address is 0. It is dropped in the stream's order.
pub(super) struct Block {
    pub address: Address,
    pub stream: Arc<CudaStream>,
}

impl Block {
    /// Runs `work` with the context current, unless there is no block.
    pub fn if_any(&self, work: impl FnOnce(Address, StreamHandle) -> Result<()>) -> Result<()> {
        if self.address == 0 { Ok(()) } else { on(&self.stream, |handle| work(self.address, handle)) }
    }

    pub fn record_stream(&self, user: &CudaStream) -> Result<()> {
        self.if_any(|address, _| on(user, |user| pool::record_stream(address, user)))
    }

    pub fn move_to_stream(&mut self, to: &Arc<CudaStream>) -> Result<()> {
        let to = keep_instead(&self.stream, to)?;
        self.if_any(|address, from| pool::move_to_stream(address, from, handle(&to)))?;
        self.stream = to;
        Ok(())
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if quickly_on(&self.stream, |handle| tuned::free_async_outlined(self.address, handle)).is_none() {
            self.if_any(|address, handle| pool::free(address, Some(handle))).unwrap_or_else(not_freed);
        }
    }
}

/// A destructor has no one to return its failure to.
pub(super) fn not_freed(error: crate::base::Error) {
    warn(format_args!("a dropped buffer was not freed: {error}"));
}
