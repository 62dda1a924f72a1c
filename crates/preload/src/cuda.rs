//! The few types and numbers of `cuda.h` that the hooks need.

use std::ffi::{c_int, c_uint, c_void};

/// `CUresult`. The pool's statuses use the same numbers.
pub type Status = c_int;
pub type Device = c_int;
/// A `CUdeviceptr`, an opaque handle, or a pointer that is only passed on.
pub type Ptr = *mut c_void;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_FOUND: Status = 500;
pub const NOT_SUPPORTED: Status = 801;

pub const CAPTURE_MODE_GLOBAL: c_int = 0;
pub const CAPTURE_MODE_RELAXED: c_int = 2;
pub const CAPTURE_STATUS_NONE: c_int = 0;

pub const HOST_ALLOC_WRITE_COMBINED: c_uint = 0x4;
/// Portable, device-mapped and write-combined.
pub const HOST_ALLOC_FLAGS: c_uint = 0x7;
pub const ATTACH_GLOBAL: c_uint = 0x1;
pub const ATTACH_HOST: c_uint = 0x2;

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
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
pub struct ArrayDescriptor {
    pub width: usize,
    pub height: usize,
    pub format: c_uint,
    pub channels: c_uint,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
pub struct Array3dDescriptor {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub format: c_uint,
    pub channels: c_uint,
    pub flags: c_uint,
}
