//! The real driver. The preload never loads it: it uses the copy that the program loaded.

use std::ffi::{CStr, c_int};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::cuda::{self, Device, Ptr, SUCCESS, Stream};
use crate::loader::Library;

/// One of the driver's exports, looked up on first use.
pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicPtr<libc::c_void>,
}

impl Symbol {
    pub const fn new(terminated_name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated_name.as_bytes()) else { panic!("unterminated name") };
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    /// `None` while no driver is loaded, and where the driver lacks this function.
    #[inline]
    pub fn address(&self) -> Option<NonNull<libc::c_void>> {
        NonNull::new(self.address.load(Ordering::Acquire)).or_else(|| self.resolve())
    }

    /// Where a call goes. With no driver loaded, that may be a library of stubs that loads it on demand.
    #[inline]
    pub fn target(&self) -> Option<NonNull<libc::c_void>> {
        self.address().or_else(|| Library::NEXT.symbol(self.name).ok())
    }

    #[cold]
    fn resolve(&self) -> Option<NonNull<libc::c_void>> {
        let address = Library::loaded(c"libcuda.so.1")?.symbol(self.name).ok()?;
        self.address.store(address.as_ptr(), Ordering::Release);
        Some(address)
    }
}

/// Calls a [`Symbol`] with these arguments. Unsafe: their types must be those of the driver's function.
macro_rules! call {
    ($symbol:expr, $($argument:expr => $type:ty),*) => {
        match $symbol.target() {
            Some(address) => std::mem::transmute::<
                $crate::cuda::Ptr,
                unsafe extern "C" fn($($type),*) -> $crate::cuda::Status,
            >(address.as_ptr())($($argument),*),
            None => $crate::cuda::NOT_FOUND,
        }
    };
}
pub(crate) use call;

/// The id of the calling thread's context, unless it has none or that one was destroyed.
#[inline]
pub fn current_context_id() -> Option<u64> {
    // SAFETY: null names the current context.
    unsafe { context_id(null_mut()) }
}

/// `None` after a reset.
///
/// # Safety
/// `context` is null, live or primary.
#[inline]
pub unsafe fn context_id(context: Ptr) -> Option<u64> {
    static GET_ID: Symbol = Symbol::new("cuCtxGetId\0");
    let mut id = 0;
    // SAFETY: the signature is cuda.h's, and the caller vouches for the context.
    (unsafe { call!(GET_ID, context => Ptr, &mut id => *mut u64) } == SUCCESS).then_some(id)
}

/// # Safety
/// `stream` is live.
pub unsafe fn context_of(stream: Stream) -> Option<Ptr> {
    static GET_CONTEXT: Symbol = Symbol::new("cuStreamGetCtx\0");
    let mut context = null_mut();
    // SAFETY: the signature is cuda.h's, and the caller vouches for the stream.
    (unsafe { call!(GET_CONTEXT, stream => Stream, &mut context => *mut Ptr) } == SUCCESS).then_some(context)
}

pub fn current_device() -> Option<Device> {
    static GET_DEVICE: Symbol = Symbol::new("cuCtxGetDevice\0");
    let mut device = 0;
    // SAFETY: the signature is cuda.h's, and the output is a local.
    (unsafe { call!(GET_DEVICE, &mut device => *mut Device) } == SUCCESS).then_some(device)
}

/// # Safety
/// `context` is live.
pub unsafe fn device_of(mut context: Ptr) -> Option<Device> {
    static PUSH: Symbol = Symbol::new("cuCtxPushCurrent_v2\0");
    static POP: Symbol = Symbol::new("cuCtxPopCurrent_v2\0");
    // SAFETY: the signatures are cuda.h's, and the caller vouches for the context.
    unsafe {
        if call!(PUSH, context => Ptr) != SUCCESS {
            return None;
        }
        let device = current_device();
        let popped = call!(POP, &mut context => *mut Ptr);
        device.filter(|_| popped == SUCCESS)
    }
}

/// Whether the stream is in a capture, be it one that has been invalidated.
///
/// # Safety
/// `stream` is live.
pub unsafe fn is_capturing(stream: Stream) -> bool {
    static IS_CAPTURING: Symbol = Symbol::new("cuStreamIsCapturing\0");
    let mut state = cuda::CAPTURE_STATUS_NONE;
    // SAFETY: the signature is cuda.h's, and the caller vouches for the stream.
    let status = unsafe { call!(IS_CAPTURING, stream => Stream, &mut state => *mut c_int) };
    status == SUCCESS && state != cuda::CAPTURE_STATUS_NONE
}

/// The calling thread's capture mode. The driver only offers to swap it, so it is swapped out and back.
pub fn thread_capture_mode() -> c_int {
    static EXCHANGE: Symbol = Symbol::new("cuThreadExchangeStreamCaptureMode\0");
    let exchange = |mut mode: c_int| {
        // SAFETY: the signature is cuda.h's, and the argument is a local.
        (unsafe { call!(EXCHANGE, &mut mode => *mut c_int) } == SUCCESS).then_some(mode)
    };
    let Some(mode) = exchange(cuda::CAPTURE_MODE_RELAXED) else { return cuda::CAPTURE_MODE_GLOBAL };
    exchange(mode);
    mode
}
