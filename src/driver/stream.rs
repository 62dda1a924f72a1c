//! Streams and events.

use cudarc::driver::sys::{self, CUevent, CUstream};

use super::{ContextHandle, Driver, OrCount, call, fetch};
use crate::base::{Result, rank};

/// A stream as the caller names it. It is good only during that call: later it may be dead, or another stream's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamHandle(pub(super) CUstream);

// SAFETY: any thread may use a stream.
unsafe impl Send for StreamHandle {}
// SAFETY: as above.
unsafe impl Sync for StreamHandle {}

impl StreamHandle {
    /// The current context's default stream.
    pub const LEGACY: Self = Self(std::ptr::null_mut());
    /// The calling thread's default stream.
    pub const PER_THREAD: Self = Self(std::ptr::without_provenance_mut(2));

    /// Equal to no stream's handle.
    pub(crate) const NONE: Self = Self(std::ptr::without_provenance_mut(usize::MAX));
    /// Stands for the calls that name no stream.
    pub(crate) const UNORDERED: Self = Self(std::ptr::without_provenance_mut(usize::MAX - 1));

    /// # Safety
    /// `raw` must be a default stream's handle, or a stream that stays alive for as long as calls are given the result.
    pub unsafe fn from_raw(raw: CUstream) -> Self {
        Self(raw)
    }

    /// The driver's handle.
    pub fn raw(self) -> CUstream {
        self.0
    }

    #[inline(always)]
    pub(crate) fn is_legacy(self) -> bool {
        self.0.addr() <= 1
    }

    /// Whether the handle means different streams under different contexts.
    #[inline(always)]
    pub(crate) fn is_default(self) -> bool {
        self.0.addr() <= 2
    }
}

/// Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

#[derive(Clone, Copy)]
pub struct Event(pub(super) CUevent);

// SAFETY: any thread may use an event.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Driver {
    pub fn create_stream(&self) -> Result<StreamHandle> {
        const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as _;
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuStreamCreate(NON_BLOCKING)).map(StreamHandle) }
    }

    /// Breaks the stream's capture, so ask `is_capturing` first.
    #[inline(always)]
    pub fn stream_id(&self, stream: StreamHandle) -> Result<StreamId> {
        let mut id = 0;
        // SAFETY: a `StreamHandle` is live.
        unsafe { call!(self, cuStreamGetId(stream.0, &mut id)).map(|()| StreamId(id)) }
    }

    pub fn stream_context(&self, stream: StreamHandle) -> Result<ContextHandle> {
        let mut context = std::ptr::null_mut();
        // SAFETY: a `StreamHandle` is live.
        unsafe { call!(self, cuStreamGetCtx(stream.0, &mut context)).map(|()| ContextHandle(context)) }
    }

    pub fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live.
        unsafe { call!(self, cuStreamSynchronize(stream.0)) }
    }

    /// Whether the current context's legacy stream, and so each blocking one, has finished. In doubt it says no.
    pub fn is_default_stream_idle(&self) -> bool {
        // SAFETY: null names that stream. The query would break a blocking stream's capture, during which the first call fails.
        unsafe {
            let stream = std::ptr::null_mut();
            call!(self, cuStreamIsCapturing(stream, &mut 0)).and_then(|()| call!(self, cuStreamQuery(stream))).is_ok()
        }
    }

    pub fn stream_wait(&self, stream: StreamHandle, event: Event) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and callers pass an event of a live context.
        unsafe { call!(self, cuStreamWaitEvent(stream.0, event.0, 0)) }
    }

    pub fn create_event(&self) -> Result<Event> {
        const DISABLE_TIMING: u32 = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as _;
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuEventCreate(DISABLE_TIMING)).map(Event) }
    }

    pub fn destroy_event(&self, event: Event) -> Result<()> {
        // SAFETY: callers pass an event of a live context, and do not use it again.
        unsafe { call!(self, cuEventDestroy_v2(event.0)) }
    }

    pub fn record_event(&self, event: Event, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and callers pass an event of its context.
        unsafe { call!(self, cuEventRecord(event.0, stream.0)) }
    }

    /// An event that cannot be queried has not been seen to finish.
    pub fn event_finished(&self, event: Event) -> bool {
        const NOT_READY: i32 = 600;
        rank::assert_may_call_driver();
        // SAFETY: callers pass an event of a live context.
        let code = unsafe { (self.table.cuEventQuery)(event.0) };
        code != NOT_READY && self.check("cuEventQuery", code).or_count().is_some()
    }
}
