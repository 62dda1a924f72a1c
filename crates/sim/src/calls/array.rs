//! CUDA arrays: plain rows of elements, with no address.

use std::sync::Arc;

use crate::driver::{Handle, lock, lock_for_free, lock_outside_capture, new_handle};
use crate::export::exports;
use crate::memory::{Array, ArrayShape, Charge, round_up};
use crate::status::{Error, Out, Status, need, put, put_with, valid};
use crate::violation;

const MAX_WIDTH: u64 = 131_072;
const MAX_HEIGHT: u64 = 65_536;
const MAX_DEPTH: u64 = 16_384;
const CAPACITY_UNIT: u64 = 64 << 10;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
struct FlatShape {
    width: u64,
    height: u64,
    format: u32,
    channels: u32,
}

/// By `CUarray_format`.
fn channel_bytes(format: u32) -> Status<u64> {
    match format {
        0x01 | 0x08 => Ok(1),
        0x02 | 0x09 | 0x10 => Ok(2),
        0x03 | 0x0a | 0x20 => Ok(4),
        _ => Err(Error::INVALID_VALUE),
    }
}

fn create(shape: ArrayShape) -> Status<Handle> {
    let (mut driver, context) = lock_outside_capture()?;
    let owner = context.owner();
    valid((1..=MAX_WIDTH).contains(&shape.width) && shape.height <= MAX_HEIGHT && shape.depth <= MAX_DEPTH)?;
    valid(matches!(shape.channels, 1 | 2 | 4) && shape.flags < 0x200)?;
    let row_bytes = shape.width * u64::from(shape.channels) * channel_bytes(shape.format)?;
    let bytes = round_up(row_bytes * shape.height.max(1) * shape.depth.max(1), CAPACITY_UNIT)?;
    let (handle, _charge) = (new_handle(), Charge::on_device(owner.device, bytes)?);
    driver.memory.arrays.insert(handle, Array { shape, row_bytes, owner, physical: Arc::default(), _charge });
    Ok(handle)
}

fn destroy(handle: Handle) -> Status {
    let mut driver = lock_for_free()?;
    let array = driver.memory.arrays.remove(&handle).ok_or_else(|| unknown_array(handle))?;
    driver.wait_for_context(array.owner);
    Ok(())
}

pub fn unknown_array(handle: Handle) -> Error {
    if handle != 0 {
        violation::report(format!("array handle {handle:#x} is destroyed or was never made"));
    }
    Error::INVALID_HANDLE
}

fn shape_of(handle: Handle) -> Status<ArrayShape> {
    Ok(lock().memory.arrays.get(&handle).ok_or_else(|| unknown_array(handle))?.shape)
}

exports!(
    #[export(3020)]
    fn cuArrayCreate_v2(out: Out<Handle>, shape: Option<&FlatShape>) -> Status {
        let FlatShape { width, height, format, channels } = *need(shape)?;
        put_with(out, || create(ArrayShape { width, height, depth: 0, format, channels, flags: 0 }))
    }

    #[export(3020)]
    fn cuArray3DCreate_v2(out: Out<Handle>, shape: Option<&ArrayShape>) -> Status {
        put_with(out, || create(*need(shape)?))
    }

    // Only its first level exists, and that cannot be had.
    #[export(5000)]
    fn cuMipmappedArrayCreate(out: Out<Handle>, shape: Option<&ArrayShape>, _levels: u32) -> Status {
        put_with(out, || create(*need(shape)?))
    }

    #[export(5000)]
    fn cuMipmappedArrayDestroy(handle: Handle) -> Status {
        destroy(handle)
    }

    #[export(3020)]
    fn cuArrayGetDescriptor_v2(out: Out<FlatShape>, array: Handle) -> Status {
        let ArrayShape { width, height, format, channels, .. } = shape_of(array)?;
        put(out, FlatShape { width, height, format, channels })
    }

    #[export(3020)]
    fn cuArray3DGetDescriptor_v2(out: Out<ArrayShape>, array: Handle) -> Status {
        put(out, shape_of(array)?)
    }

    #[export(2000)]
    fn cuArrayDestroy(handle: Handle) -> Status {
        destroy(handle)
    }
);
