//! The real driver. The preload never loads it: it uses the copy that the program loaded.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::cuda::{self, Device, Location, MemoryPool, Ptr, SUCCESS, Status, Stream};
use crate::loader::Library;

pub const SONAME: &CStr = c"libcuda.so.1";

/// The driver's export of this name, if a driver is loaded.
pub fn export(name: &CStr) -> Option<NonNull<libc::c_void>> {
    Library::loaded(SONAME)?.symbol(name).ok()
}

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
        let address = export(self.name)?;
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

/// Declares the driver's functions that the preload calls for itself. Each is tested against cudarc's signature.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        $(
            #[inline]
            #[allow(non_snake_case)]
            unsafe fn $name($($parameter: $type),*) -> Status {
                static REAL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
                // SAFETY: the signature is cuda.h's, and the caller vouches for the arguments.
                unsafe { call!(REAL, $($parameter => $type),*) }
            }
        )*

        #[test]
        fn the_signatures_are_cudarcs() {
            use crate::abi;
            $(abi::assert_declared!(cudapool::cudarc::driver::sys::$name, ($($type),*) -> Status);)*
        }
    };
}

functions! {
    cuGetProcAddress_v2(name: *const c_char, function: *mut Ptr, version: c_int, flags: u64, found: Ptr);
    cuCtxGetId(context: Ptr, id: *mut u64);
    cuCtxGetDevice(device: *mut Device);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: Device);
    cuDeviceGetGraphMemAttribute(device: Device, which: c_int, out: Ptr);
    cuDeviceGraphMemTrim(device: Device);
    cuGraphUpload(graph: Ptr, stream: Stream);
    cuCtxPushCurrent_v2(context: Ptr);
    cuCtxPopCurrent_v2(context: *mut Ptr);
    cuStreamGetCtx(stream: Stream, context: *mut Ptr);
    cuStreamGetCtx_v2(stream: Stream, context: *mut Ptr, green: *mut Ptr);
    cuCtxFromGreenCtx(context: *mut Ptr, green: Ptr);
    cuDevicePrimaryCtxRetain(context: *mut Ptr, device: Device);
    cuDevicePrimaryCtxRelease_v2(device: Device);
    cuStreamIsCapturing(stream: Stream, state: *mut c_int);
    cuCtxGetFlags(flags: *mut c_uint);
    cuCtxSetFlags(flags: c_uint);
    cuMemFree_v2(ptr: Ptr);
    cuMemFreeAsync(ptr: Ptr, stream: Stream);
    cuStreamQuery(stream: Stream);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
    cuCtxGetCurrent(context: *mut Ptr);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetMemPool(pool: *mut MemoryPool, device: Device);
    cuDeviceGetDefaultMemPool(pool: *mut MemoryPool, device: Device);
    cuMemPoolGetAttribute(pool: MemoryPool, which: c_int, out: Ptr);
    cuMemPoolGetAccess(flags: *mut c_int, pool: MemoryPool, location: *mut Location);
    cuMemPoolTrimTo(pool: MemoryPool, keep: usize);
}

/// The driver's own answer, with no hook in its place.
pub fn proc_address(name: &CStr, version: c_int, flags: u64) -> Option<Ptr> {
    let mut function = null_mut();
    // SAFETY: the name is terminated, and the last result is optional.
    (unsafe { cuGetProcAddress_v2(name.as_ptr(), &mut function, version, flags, null_mut()) } == SUCCESS)
        .then_some(function)
}

/// The id of the calling thread's context. It fails if there is none that is live, and in a host function.
#[inline]
pub fn current_context_id() -> Result<u64, Status> {
    // SAFETY: null names the current context.
    unsafe { context_id(null_mut()) }
}

/// It fails after a reset.
///
/// # Safety
/// `context` is null, live or primary.
#[inline]
pub unsafe fn context_id(context: Ptr) -> Result<u64, Status> {
    let mut id = 0;
    // SAFETY: the caller vouches for the context.
    match unsafe { cuCtxGetId(context, &mut id) } {
        SUCCESS => Ok(id),
        status => Err(status),
    }
}

/// What the driver says to any allocation or free by this thread now. If a capture forbids those, this breaks it, as they do.
#[cold]
pub fn permission() -> Status {
    // SAFETY: freeing null frees nothing.
    unsafe { cuMemFree_v2(null_mut()) }
}

