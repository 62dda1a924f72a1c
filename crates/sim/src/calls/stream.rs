//! Streams, and the operations on them that move no data.

use std::sync::atomic::Ordering::SeqCst;

use crate::capture::ANY_CAPTURE;
use crate::command::{Area, Command};
use crate::context::{Context, ContextHandle};
use crate::driver::{Locked, lock};
use crate::export::exports;
use crate::order::{Gate, HostCall};
use crate::status::{Error, Out, Status, ensure, need, put, put_optional, put_with, valid};
use crate::stream::{Stream, StreamHandle};

pub const NON_BLOCKING: u32 = 1;
const GREATEST_PRIORITY: i32 = -5;

pub fn create(out: Out<StreamHandle>, context: Context, flags: u32, priority: i32) -> Status {
    valid(flags <= NON_BLOCKING)?;
    let priority = priority.clamp(GREATEST_PRIORITY, 0);
    put_with(out, || lock().streams.create(context, flags != NON_BLOCKING, priority))
}

/// Its work runs on.
fn destroy(handle: StreamHandle) -> Status {
    let (stream, mut driver) = (Stream::from_handle(handle)?, lock());
    driver.streams.destroy(stream)?;
    driver.drop_captures(|origin| origin == stream);
    Ok(())
}

/// Locks for a call that asks after a stream's work.
fn lock_for_wait(stream: Stream) -> Status<Locked> {
    let mut driver = lock();
    driver.captures.check_stream_call(stream)?;
    driver.captures.joined_by(stream)?;
    driver.captures.check_unsafe_call()?;
    Ok(driver)
}

fn wait_value(stream: StreamHandle, address: u64, value: u32, flags: u32) -> Status {
    valid(address.is_multiple_of(4))?;
    lock().submit(Stream::from_handle(stream)?, Command::Wait(address, Gate { value, comparison: flags & 3 }))
}

fn write_value(stream: StreamHandle, address: u64, value: u32) -> Status {
    valid(address.is_multiple_of(4))?;
    lock().submit(Stream::from_handle(stream)?, Command::Fill(Area::linear(address, 4), value.to_ne_bytes().into()))
}

exports!(
    #[export(2000)]
    fn cuStreamCreate(out: Out<StreamHandle>, flags: u32) -> Status {
        create(out, Context::current()?, flags, 0)
    }

    #[export(5050)]
    fn cuStreamCreateWithPriority(out: Out<StreamHandle>, flags: u32, priority: i32) -> Status {
        create(out, Context::current()?, flags, priority)
    }

    #[export(5050)]
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Status {
        put_optional(least, 0);
        put_optional(greatest, GREATEST_PRIORITY);
        Ok(())
    }

    #[export(2000)]
    fn cuStreamDestroy(stream: StreamHandle) -> Status {
        destroy(stream)
    }

    #[export(4000)]
    fn cuStreamDestroy_v2(stream: StreamHandle) -> Status {
        destroy(stream)
    }

    #[export(12000, per_thread = cuStreamGetId_ptsz, needs = Handles)]
    fn cuStreamGetId(stream: StreamHandle, out: Out<u64>) -> Status {
        let stream = Stream::from_handle(stream)?;
        if ANY_CAPTURE.load(SeqCst) {
            lock().captures.check_stream_call(stream)?;
        }
        put(out, stream.id)
    }

    #[export(5050, per_thread = cuStreamGetFlags_ptsz, needs = Handles)]
    fn cuStreamGetFlags(stream: StreamHandle, out: Out<u32>) -> Status {
        put(out, if Stream::from_handle(stream)?.blocking { 0 } else { NON_BLOCKING })
    }

    #[export(5050, per_thread = cuStreamGetPriority_ptsz)]
    fn cuStreamGetPriority(stream: StreamHandle, out: Out<i32>) -> Status {
        put(out, Stream::from_handle(stream)?.priority())
    }

    #[export(9020, per_thread = cuStreamGetCtx_ptsz, needs = Handles)]
    fn cuStreamGetCtx(stream: StreamHandle, out: Out<ContextHandle>) -> Status {
        put(out, Stream::from_handle(stream)?.context.handle())
    }

    #[export(12050, per_thread = cuStreamGetCtx_v2_ptsz, needs = Handles)]
    fn cuStreamGetCtx_v2(stream: StreamHandle, out: Out<ContextHandle>, green_context: Out<usize>) -> Status {
        let context = Stream::from_handle(stream)?.context;
        put_optional(out, context.owner().handle());
        put_optional(green_context, context.green_handle());
        Ok(())
    }

    #[export(12080, per_thread = cuStreamGetDevice_ptsz, needs = Handles)]
    fn cuStreamGetDevice(stream: StreamHandle, out: Out<i32>) -> Status {
        put(out, Stream::from_handle(stream)?.context.device as i32)
    }

    #[export(2000, per_thread = cuStreamQuery_ptsz, needs = Handles)]
    fn cuStreamQuery(stream: StreamHandle) -> Status {
        let stream = Stream::from_handle(stream)?;
        let timelines = &mut lock_for_wait(stream)?.timelines;
        let clock = timelines.stream_clock(stream);
        ensure(timelines.query(&clock), Error::NOT_READY)
    }

    #[export(2000, per_thread = cuStreamSynchronize_ptsz, needs = Handles)]
    fn cuStreamSynchronize(stream: StreamHandle) -> Status {
        let stream = Stream::from_handle(stream)?;
        let mut driver = lock_for_wait(stream)?;
        driver.wait_for_stream(stream);
        driver.memory.pools.release_above_thresholds();
        Ok(())
    }

    #[export(10000, per_thread = cuLaunchHostFunc_ptsz)]
    fn cuLaunchHostFunc(stream: StreamHandle, function: Option<extern "C" fn(usize)>, argument: usize) -> Status {
        lock().submit(Stream::from_handle(stream)?, Command::Call(HostCall::Function(need(function)?, argument)))
    }

    #[export(5000, per_thread = cuStreamAddCallback_ptsz)]
    fn cuStreamAddCallback(
        handle: StreamHandle,
        function: Option<extern "C" fn(StreamHandle, i32, usize)>,
        argument: usize,
        flags: u32,
    ) -> Status {
        valid(flags == 0)?;
        let (stream, mut driver) = (Stream::from_handle(handle)?, lock());
        driver.captures.check_stream_call(stream)?;
        driver.submit(stream, Command::Call(HostCall::StreamCallback(need(function)?, handle, argument)))
    }

    #[export(8000, per_thread = cuStreamWaitValue32_ptsz)]
    fn cuStreamWaitValue32(stream: StreamHandle, address: u64, value: u32, flags: u32) -> Status {
        wait_value(stream, address, value, flags)
    }

    #[export(11070, per_thread = cuStreamWaitValue32_v2_ptsz)]
    fn cuStreamWaitValue32_v2(stream: StreamHandle, address: u64, value: u32, flags: u32) -> Status {
        wait_value(stream, address, value, flags)
    }

    #[export(8000, per_thread = cuStreamWriteValue32_ptsz)]
    fn cuStreamWriteValue32(stream: StreamHandle, address: u64, value: u32, _flags: u32) -> Status {
        write_value(stream, address, value)
    }

    #[export(11070, per_thread = cuStreamWriteValue32_v2_ptsz)]
    fn cuStreamWriteValue32_v2(stream: StreamHandle, address: u64, value: u32, _flags: u32) -> Status {
        write_value(stream, address, value)
    }
);
