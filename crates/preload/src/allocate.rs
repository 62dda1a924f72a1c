//! Allocations. Each function picks out the requests that the pool serves, and leaves the rest to the driver.

use std::ffi::c_uint;

use crate::cuda::{self, Array3dDescriptor, MAX_ARRAY_EXTENT, Ptr, SUCCESS, Status, Stream};
use crate::pool::{ArrayShape, Kind, Pool, Request};
use crate::unpooled::arrays;
use crate::{capture, driver, pressure, witness};

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, the same on every device.
const MAX_PITCH: usize = i32::MAX as usize;

/// The pool, if the driver would let this thread allocate now. The runtime depends on the driver's error for a
/// missing context, whereas the pool would make one current.
#[inline]
fn pool() -> Option<&'static Pool> {
    driver::current_context_id().ok()?;
    if capture::is_any_open() && driver::permission() != SUCCESS {
        return None;
    }
    let pool = Pool::get()?;
    witness::saw_allocation();
    Some(pool)
}

#[inline]
pub fn device(driver: impl Fn() -> Status, out: Option<&mut Ptr>, size: usize) -> Status {
    if let Some(out) = out
        && size != 0
        && let Some(pool) = pool()
    {
        return (pool.malloc)(out, size);
    }
    pressure::retry(driver)
}

pub fn pitched(
    driver: impl Fn() -> Status,
    out: Option<&mut Ptr>,
    pitch: Option<&mut usize>,
    [width, height]: [usize; 2],
    element_size: c_uint,
) -> Status {
    if let (Some(out), Some(pitch)) = (out, pitch)
        && matches!(element_size, 4 | 8 | 16)
        && [width, height].iter().all(|extent| (1..=MAX_PITCH).contains(extent))
        && let Some(pool) = pool()
    {
        return (pool.malloc_pitch)(out, pitch, width, height);
    }
    pressure::retry(driver)
}

pub fn pinned(driver: impl Fn() -> Status, out: Option<&mut Ptr>, size: usize, flags: c_uint) -> Status {
    let kind = if flags & cuda::HOST_ALLOC_WRITE_COMBINED == 0 { Kind::PINNED } else { Kind::WRITE_COMBINED };
    let valid = size != 0 && flags & !cuda::HOST_ALLOC_FLAGS == 0;
    general(driver, out, valid.then(|| Request::new(kind, size, flags)))
}

pub fn managed(driver: impl Fn() -> Status, out: Option<&mut Ptr>, size: usize, flags: c_uint) -> Status {
    let valid = size != 0 && matches!(flags, cuda::ATTACH_GLOBAL | cuda::ATTACH_HOST);
    general(driver, out, valid.then(|| Request::new(Kind::MANAGED, size, flags)))
}

fn general(driver: impl Fn() -> Status, out: Option<&mut Ptr>, request: Option<Request>) -> Status {
    if let (Some(out), Some(request)) = (out, request)
        && let Some(pool) = pool()
    {
        return (pool.allocate)(out, &request, Stream::DEFAULT);
    }
    pressure::retry(driver)
}

/// The runtime creates its 2D arrays through the 3D call, with no depth.
///
/// # Safety
/// `out` is where `driver` puts the handle.
pub unsafe fn array(driver: impl Fn() -> Status, out: *mut Ptr, descriptor: Option<Array3dDescriptor>) -> Status {
    if let Some(Array3dDescriptor { width, height, depth: 0, format, channels, flags }) = descriptor
        && let shape = (ArrayShape { width, height, format, channels, flags })
        && is_plain_2d(&shape)
        // SAFETY: passed on from the caller.
        && let Some(out) = unsafe { out.as_mut() }
        && let Some(pool) = pool()
    {
        return (pool.array_malloc)(out, &shape);
    }
    // SAFETY: as above.
    unsafe { arrays::create(driver, out, descriptor, 1) }
}

fn is_plain_2d(shape: &ArrayShape) -> bool {
    [shape.width, shape.height].iter().all(|extent| (1..=MAX_ARRAY_EXTENT).contains(extent))
        && cuda::PLAIN_FORMATS.contains(&shape.format)
        && matches!(shape.channels, 1 | 2 | 4)
        && shape.flags & !cuda::PLAIN_ARRAY_FLAGS == 0
}
