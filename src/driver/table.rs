//! The driver's functions, by their exported names.
//!
//! Handle types are cudarc's. Its loader is not used: that one panics on a missing symbol, prefers a toolkit's stub,
//! passes through the preload's `dlsym`, and types results as an enum that a newer driver's codes may not fit.

#[cfg(test)]
pub(super) mod abi;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUarray, CUcontext, CUevent, CUgraph, CUgreenCtx, CUipcMemHandle, CUstream, CUuserObject, CUuuid,
};

use super::array::RawArrayShape;
use super::mapping::{Access, PageProperties};

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)* ; $($later:ident($($later_argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            $(pub $later: Option<unsafe extern "C" fn($($later_argument),*) -> c_int>,)*
        }

        impl Table {
            /// Fails with the name of the first function that is missing.
            ///
            /// # Safety
            /// `find` must return null or the driver's function of that name.
            pub unsafe fn resolve(find: impl Fn(&CStr) -> *mut c_void) -> Result<Self, &'static str> {
                let find = |name: &str| find(CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default());
                // SAFETY: the signatures are those of cuda.h, and a null address becomes `None`.
                unsafe {
                    Ok(Self {
                        $($name: cast(find(concat!(stringify!($name), "\0"))).ok_or(stringify!($name))?,)*
                        $($later: cast(find(concat!(stringify!($later), "\0"))),)*
                    })
                }
            }
        }

        #[test]
        fn the_signatures_are_cudarcs() {
            use cudarc::driver::sys;
            $(abi::assert_declared!(sys::$name, ($($argument),*) -> c_int);)*
            $(abi::assert_declared!(sys::$later, ($($later_argument),*) -> c_int);)*
        }
    };
}

/// # Safety
/// `F` must be a pointer to a function of the type that lives at `address`.
pub unsafe fn cast<F>(address: *mut c_void) -> Option<F> {
    // SAFETY: the caller vouches for the type, which is as wide as the address.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

functions! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorString(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetUuid_v2(*mut CUuuid, c_int);
    cuDeviceTotalMem_v2(*mut u64, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut CUcontext, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxGetDevice(*mut c_int);
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxSynchronize();
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamGetId(CUstream, *mut u64);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamIsCapturing(CUstream, *mut c_uint);
    cuStreamGetCaptureInfo_v2(CUstream, *mut c_uint, *mut u64, *mut CUgraph, *mut c_void, *mut usize);
    cuStreamQuery(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamAttachMemAsync(CUstream, u64, u64, c_uint);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventDestroy_v2(CUevent);
    cuUserObjectCreate(*mut CUuserObject, *mut c_void, extern "C" fn(*mut c_void), c_uint, c_uint);
    cuUserObjectRelease(CUuserObject, c_uint);
    cuGraphRetainUserObject(CUgraph, CUuserObject, c_uint, c_uint);
    cuMemGetInfo_v2(*mut u64, *mut u64);
    cuMemAlloc_v2(*mut u64, u64);
    cuMemFree_v2(u64);
    cuMemAllocAsync(*mut u64, u64, CUstream);
    cuMemFreeAsync(u64, CUstream);
    cuMemHostAlloc(*mut u64, u64, c_uint);
    cuMemFreeHost(u64);
    cuMemAllocManaged(*mut u64, u64, c_uint);
    cuMemAdvise(u64, u64, c_uint, c_int);
    cuMemPrefetchAsync(u64, u64, c_int, CUstream);
    cuMemsetD8Async(u64, u8, u64, CUstream);
    cuMemcpyAsync(u64, u64, u64, CUstream);
    cuPointerGetAttribute(*mut u64, c_uint, u64);
    cuMemGetAddressRange_v2(*mut u64, *mut u64, u64);
    cuIpcGetMemHandle(*mut CUipcMemHandle, u64);
    cuIpcOpenMemHandle_v2(*mut u64, CUipcMemHandle, c_uint);
    cuIpcCloseMemHandle(u64);
    cuArray3DCreate_v2(*mut CUarray, *const RawArrayShape);
    cuArrayDestroy(CUarray);
    cuMemGetAllocationGranularity(*mut u64, *const PageProperties, c_uint);
    cuMemAddressReserve(*mut u64, u64, u64, u64, u64);
    cuMemAddressFree(u64, u64);
    cuMemCreate(*mut u64, u64, *const PageProperties, u64);
    cuMemRelease(u64);
    cuMemGetAllocationPropertiesFromHandle(*mut PageProperties, u64);
    cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
    cuMemImportFromShareableHandle(*mut u64, usize, c_uint);
    cuMemMap(u64, u64, u64, u64, u64);
    cuMemUnmap(u64, u64);
    cuMemSetAccess(u64, u64, *const Access, usize);
    ;
    cuCtxRecordEvent(CUcontext, CUevent);
    cuCtxWaitEvent(CUcontext, CUevent);
    cuStreamGetGreenCtx(CUstream, *mut CUgreenCtx);
}
