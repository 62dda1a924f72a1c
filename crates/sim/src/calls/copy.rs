//! Copies. Addresses are unified, so the direction in a call's name is not checked.

use super::array::unknown_array;
use crate::command::{Area, Command};
use crate::driver::{Driver, Handle, lock};
use crate::export::exports;
use crate::memory::Region;
use crate::status::{Error, Status, need, valid};
use crate::stream::{Stream, StreamHandle};

/// One side of `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side {
    x_bytes: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: Handle,
    pitch: u64,
}

#[repr(C)]
struct Copy2d {
    from: Side,
    to: Side,
    width: u64,
    rows: u64,
}

impl Side {
    fn area(&self, driver: &Driver, width: u64, rows: u64) -> Status<Area> {
        let (array, origin, pitch) = match self.memory_type {
            1 => (None, self.host, self.pitch),
            2 | 4 => (None, self.device, self.pitch),
            3 => {
                let array = driver.memory.arrays.get(&self.array).ok_or_else(|| unknown_array(self.array))?;
                valid(self.x_bytes.saturating_add(width) <= array.row_bytes)?;
                valid(self.y.saturating_add(rows) <= array.shape.height.max(1))?;
                (Some(self.array), 0, array.row_bytes)
            }
            _ => return Err(Error::INVALID_VALUE),
        };
        let start = self.y.checked_mul(pitch).and_then(|offset| offset.checked_add(self.x_bytes)?.checked_add(origin));
        Ok(Area { array, start: need(start)?, width, rows, pitch })
    }
}

/// Without a stream, it waits unless both sides are on a device and lack SYNC_MEMOPS. With one, it waits only to
/// write pageable memory.
fn copy_area(to: Area, from: Area, handle: Option<StreamHandle>) -> Status {
    let (stream, mut driver) = (Stream::from_handle(handle.unwrap_or(0))?, lock());
    if to.is_empty() {
        return Ok(());
    }
    let is_synchronous = |region: &Region| region.is_on_host() || region.sync_memops;
    let blocks = |area: Area| driver.is_pageable(area) || driver.memory.find(area.start).is_some_and(is_synchronous);
    let waits = if handle.is_some() { driver.is_pageable(to) } else { blocks(to) || blocks(from) };
    if handle.is_none() {
        driver.captures.check_stream_call(stream)?;
    }
    let captured = driver.captures.joined_by(stream)?.is_some();
    driver.submit(stream, Command::Copy { to, from })?;
    if waits && !captured {
        driver.wait_for_stream(stream);
    }
    Ok(())
}

fn copy(to: u64, from: u64, size: u64, stream: Option<StreamHandle>) -> Status {
    copy_area(Area::linear(to, size), Area::linear(from, size), stream)
}

fn copy_2d(description: Option<&Copy2d>, stream: Option<StreamHandle>) -> Status {
    let Copy2d { from, to, width, rows } = need(description)?;
    let area = |side: &Side| side.area(&lock(), *width, *rows);
    copy_area(area(to)?, area(from)?, stream)
}

exports!(
    #[export(4000, per_thread = cuMemcpy_ptds)]
    fn cuMemcpy(to: u64, from: u64, size: u64) -> Status {
        copy(to, from, size, None)
    }

    #[export(3020, per_thread = cuMemcpyHtoD_v2_ptds)]
    fn cuMemcpyHtoD_v2(to: u64, from: u64, size: u64) -> Status {
        copy(to, from, size, None)
    }

    #[export(3020, per_thread = cuMemcpyDtoH_v2_ptds)]
    fn cuMemcpyDtoH_v2(to: u64, from: u64, size: u64) -> Status {
        copy(to, from, size, None)
    }

    #[export(3020, per_thread = cuMemcpyDtoD_v2_ptds)]
    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: u64) -> Status {
        copy(to, from, size, None)
    }

    #[export(4000, per_thread = cuMemcpyPeer_ptds)]
    fn cuMemcpyPeer(to: u64, _to_context: usize, from: u64, _from_context: usize, size: u64) -> Status {
        copy(to, from, size, None)
    }

    #[export(4000, per_thread = cuMemcpyAsync_ptsz)]
    fn cuMemcpyAsync(to: u64, from: u64, size: u64, stream: StreamHandle) -> Status {
        copy(to, from, size, Some(stream))
    }

    #[export(3020, per_thread = cuMemcpyHtoDAsync_v2_ptsz)]
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, size: u64, stream: StreamHandle) -> Status {
        copy(to, from, size, Some(stream))
    }

    #[export(3020, per_thread = cuMemcpyDtoHAsync_v2_ptsz)]
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: StreamHandle) -> Status {
        copy(to, from, size, Some(stream))
    }

    #[export(3020, per_thread = cuMemcpyDtoDAsync_v2_ptsz)]
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: u64, stream: StreamHandle) -> Status {
        copy(to, from, size, Some(stream))
    }

    #[export(4000, per_thread = cuMemcpyPeerAsync_ptsz)]
    fn cuMemcpyPeerAsync(
        to: u64,
        _to_context: usize,
        from: u64,
        _from_context: usize,
        size: u64,
        stream: StreamHandle,
    ) -> Status {
        copy(to, from, size, Some(stream))
    }

    #[export(3020, per_thread = cuMemcpy2D_v2_ptds)]
    fn cuMemcpy2D_v2(description: Option<&Copy2d>) -> Status {
        copy_2d(description, None)
    }

    #[export(3020, per_thread = cuMemcpy2DUnaligned_v2_ptds)]
    fn cuMemcpy2DUnaligned_v2(description: Option<&Copy2d>) -> Status {
        copy_2d(description, None)
    }

    #[export(3020, per_thread = cuMemcpy2DAsync_v2_ptsz)]
    fn cuMemcpy2DAsync_v2(description: Option<&Copy2d>, stream: StreamHandle) -> Status {
        copy_2d(description, Some(stream))
    }
);
