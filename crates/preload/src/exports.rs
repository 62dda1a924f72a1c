//! Every driver function that the preload wraps, and what becomes of it.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::cuda::{
    AllocationProperties, Array3dDescriptor, ArrayDescriptor, Device, IpcHandle, Location, MemoryPool, PoolProperties,
    Ptr, Status, Stream,
};
use crate::driver::{Symbol, call};
use crate::linking::entry::patchable_jump;
use crate::linking::proc_address;
use crate::memory_pool::{allocate as ordered, calls as memory_pool};
use crate::unpooled::{arrays, graphs, mappings};
use crate::{allocate, capture, context, free, ipc, launch, managed, pointer, pressure, stream};

pub struct Hook {
    pub real: &'static Symbol,
    pub entry: Ptr,
}

// SAFETY: `entry` is the address of a function.
unsafe impl Sync for Hook {}

impl Hook {
    pub fn named(name: &CStr) -> Option<&'static Self> {
        name.to_bytes().starts_with(b"cu").then(|| HOOKS.iter().find(|hook| hook.real.name == name))?
    }
}

/// Each row is `[names](parameters) => handler(arguments)`. The handler's first argument, not shown, is a closure
/// that makes the same call to the real driver. After `handler[parameter]`, it takes another value for that parameter.
macro_rules! hooks {
    (@row [$($name:ident),+] $parameters:tt => $module:ident::$handler:ident $open:tt $arguments:tt) => {
        $(hook!($name $parameters => $module::$handler $open $arguments);)+
    };
    ($([$($name:ident),+] $parameters:tt => $module:ident::$handler:ident $([$open:ident])? ($($argument:expr),*);)*) => {
        $(hooks!(@row [$($name),+] $parameters => $module::$handler [$($open)?] ($($argument),*));)*
        pub static HOOKS: &[Hook] = &[$($(Hook { real: &$name::REAL, entry: $name as Ptr },)+)*];

        #[cfg(test)]
        pub fn declarations() -> Vec<crate::declarations::Declaration> {
            vec![$($(crate::declarations::declaration!($name $parameters),)+)*]
        }
    };
}

macro_rules! hook {
    ($name:ident($($parameter:ident: $type:ty),*) => $module:ident::$handler:ident [$($open:ident)?] ($($argument:expr),*)) => {
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            pub static REAL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));

            pub unsafe extern "C" fn run($($parameter: $type),*) -> Status {
                // SAFETY: the signature is cuda.h's, and the arguments are the program's own, which keeps the driver's
                // contract: each pointer is null or valid. A handler uses a reference or calls the driver, never both.
                unsafe { $module::$handler(|$($open)?| call!(REAL, $($parameter => $type),*), $($argument),*) }
            }
        }

        /// # Safety
        /// As for the driver's function of this name.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            patchable_jump!($name::run);
        }
    };
}