/// # Safety
/// `stream` is live.
pub unsafe fn context_of(stream: Stream) -> Option<Ptr> {
    let mut context = null_mut();
    // SAFETY: the caller vouches for the stream.
    (unsafe { cuStreamGetCtx(stream, &mut context) } == SUCCESS).then_some(context)
}

/// The stream's context, but for a green one the primary context behind it. `None` before CUDA 12.5.
///
/// # Safety
/// `stream` is live.
unsafe fn regular_context_of(stream: Stream) -> Option<Ptr> {
    // Looking in vain takes the loader's lock.
    static IS_MISSING: AtomicBool = AtomicBool::new(false);
    if IS_MISSING.load(Ordering::Relaxed) {
        return None;
    }
    let (mut context, mut green) = (null_mut(), null_mut());
    // SAFETY: the caller vouches for the stream.
    let status = unsafe { cuStreamGetCtx_v2(stream, &mut context, &mut green) };
    if status == cuda::NOT_FOUND {
        IS_MISSING.store(true, Ordering::Relaxed);
    }
    (status == SUCCESS).then_some(context)
}

/// The handle by which a green context is made current.
///
/// # Safety
/// `green` is live.
pub unsafe fn context_from_green(green: Ptr) -> Option<Ptr> {
    // SAFETY: passed on from the caller.
    answer(|context| unsafe { cuCtxFromGreenCtx(context, green) })
}

/// The handle of a primary context that something else keeps alive.
pub fn primary_context(device: Device) -> Option<Ptr> {
    // SAFETY: the output is a local, and the release undoes the retain.
    unsafe {
        answer(|context| cuDevicePrimaryCtxRetain(context, device))
            .inspect(|_| _ = cuDevicePrimaryCtxRelease_v2(device))
    }
}

pub fn current_context() -> Option<Ptr> {
    // SAFETY: the output is a local.
    answer(|context| unsafe { cuCtxGetCurrent(context) })
}

pub fn current_device() -> Option<Device> {
    let mut device = 0;
    // SAFETY: the output is a local.
    (unsafe { cuCtxGetDevice(&mut device) } == SUCCESS).then_some(device)
}

/// What the driver has reserved for the memory nodes of graphs. Like the trim below, it harms no capture.
pub fn graph_memory(device: Device) -> Option<usize> {
    let mut bytes = 0usize;
    // SAFETY: the output is a local of the attribute's size.
    let status = unsafe { cuDeviceGetGraphMemAttribute(device, cuda::GRAPH_MEMORY_RESERVED, (&raw mut bytes).cast()) };
    (status == SUCCESS).then_some(bytes)
}

pub fn trim_graph_memory(device: Device) -> Status {
    // SAFETY: it takes no pointer.
    unsafe { cuDeviceGraphMemTrim(device) }
}

/// # Safety
/// `graph` and `stream` are live.
pub unsafe fn upload(graph: Ptr, stream: Stream) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { cuGraphUpload(graph, stream) }
}

pub fn total_memory(device: Device) -> Option<usize> {
    let mut bytes = 0;
    // SAFETY: the output is a local.
    (unsafe { cuDeviceTotalMem_v2(&mut bytes, device) } == SUCCESS).then_some(bytes)
}

/// # Safety
/// `context` is live.
unsafe fn inside<T>(mut context: Ptr, work: impl FnOnce() -> T) -> Result<T, Status> {
    let check = |status| if status == SUCCESS { Ok(()) } else { Err(status) };
    // SAFETY: the caller vouches for the context.
    check(unsafe { cuCtxPushCurrent_v2(context) })?;
    let result = work();
    // SAFETY: the output is a local.
    check(unsafe { cuCtxPopCurrent_v2(&mut context) }).map(|()| result)
}

/// # Safety
/// `context` is live.
pub unsafe fn device_of(context: Ptr) -> Option<Device> {
    // SAFETY: passed on from the caller.
    unsafe { inside(context, current_device) }.ok()?
}

/// # Safety
/// `context` is live.
pub unsafe fn add_context_flags(context: Ptr, more: c_uint) -> Status {
    let mut flags = 0;
    // SAFETY: the caller vouches for the context, and the output is a local.
    unsafe {
        let add = || match cuCtxGetFlags(&mut flags) {
            SUCCESS if flags & more != more => cuCtxSetFlags(flags | more),
            status => status,
        };
        inside(context, add).unwrap_or_else(|status| status)
    }
}

