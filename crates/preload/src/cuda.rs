//! The few types and numbers of `cuda.h` that the hooks need.

use std::ffi::{c_int, c_uint, c_void};

#[cfg(test)]
use cudapool::cudarc::driver::sys;

/// Each row is `NAME: type = value, cudarc's name for it`. The tests compile only if the two agree.
macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:literal, $($theirs:path)|+;)*) => {$(
        $(#[$doc])*
        pub const $name: $type = $value;
        #[cfg(test)]
        const _: () = {
            use sys::*;
            assert!($name == $($theirs as $type)|+);
        };
    )*};
}

/// `CUresult`. The pool's statuses use the same numbers.
pub type Status = c_int;
pub type Device = c_int;
/// A `CUdeviceptr`, an opaque handle, or a pointer that is only passed on.
pub type Ptr = *mut c_void;

/// `CUipcMemHandle`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle([u8; 64]);

numbers! {
    SUCCESS: Status = 0, CUresult::CUDA_SUCCESS;
    INVALID_VALUE: Status = 1, CUresult::CUDA_ERROR_INVALID_VALUE;
    OUT_OF_MEMORY: Status = 2, CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    INVALID_CONTEXT: Status = 201, CUresult::CUDA_ERROR_INVALID_CONTEXT;
    NOT_PERMITTED: Status = 800, CUresult::CUDA_ERROR_NOT_PERMITTED;
    NOT_FOUND: Status = 500, CUresult::CUDA_ERROR_NOT_FOUND;
    NOT_SUPPORTED: Status = 801, CUresult::CUDA_ERROR_NOT_SUPPORTED;
    CAPTURE_UNSUPPORTED: Status = 900, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CAPTURE_IMPLICIT: Status = 906, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

    CAPTURE_MODE_RELAXED: c_int = 2, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    CAPTURE_STATUS_NONE: c_int = 0, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;

    HOST_ALLOC_WRITE_COMBINED: c_uint = 0x4, CU_MEMHOSTALLOC_WRITECOMBINED;
    HOST_ALLOC_FLAGS: c_uint = 0x7, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    ATTACH_GLOBAL: c_uint = 0x1, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL;
    ATTACH_HOST: c_uint = 0x2, CUmemAttach_flags::CU_MEM_ATTACH_HOST;

    IPC_LAZY_PEER_ACCESS: c_uint = 0x1, CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
    POINTER_CONTEXT: c_int = 1, CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT;
    DEVICE_POINTER: c_int = 3, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    HOST_POINTER: c_int = 4, CUpointer_attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER;
    P2P_TOKENS: c_int = 5, CUpointer_attribute::CU_POINTER_ATTRIBUTE_P2P_TOKENS;
    SYNC_MEMOPS: c_int = 6, CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
    BUFFER_ID: c_int = 7, CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID;
    IS_LEGACY_IPC_CAPABLE: c_int = 10, CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
    RANGE_START: c_int = 11, CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
    RANGE_SIZE: c_int = 12, CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE;
    ALLOWED_HANDLE_TYPES: c_int = 14, CUpointer_attribute::CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES;
    IS_RDMA_CAPABLE: c_int = 15, CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE;
    ACCESS_FLAGS: c_int = 16, CUpointer_attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS;
    MEMORY_POOL: c_int = 17, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    MAPPING_SIZE: c_int = 18, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MAPPING_SIZE;
    MAPPING_START: c_int = 19, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR;
    READ_WRITE: c_int = 3, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CONTEXT_SYNC_MEMOPS: c_uint = 0x80, CUctx_flags::CU_CTX_SYNC_MEMOPS;

    PINNED_ALLOCATION: c_int = 1, CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    RELEASE_THRESHOLD: c_int = 4, CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    RESERVED: c_int = 5, CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    RESERVED_HIGH: c_int = 6, CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    USED: c_int = 7, CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    USED_HIGH: c_int = 8, CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;

    PER_THREAD_DEFAULT_STREAM: u64 = 2, CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

    PLAIN_ARRAY_FLAGS: c_uint = 0xa, CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_TEXTURE_GATHER;
    /// With either, an array's depth is a number of layers or faces.
    ARRAY_LAYERS: c_uint = 0x5, CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP;
    /// With either, the program maps memory of its own into the array.
    ARRAY_WITHOUT_MEMORY: c_uint = 0xc0, CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING;
    GRAPH_MEMORY_RESERVED: c_int = 2, CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
    LOCATION_DEVICE: c_uint = 1, CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
}

/// No device has larger arrays, so the driver is left to refuse them.
pub const MAX_ARRAY_EXTENT: usize = 1 << 17;

/// Unsigned and signed integers of 8, 16 and 32 bits, half and float.
pub const PLAIN_FORMATS: [c_uint; 8] = [0x01, 0x02, 0x03, 0x08, 0x09, 0x0a, 0x10, 0x20];

#[test]
fn the_plain_formats_are_cudarcs() {
    use sys::CUarray_format::*;
    let unsigned = [CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_UNSIGNED_INT32];
    let signed = [CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_SIGNED_INT32];
    let formats = [&unsigned[..], &signed, &[CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT]].concat();
    assert!(formats.into_iter().map(|format| format as c_uint).eq(PLAIN_FORMATS));
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream(usize);

impl Stream {
    pub const DEFAULT: Self = Self(0);
    pub const PER_THREAD: Self = Self(2);

    /// What this handle means to a `_ptsz` function, for which 0 is the calling thread's own stream.
    pub fn per_thread(self) -> Self {
        if self == Self::DEFAULT { Self::PER_THREAD } else { self }
    }
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArrayDescriptor {
    pub width: usize,
    pub height: usize,
    pub format: c_uint,
    pub channels: c_uint,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array3dDescriptor {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub format: c_uint,
    pub channels: c_uint,
    pub flags: c_uint,
}

impl From<&ArrayDescriptor> for Array3dDescriptor {
    fn from(&ArrayDescriptor { width, height, format, channels }: &ArrayDescriptor) -> Self {
        Self { width, height, depth: 0, format, channels, flags: 0 }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationProperties {
    kind_and_handle_types: [c_uint; 2],
    pub location_type: c_uint,
    pub device: Device,
    rest: [u64; 2],
}

#[cfg(test)]
const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<AllocationProperties>() == size_of::<sys::CUmemAllocationProp>());
    assert!(offset_of!(AllocationProperties, location_type) == offset_of!(sys::CUmemAllocationProp, location.type_));
    assert!(offset_of!(AllocationProperties, device) == offset_of!(sys::CUmemAllocationProp, location.id));
};

/// `CUmemoryPool`.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct MemoryPool(pub usize);

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

/// `CUmemPoolProps`.
#[repr(C)]
pub struct PoolProperties {
    pub allocation_type: c_int,
    pub handle_types: c_int,
    pub location: Location,
    security: Ptr,
    pub max_size: usize,
    pub usage: u16,
    pub reserved: [u8; 54],
}

#[cfg(test)]
crate::abi::same_layout! {
    Location = sys::CUmemLocation { kind = type_, id = id }
    PoolProperties = sys::CUmemPoolProps {
        allocation_type = allocType, handle_types = handleTypes, location = location, security = win32SecurityAttributes,
        max_size = maxSize, usage = usage, reserved = reserved
    }
    ArrayDescriptor = sys::CUDA_ARRAY_DESCRIPTOR { width = Width, height = Height, format = Format, channels = NumChannels }
    Array3dDescriptor = sys::CUDA_ARRAY3D_DESCRIPTOR {
        width = Width, height = Height, depth = Depth, format = Format, channels = NumChannels, flags = Flags
    }
}
