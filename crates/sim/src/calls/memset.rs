//! Memsets. Like the real ones, those without a stream do not wait unless they write pinned memory, or SYNC_MEMOPS is set.

use crate::command::{Area, Command};
use crate::driver::lock;
use crate::export::exports;
use crate::status::{Status, need, valid};
use crate::stream::{Stream, StreamHandle};

/// Fills `rows` rows of `count` elements each.
fn fill_rows(start: u64, pitch: u64, element: &[u8], count: u64, rows: u64, handle: Option<StreamHandle>) -> Status {
    let (stream, size) = (Stream::from_handle(handle.unwrap_or(0))?, element.len() as u64);
    let area = Area { array: None, start, width: need(count.checked_mul(size))?, rows, pitch };
    if area.is_empty() {
        return Ok(());
    }
    valid(start.is_multiple_of(size) && pitch.is_multiple_of(size))?;
    let mut driver = lock();
    driver.submit(stream, Command::Fill(area, element.into()))?;
    if handle.is_none() && driver.memory.find(start).is_some_and(|region| region.is_pinned() || region.sync_memops) {
        driver.wait_for_stream(stream);
    }
    Ok(())
}

fn fill(start: u64, element: &[u8], count: u64, stream: Option<StreamHandle>) -> Status {
    fill_rows(start, 0, element, count, 1, stream)
}

exports!(
    #[export(3020, per_thread = cuMemsetD8_v2_ptds)]
    fn cuMemsetD8_v2(start: u64, value: u8, count: u64) -> Status {
        fill(start, &[value], count, None)
    }

    #[export(3020, per_thread = cuMemsetD16_v2_ptds)]
    fn cuMemsetD16_v2(start: u64, value: u16, count: u64) -> Status {
        fill(start, &value.to_ne_bytes(), count, None)
    }

    #[export(3020, per_thread = cuMemsetD32_v2_ptds)]
    fn cuMemsetD32_v2(start: u64, value: u32, count: u64) -> Status {
        fill(start, &value.to_ne_bytes(), count, None)
    }

    #[export(3020, per_thread = cuMemsetD8Async_ptsz)]
    fn cuMemsetD8Async(start: u64, value: u8, count: u64, stream: StreamHandle) -> Status {
        fill(start, &[value], count, Some(stream))
    }

    #[export(3020, per_thread = cuMemsetD16Async_ptsz)]
    fn cuMemsetD16Async(start: u64, value: u16, count: u64, stream: StreamHandle) -> Status {
        fill(start, &value.to_ne_bytes(), count, Some(stream))
    }

    #[export(3020, per_thread = cuMemsetD32Async_ptsz)]
    fn cuMemsetD32Async(start: u64, value: u32, count: u64, stream: StreamHandle) -> Status {
        fill(start, &value.to_ne_bytes(), count, Some(stream))
    }

    #[export(3020, per_thread = cuMemsetD2D8_v2_ptds)]
    fn cuMemsetD2D8_v2(start: u64, pitch: u64, value: u8, count: u64, rows: u64) -> Status {
        fill_rows(start, pitch, &[value], count, rows, None)
    }

    #[export(3020, per_thread = cuMemsetD2D32_v2_ptds)]
    fn cuMemsetD2D32_v2(start: u64, pitch: u64, value: u32, count: u64, rows: u64) -> Status {
        fill_rows(start, pitch, &value.to_ne_bytes(), count, rows, None)
    }

    #[export(3020, per_thread = cuMemsetD2D8Async_ptsz)]
    fn cuMemsetD2D8Async(start: u64, pitch: u64, value: u8, count: u64, rows: u64, stream: StreamHandle) -> Status {
        fill_rows(start, pitch, &[value], count, rows, Some(stream))
    }

    #[export(3020, per_thread = cuMemsetD2D32Async_ptsz)]
    fn cuMemsetD2D32Async(start: u64, pitch: u64, value: u32, count: u64, rows: u64, stream: StreamHandle) -> Status {
        fill_rows(start, pitch, &value.to_ne_bytes(), count, rows, Some(stream))
    }
);
