//! Graph capture.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraph};

use super::{Driver, OrCount, StreamHandle, call, fetch, insist};
use crate::base::{Code, Error, Result};

/// A capture in progress, good for the call that found it.
#[derive(Clone, Copy)]
pub struct Capture {
    pub id: u64,
    graph: CUgraph,
}

/// Runs on a thread of the driver's, and may not call CUDA.
type WhenGone = Box<dyn FnOnce() + Send>;

/// Lets this thread call the driver during a capture, and then restores the thread's mode.
pub struct Relaxed(&'static Driver, c_uint);

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: it only exchanges the mode, and cannot refuse one that it gave.
        unsafe { call!(self.0, cuThreadExchangeStreamCaptureMode(&mut self.1)) }.or_count();
    }
}

impl Driver {
    #[inline(always)]
    pub fn is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: a `StreamHandle` is live.
        unsafe { call!(self, cuStreamIsCapturing(stream.0, &mut status)).map(|()| status != 0) }
    }

    pub fn capture_of(&self, stream: StreamHandle) -> Result<Capture> {
        const ACTIVE: c_uint = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as _;
        const CAPTURE_INVALIDATED: Code = Code(901);
        let (mut status, mut id, mut graph) = (0, 0, null_mut());
        // SAFETY: a `StreamHandle` is live, and the last two results are optional.
        unsafe {
            call!(self, cuStreamGetCaptureInfo_v2(stream.0, &mut status, &mut id, &mut graph, null_mut(), null_mut()))?;
        }
        if status != ACTIVE {
            return Err(Error::new(
                CAPTURE_INVALIDATED,
                "an earlier error has invalidated this stream's graph capture",
            ));
        }
        Ok(Capture { id, graph })
    }

    pub fn relax(&'static self) -> Result<Relaxed> {
        const RELAXED: c_uint = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as _;
        let mut mode = RELAXED;
        // SAFETY: it only exchanges the mode.
        unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut mode)).map(|()| Relaxed(self, mode)) }
    }

    /// Calls `when_gone` once the captured graph, its copies and its launches are all gone, or after a failure here.
    pub fn watch_graph(&self, capture: Capture, when_gone: WhenGone) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: c_uint = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as _;
        const MOVE: c_uint = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as _;
        extern "C" fn destroyed(given: *mut c_void) {
            // SAFETY: this is the box given to the user object, whose destructor runs once.
            let when_gone = unsafe { Box::from_raw(given.cast::<WhenGone>()) };
            when_gone();
        }
        let given = Box::into_raw(Box::new(when_gone)).cast();
        // SAFETY: the graph is being captured, and exactly one of the paths below ends the box `given`.
        unsafe {
            let object = fetch!(self, cuUserObjectCreate(given, destroyed, 1, NO_DESTRUCTOR_SYNC))
                .inspect_err(|_| destroyed(given))?;
            if let Err(error) = call!(self, cuGraphRetainUserObject(capture.graph, object, 1, MOVE)) {
                return insist(|| call!(self, cuUserObjectRelease(object, 1))).and(Err(error));
            }
        }
        Ok(())
    }
}