/// Whether the stream is in a capture, be it one that has been invalidated.
///
/// # Safety
/// `stream` is live.
pub unsafe fn is_capturing(stream: Stream) -> bool {
    let mut state = cuda::CAPTURE_STATUS_NONE;
    // SAFETY: the caller vouches for the stream.
    let status = unsafe { cuStreamIsCapturing(stream, &mut state) };
    status == SUCCESS && state != cuda::CAPTURE_STATUS_NONE
}

/// The answer of a call that has one output.
fn answer<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Option<T> {
    let mut out = T::default();
    (call(&mut out) == SUCCESS).then_some(out)
}

/// Makes a call that the program has not asked for, and that would otherwise break a capture.
fn relaxed<T>(call: impl FnOnce() -> T) -> T {
    let mut mode = cuda::CAPTURE_MODE_RELAXED;
    // SAFETY: the mode is a local.
    let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) } == SUCCESS;
    let is_exchanged = exchange();
    let result = call();
    if is_exchanged {
        exchange();
    }
    result
}

/// Whether the stream is capturing, or else the error that the driver has for any work on it. If that is the legacy
/// stream and a capture forbids its use, this breaks the capture, as that work would.
///
/// # Safety
/// `stream` is live.
pub unsafe fn capture_state(stream: Stream) -> Result<bool, Status> {
    let mut state = cuda::CAPTURE_STATUS_NONE;
    // SAFETY: the caller vouches for the stream.
    unsafe {
        match cuStreamIsCapturing(stream, &mut state) {
            SUCCESS => Ok(state != cuda::CAPTURE_STATUS_NONE),
            cuda::CAPTURE_IMPLICIT => {
                cuStreamQuery(stream);
                Err(cuda::CAPTURE_IMPLICIT)
            }
            status => Err(status),
        }
    }
}

/// `None` if the stream is capturing, or if the driver refuses the question, as it would then an allocation.
///
/// # Safety
/// `stream` is live.
pub unsafe fn device_of_running(stream: Stream) -> Option<Device> {
    // SAFETY: the caller vouches for the stream, and so for its context.
    unsafe {
        answer(|state| cuStreamIsCapturing(stream, state)).filter(|&state| state == cuda::CAPTURE_STATUS_NONE)?;
        let context = context_of(stream)?;
        if current_context() == Some(context) {
            return current_device();
        }
        // A green context may be current to only one thread at a time, so it is not entered.
        device_of(regular_context_of(stream).unwrap_or(context))
    }
}

pub fn devices() -> std::ops::Range<Device> {
    // SAFETY: the output is a local.
    0..answer(|count| unsafe { cuDeviceGetCount(count) }).unwrap_or(0)
}

pub fn current_memory_pool(device: Device) -> Option<MemoryPool> {
    // SAFETY: the output is a local.
    answer(|pool| unsafe { cuDeviceGetMemPool(pool, device) })
}

pub fn default_memory_pool(device: Device) -> Option<MemoryPool> {
    // SAFETY: the output is a local.
    answer(|pool| unsafe { cuDeviceGetDefaultMemPool(pool, device) })
}

/// One of the attributes that count bytes.
///
/// # Safety
/// `pool` is live.
pub unsafe fn memory_pool_bytes(pool: MemoryPool, which: c_int) -> Option<usize> {
    // SAFETY: the caller vouches for the pool, and no attribute is wider than the output.
    let ask = |bytes: *mut usize| unsafe { cuMemPoolGetAttribute(pool, which, bytes.cast()) };
    relaxed(|| answer(|bytes| ask(bytes)))
}

/// The `CUmemAccess_flags` that `device` has.
///
/// # Safety
/// `pool` is live.
pub unsafe fn memory_pool_access(pool: MemoryPool, device: Device) -> Option<c_int> {
    let mut location = Location { kind: cuda::LOCATION_DEVICE, id: device };
    // SAFETY: the caller vouches for the pool.
    relaxed(|| answer(|flags| unsafe { cuMemPoolGetAccess(flags, pool, &mut location) }))
}

/// # Safety
/// `pool` is live.
pub unsafe fn trim_memory_pool(pool: MemoryPool) -> Status {
    // SAFETY: passed on from the caller.
    relaxed(|| unsafe { cuMemPoolTrimTo(pool, 0) })
}

/// # Safety
/// `stream` is live, and `ptr` is the driver's and has no other use.
pub unsafe fn free_async(ptr: Ptr, stream: Stream) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { cuMemFreeAsync(ptr, stream) }
}
