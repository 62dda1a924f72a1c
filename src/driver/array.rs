//! CUDA arrays.

use std::ffi::c_uint;

use cudarc::driver::sys::{self, CUarray_format};

use super::{Driver, call, fetch};
use crate::base::{Addr, Bytes, Result, Size, invalid};

/// The formats that the pool serves.
const CHANNEL_SIZES: [(CUarray_format, Bytes); 8] = [
    (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8, 1),
    (CUarray_format::CU_AD_FORMAT_SIGNED_INT8, 1),
    (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16, 2),
    (CUarray_format::CU_AD_FORMAT_SIGNED_INT16, 2),
    (CUarray_format::CU_AD_FORMAT_HALF, 2),
    (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32, 4),
    (CUarray_format::CU_AD_FORMAT_SIGNED_INT32, 4),
    (CUarray_format::CU_AD_FORMAT_FLOAT, 4),
];

/// The extent, format and flags of a 2D CUDA array. Only an equal shape reuses a cached array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayShape {
    /// In elements.
    pub width: usize,
    /// In elements; 0 makes a 1D array.
    pub height: usize,
    /// A `CUarray_format` of plain integers or floats.
    pub format: u32,
    /// 1, 2 or 4.
    pub channels: u32,
    /// `CUDA_ARRAY3D_SURFACE_LDST`, `CUDA_ARRAY3D_TEXTURE_GATHER`, both or neither.
    pub flags: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`, with the format as a number, since callers may pass any.
#[repr(C)]
pub struct RawArrayShape {
    width: usize,
    height: usize,
    depth: usize,
    format: c_uint,
    channels: c_uint,
    flags: c_uint,
}

#[cfg(test)]
super::table::abi::same_layout! {
    RawArrayShape = sys::CUDA_ARRAY3D_DESCRIPTOR {
        width = Width, height = Height, depth = Depth, format = Format, channels = NumChannels, flags = Flags
    }
}

impl ArrayShape {
    /// The size of the elements, without the driver's padding. It fails for a shape that the pool does not serve.
    pub fn size(&self) -> Result<Bytes> {
        const SURFACE_OR_GATHER: u32 = sys::CUDA_ARRAY3D_SURFACE_LDST | sys::CUDA_ARRAY3D_TEXTURE_GATHER;
        let Some(&(_, channel_size)) = CHANNEL_SIZES.iter().find(|(format, _)| *format as u32 == self.format) else {
            return Err(invalid(format!("array format {:#x} is not an integer, half or float format", self.format)));
        };
        if ![1, 2, 4].contains(&self.channels) {
            return Err(invalid(format!("an array has 1, 2 or 4 channels, not {}", self.channels)));
        }
        if self.flags & !SURFACE_OR_GATHER != 0 {
            return Err(invalid(format!("array flags {:#x}: only surface and gather flags are pooled", self.flags)));
        }
        let factors = [self.width as Bytes, self.height.max(1) as Bytes, self.channels.into()];
        let size = factors.into_iter().try_fold(channel_size, Bytes::checked_mul);
        size.filter(|&size| Size(size).is_possible())
            .ok_or_else(|| invalid(format!("no array can be {} x {} elements", self.width, self.height)))
    }
}

impl Driver {
    pub fn create_array(&self, shape: ArrayShape) -> Result<Addr> {
        let ArrayShape { width, height, format, channels, flags } = shape;
        let raw = RawArrayShape { width, height, depth: 0, format, channels, flags };
        // SAFETY: the descriptor outlives the call.
        unsafe { fetch!(self, cuArray3DCreate_v2(&raw)).map(|array| Addr(array as _)) }
    }

    /// Waits for the device.
    pub fn destroy_array(&self, array: Addr) -> Result<()> {
        // SAFETY: callers pass a live array, and do not use it again.
        unsafe { call!(self, cuArrayDestroy(array.0 as _)) }
    }
}