hooks! {
    [cuGetProcAddress](name: *const c_char, out: *mut Ptr, version: c_int, flags: u64)
        => proc_address::get(name, out, version, flags);
    [cuGetProcAddress_v2](name: *const c_char, out: *mut Ptr, version: c_int, flags: u64, found: Ptr)
        => proc_address::get(name, out, version, flags);

    // The first versions of these take 32-bit pointers, which no 64-bit program can use.
    [cuMemAlloc_v2](out: *mut Ptr, size: usize) => allocate::device(out.as_mut(), size);
    [cuMemAllocPitch_v2](out: *mut Ptr, pitch: *mut usize, width: usize, height: usize, element_size: c_uint)
        => allocate::pitched(out.as_mut(), pitch.as_mut(), [width, height], element_size);
    [cuMemAllocHost_v2](out: *mut Ptr, size: usize) => allocate::pinned(out.as_mut(), size, 0);
    [cuMemHostAlloc](out: *mut Ptr, size: usize, flags: c_uint) => allocate::pinned(out.as_mut(), size, flags);
    [cuMemAllocManaged](out: *mut Ptr, size: usize, flags: c_uint) => allocate::managed(out.as_mut(), size, flags);
    [cuArrayCreate_v2](out: *mut Ptr, descriptor: *const ArrayDescriptor)
        => allocate::array(out, descriptor.as_ref().map(Into::into));
    [cuArray3DCreate_v2](out: *mut Ptr, descriptor: *const Array3dDescriptor)
        => allocate::array(out, descriptor.as_ref().copied());

    [cuMemAdvise](ptr: Ptr, size: usize, advice: c_int, device: Device) => managed::advise();
    [cuMemAdvise_v2](ptr: Ptr, size: usize, advice: c_int, location: Location) => managed::advise();
    [cuStreamAttachMemAsync, cuStreamAttachMemAsync_ptsz](stream: Stream, ptr: Ptr, size: usize, flags: c_uint)
        => managed::advise();

    [cuMemFree_v2](ptr: Ptr) => free::device(ptr);
    [cuMemFreeAsync](ptr: Ptr, stream: Stream) => free::on_stream(ptr, stream);
    [cuMemFreeAsync_ptsz](ptr: Ptr, stream: Stream) => free::on_stream(ptr, stream.per_thread());
    [cuMemFreeHost](ptr: Ptr) => free::pinned(ptr);
    [cuArrayDestroy](array: Ptr) => free::array(array);

    [cuMemAllocAsync](out: *mut Ptr, size: usize, stream: Stream) => ordered::from_current(out, size, stream);
    [cuMemAllocAsync_ptsz](out: *mut Ptr, size: usize, stream: Stream)
        => ordered::from_current(out, size, stream.per_thread());
    [cuMemAllocFromPoolAsync](out: *mut Ptr, size: usize, from: MemoryPool, stream: Stream)
        => ordered::from(out, size, from, stream);
    [cuMemAllocFromPoolAsync_ptsz](out: *mut Ptr, size: usize, from: MemoryPool, stream: Stream)
        => ordered::from(out, size, from, stream.per_thread());
    [cuMemPoolCreate](out: *mut MemoryPool, properties: *const PoolProperties) => memory_pool::create(out, properties);
    [cuMemPoolDestroy](handle: MemoryPool) => memory_pool::destroy(handle);
    [cuDeviceSetMemPool](device: Device, handle: MemoryPool) => memory_pool::set_current();
    [cuMemSetMemPool](location: Ptr, allocation_type: c_int, handle: MemoryPool) => memory_pool::set_current();
    [cuMemPoolGetAttribute](handle: MemoryPool, which: c_int, out: Ptr) => memory_pool::attribute(handle, which, out);
    [cuMemPoolSetAttribute](handle: MemoryPool, which: c_int, value: Ptr)
        => memory_pool::set_attribute(handle, which, value);
    [cuMemPoolSetAccess](handle: MemoryPool, access: Ptr, count: usize) => memory_pool::set_access(handle);
    [cuMemPoolTrimTo](handle: MemoryPool, keep: usize) => memory_pool::trim(handle, keep);
    [cuStreamSynchronize, cuStreamSynchronize_ptsz](stream: Stream) => memory_pool::synchronize();
    [cuEventSynchronize, cuCtxSynchronize_v2](handle: Ptr) => memory_pool::synchronize();
    [cuCtxSynchronize]() => memory_pool::synchronize();

    [cuMemGetAddressRange_v2](base: *mut Ptr, size: *mut usize, ptr: Ptr) => pointer::range[ptr](base, size, ptr);
    [cuPointerGetAttribute](out: Ptr, which: c_int, ptr: Ptr) => pointer::attribute[ptr](out, which, ptr);
    [cuPointerGetAttributes](count: c_uint, which: *const c_int, outs: *const Ptr, ptr: Ptr)
        => pointer::attributes[ptr](count, which, outs, ptr);
    [cuPointerSetAttribute](value: Ptr, which: c_int, ptr: Ptr)
        => pointer::set_attribute[ptr](value.cast(), which, ptr);
    [cuMemHostGetFlags](out: Ptr, ptr: Ptr) => pointer::about_kind[ptr](ptr);
    [cuMemHostGetDevicePointer_v2](out: Ptr, ptr: Ptr, flags: c_uint) => pointer::about_kind[ptr](ptr);

    [cuMemGetInfo_v2](free_bytes: *mut usize, total: *mut usize) => pressure::memory_info(free_bytes, total);
    [cuDeviceTotalMem_v2](total: *mut usize, device: Device) => pressure::total_memory(total, device);
    [cuIpcGetMemHandle](handle: Ptr, ptr: Ptr) => ipc::export(handle, ptr);
    [cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2](out: *mut Ptr, handle: IpcHandle, flags: c_uint)
        => ipc::open(out.as_mut(), handle, flags);
    [cuIpcCloseMemHandle](ptr: Ptr) => ipc::close(ptr);

    [cuDevicePrimaryCtxRetain](out: *mut Ptr, device: Device) => context::retain(out, device);
    [cuCtxCreate, cuCtxCreate_v2](out: *mut Ptr, flags: c_uint, device: Device) => context::create(out, device);
    [cuCtxCreate_v3](out: *mut Ptr, affinities: Ptr, count: c_int, flags: c_uint, device: Device)
        => context::create(out, device);
    [cuCtxCreate_v4](out: *mut Ptr, parameters: Ptr, flags: c_uint, device: Device) => context::create(out, device);
    [cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach](handle: Ptr) => context::destroy(handle);
    [cuGreenCtxCreate](out: *mut Ptr, resources: Ptr, device: Device, flags: c_uint) => context::create_green(out, device);
    [cuGreenCtxDestroy](handle: Ptr) => context::destroy_green(handle);
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2](device: Device) => context::reset(device);
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2](device: Device) => context::release(device);
    [cuCtxEnablePeerAccess](owner: Ptr, flags: c_uint) => context::enable_peer_access(owner);

    [cuStreamBeginCapture](stream: Stream) => capture::begin(stream);
    [cuStreamBeginCapture_ptsz](stream: Stream) => capture::begin(stream.per_thread());
    [cuStreamBeginCapture_v2](stream: Stream, mode: c_int) => capture::begin(stream);
    [cuStreamBeginCapture_v2_ptsz](stream: Stream, mode: c_int) => capture::begin(stream.per_thread());
    [cuStreamBeginCaptureToGraph](stream: Stream, graph: Ptr, nodes: Ptr, edges: Ptr, count: usize, mode: c_int)
        => capture::begin(stream);
    [cuStreamBeginCaptureToGraph_ptsz](stream: Stream, graph: Ptr, nodes: Ptr, edges: Ptr, count: usize, mode: c_int)
        => capture::begin(stream.per_thread());
    [cuStreamBeginRecaptureToGraph](stream: Stream, mode: c_int, graph: Ptr, callback: Ptr, user: Ptr)
        => capture::begin(stream);
    [cuStreamBeginRecaptureToGraph_ptsz](stream: Stream, mode: c_int, graph: Ptr, callback: Ptr, user: Ptr)
        => capture::begin(stream.per_thread());
    [cuStreamBeginCaptureToCig](stream: Stream, parameters: Ptr) => capture::begin(stream);
    [cuStreamBeginCaptureToCig_ptsz](stream: Stream, parameters: Ptr)
        => capture::begin(stream.per_thread());
    [cuStreamEndCaptureToCig](stream: Stream) => capture::end_on_success(stream);
    [cuStreamEndCaptureToCig_ptsz](stream: Stream) => capture::end_on_success(stream.per_thread());
    [cuStreamEndCapture](stream: Stream, graph: Ptr) => capture::end(stream);
    [cuStreamEndCapture_ptsz](stream: Stream, graph: Ptr) => capture::end(stream.per_thread());
    [cuStreamDestroy, cuStreamDestroy_v2](stream: Stream) => stream::destroy(stream);
    [cuStreamCreate](out: Ptr, flags: c_uint) => stream::create();
    [cuStreamCreateWithPriority](out: Ptr, flags: c_uint, priority: c_int) => stream::create();
    [cuGreenCtxStreamCreate](out: Ptr, green: Ptr, flags: c_uint, priority: c_int) => stream::create();

    // Memory that stays the driver's.
    [cuMemCreate](out: *mut u64, size: usize, properties: *const AllocationProperties, flags: u64)
        => mappings::create(out, size, properties.as_ref().copied());
    [cuMemRetainAllocationHandle](out: *mut u64, ptr: Ptr) => mappings::retain[ptr](out, ptr);
    [cuMemRelease](handle: u64) => mappings::release(handle);
    [cuMemMap](ptr: Ptr, size: usize, offset: usize, handle: u64, flags: u64) => mappings::map(ptr, size, handle);
    [cuMemUnmap](ptr: Ptr, size: usize) => mappings::unmap(ptr, size);
    [cuMemSetAccess](ptr: Ptr, size: usize, access: Ptr, count: usize) => pressure::retry();
    [cuMemHostRegister, cuMemHostRegister_v2](ptr: Ptr, size: usize, flags: c_uint) => pressure::retry();
    [cuMipmappedArrayCreate](out: *mut Ptr, descriptor: *const Array3dDescriptor, levels: c_uint)
        => arrays::create(out, descriptor.as_ref().copied(), levels);
    [cuMipmappedArrayDestroy](array: Ptr) => arrays::destroy(array);
    [cuGraphInstantiate, cuGraphInstantiate_v2](out: Ptr, graph: Ptr, node: Ptr, log: Ptr, log_size: usize)
        => graphs::instantiate();
    [cuGraphInstantiateWithFlags](out: Ptr, graph: Ptr, flags: u64) => graphs::instantiate();
    [cuGraphInstantiateWithParams, cuGraphInstantiateWithParams_ptsz](out: Ptr, graph: Ptr, parameters: Ptr)
        => graphs::instantiate();
    [cuGraphUpload, cuGraphLaunch](graph: Ptr, stream: Stream) => graphs::launch(graph, stream);
    [cuGraphUpload_ptsz, cuGraphLaunch_ptsz](graph: Ptr, stream: Stream) => graphs::launch(graph, stream.per_thread());
    [cuDeviceGraphMemTrim](device: Device) => graphs::trim(device);

    // Objects that take device memory on the side.
    [cuCtxSetLimit](limit: c_int, value: usize) => pressure::retry();
    [cuEventCreate](out: Ptr, flags: c_uint) => pressure::retry();

    // Code is loaded lazily, by whichever of these first needs it. A launch may also grow local memory.
    [cuModuleLoad, cuModuleLoadData, cuModuleLoadFatBinary](out: Ptr, source: Ptr) => pressure::retry();
    [cuModuleLoadDataEx](out: Ptr, image: Ptr, count: c_uint, options: Ptr, values: Ptr) => pressure::retry();
    [cuLibraryLoadData, cuLibraryLoadFromFile](
        out: Ptr, source: Ptr, jit_options: Ptr, jit_values: Ptr, jit_count: c_uint,
        options: Ptr, values: Ptr, count: c_uint
    ) => pressure::retry();
    [cuLibraryGetModule, cuKernelGetFunction](out: Ptr, from: Ptr) => pressure::retry();
    [cuModuleGetFunction, cuLibraryGetKernel](out: Ptr, from: Ptr, name: Ptr) => pressure::retry();
    [cuModuleGetGlobal_v2, cuLibraryGetGlobal, cuLibraryGetManaged](out: Ptr, size: Ptr, from: Ptr, name: Ptr)
        => pressure::retry();
    [cuFuncLoad](function: Ptr) => pressure::retry();

    [cuLaunchKernel, cuLaunchKernel_ptsz](
        function: Ptr, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Stream, parameters: Ptr, extra: Ptr
    ) => launch::announce_and_retry();
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz](
        function: Ptr, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Stream, parameters: Ptr
    ) => launch::announce_and_retry();
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz](config: Ptr, function: Ptr, parameters: Ptr, extra: Ptr)
        => launch::announce_and_retry();
    [cuLaunchCooperativeKernelMultiDevice](launches: Ptr, count: c_uint, flags: c_uint) => launch::announce();
    [cuLaunch](function: Ptr) => launch::announce_and_retry();
    [cuLaunchGrid](function: Ptr, width: c_int, height: c_int) => launch::announce_and_retry();
    [cuLaunchGridAsync](function: Ptr, width: c_int, height: c_int, stream: Stream) => launch::announce_and_retry();
    [cuLaunchHostFunc, cuLaunchHostFunc_ptsz](stream: Stream, function: Ptr, data: Ptr) => launch::announce();
    [cuLaunchHostFunc_v2, cuLaunchHostFunc_v2_ptsz](stream: Stream, function: Ptr, data: Ptr, sync_mode: c_uint)
        => launch::announce();
    [cuStreamWaitEvent, cuStreamWaitEvent_ptsz](stream: Stream, event: Ptr, flags: c_uint) => launch::announce();
    [cuStreamAddCallback, cuStreamAddCallback_ptsz](stream: Stream, function: Ptr, data: Ptr, flags: c_uint)
        => launch::announce();
    [cuStreamWaitValue32, cuStreamWaitValue32_ptsz, cuStreamWaitValue32_v2, cuStreamWaitValue32_v2_ptsz](
        stream: Stream, ptr: Ptr, value: u32, flags: c_uint
    ) => launch::announce();
    [cuStreamWaitValue64, cuStreamWaitValue64_ptsz, cuStreamWaitValue64_v2, cuStreamWaitValue64_v2_ptsz](
        stream: Stream, ptr: Ptr, value: u64, flags: c_uint
    ) => launch::announce();
    [cuStreamBatchMemOp, cuStreamBatchMemOp_ptsz, cuStreamBatchMemOp_v2, cuStreamBatchMemOp_v2_ptsz](
        stream: Stream, count: c_uint, operations: Ptr, flags: c_uint
    ) => launch::announce();
    [cuWaitExternalSemaphoresAsync, cuWaitExternalSemaphoresAsync_ptsz](
        semaphores: Ptr, parameters: Ptr, count: c_uint, stream: Stream
    ) => launch::announce();
}
