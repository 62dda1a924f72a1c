//! Allocating and freeing device memory.

use crate::command::{Area, Command};
use crate::context::Context;
use crate::driver::{Driver, Handle, lock, lock_for_free, lock_outside_capture};
use crate::export::exports;
use crate::graph::Destructor;
use crate::memory::{ALIGNMENT, Kind, Region, free_on, round_up};
use crate::order::{Access, Clock};
use crate::settings::SETTINGS;
use crate::status::{Error, Out, Status, need, put, put_optional, put_with, valid};
use crate::stream::{Stream, StreamHandle};

fn allocate(size: u64) -> Status<u64> {
    let (mut driver, context) = lock_outside_capture()?;
    valid(size > 0)?;
    driver.memory.allocate(Region::owned_by(context, 0, size, Kind::Device))
}

fn is_freeable(region: &Region) -> bool {
    matches!(region.kind, Kind::Device | Kind::StreamOrdered { .. } | Kind::Managed { .. })
}

fn free(address: u64) -> Status {
    let mut driver = lock_for_free()?;
    if address == 0 {
        return Ok(());
    }
    let region = need(driver.memory.take(address, is_freeable))?;
    if region.owner.is_some() {
        driver.release_when_idle(region);
    } else {
        driver.check_idle(&region, "cuMemFree", &Clock::default());
        let pool = region.pool();
        driver.memory.release(region);
        if let Some(pool) = pool.and_then(|pool| driver.memory.pools.get(pool).ok()) {
            pool.release_above_threshold();
        }
    }
    Ok(())
}

/// The graph that a stream-ordered call goes into. Outside a graph, another stream's capture may forbid the call.
fn captured_into(driver: &mut Driver, stream: Stream) -> Status<Option<Handle>> {
    match driver.captures.joined_by(stream)? {
        Some(capture) => Ok(Some(capture.graph)),
        None => driver.captures.check_unsafe_call().and(Ok(None)),
    }
}

/// With no pool, it takes the current one of the stream's device.
fn allocate_async(size: u64, pool: Option<Handle>, stream: Stream) -> Status<u64> {
    let mut driver = lock();
    let handle = pool.unwrap_or_else(|| driver.memory.pools.current_of(stream.context.device));
    let device = driver.memory.pools.get(handle)?.device;
    let in_graph = captured_into(&mut driver, stream)?.is_some();
    if size == 0 {
        return Ok(0);
    }
    let (memory, pool) = (&mut driver.memory, (!in_graph).then_some(handle));
    pool.map(|pool| memory.pools.get(pool)?.take(size)).transpose()?;
    let allocated = memory.allocate(Region::new(0, size, device, Kind::StreamOrdered { pool, in_graph }));
    let address = allocated.inspect_err(|_| _ = pool.map(|pool| memory.pools.give_back(pool, size)))?;
    if device != stream.context.device {
        return Ok(address);
    }
    // Any use must be ordered after the allocation, as if that wrote the whole block.
    driver.submit(stream, Command::Kernel(Area::linear(address, size), Access::Write))?;
    Ok(address)
}

fn free_async(address: u64, stream: Stream) -> Status {
    let mut driver = lock();
    let graph = captured_into(&mut driver, stream)?;
    let region = need(driver.memory.regions.get_mut(&address).filter(|region| is_freeable(region)))?;
    if let Some(graph) = graph {
        // Every launch uses the block again, so it lasts as long as the graph.
        valid(matches!(region.kind, Kind::StreamOrdered { in_graph: true, .. }))?;
        region.kind = Kind::StreamOrdered { pool: None, in_graph: false };
        let object = driver.graphs.create_object(Destructor::Free(address));
        driver.graphs.get(graph)?.objects.add(object, 1);
        return Ok(());
    }
    if region.is_managed() {
        return Err(Error::NOT_SUPPORTED);
    }
    let region = need(driver.memory.take(address, is_freeable))?;
    driver.check_idle(&region, "cuMemFreeAsync", &driver.timelines.predecessors(stream));
    driver.memory.release(region);
    Ok(())
}

exports!(
    #[export(3020)]
    fn cuMemAlloc_v2(out: Out<u64>, size: u64) -> Status {
        put_with(out, || allocate(size))
    }

    #[export(3020)]
    fn cuMemAllocPitch_v2(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64, element_size: u32) -> Status {
        valid(pitch_out.is_some() && matches!(element_size, 4 | 8 | 16))?;
        let pitch = round_up(width, ALIGNMENT)?;
        put_with(out, || allocate(pitch.checked_mul(height).ok_or(Error::OUT_OF_MEMORY)?))?;
        put(pitch_out, pitch)
    }

    #[export(3020)]
    fn cuMemFree_v2(address: u64) -> Status {
        free(address)
    }

    #[export(11020, per_thread = cuMemAllocAsync_ptsz)]
    fn cuMemAllocAsync(out: Out<u64>, size: u64, stream: StreamHandle) -> Status {
        put_with(out, || allocate_async(size, None, Stream::from_handle(stream)?))
    }

    #[export(11020, per_thread = cuMemAllocFromPoolAsync_ptsz)]
    fn cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: Handle, stream: StreamHandle) -> Status {
        put_with(out, || allocate_async(size, Some(pool), Stream::from_handle(stream)?))
    }

    #[export(11020, per_thread = cuMemFreeAsync_ptsz)]
    fn cuMemFreeAsync(address: u64, stream: StreamHandle) -> Status {
        if address == 0 { Ok(()) } else { free_async(address, Stream::from_handle(stream)?) }
    }

    #[export(3020)]
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
        put_optional(free, free_on(Context::current()?.device));
        put_optional(total, SETTINGS.memory);
        Ok(())
    }
);
