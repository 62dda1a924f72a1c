//! Events.

use crate::context::Context;
use crate::driver::{Handle, Locked, lock, new_handle};
use crate::event::Event;
use crate::export::exports;
use crate::order::Clock;
use crate::status::{Error, Out, Status, ensure, put, put_with, valid};
use crate::stream::{Stream, StreamHandle};

const DISABLE_TIMING: u32 = 2;
const ALL_FLAGS: u32 = 7;

fn destroy(handle: Handle) -> Status {
    let mut driver = lock();
    driver.event(handle)?;
    driver.events.remove(&handle);
    Ok(())
}

/// Locks for a call that asks after an event's work.
fn lock_for_wait(handle: Handle) -> Status<(Locked, Clock)> {
    let mut driver = lock();
    let clock = driver.event_clock(handle)?;
    driver.captures.check_unsafe_call()?;
    Ok((driver, clock))
}

fn query(handle: Handle) -> Status {
    let (mut driver, clock) = lock_for_wait(handle)?;
    ensure(driver.timelines.query(&clock), Error::NOT_READY)
}

/// Work takes no simulated time, so this is the host's time between the two records.
fn elapsed_time(out: Out<f32>, start: Handle, end: Handle) -> Status {
    let time = |handle| {
        let recorded_at = lock().event(handle).map(|event| event.recorded_at.filter(|_| event.timed))?;
        query(handle).and(recorded_at.ok_or(Error::INVALID_HANDLE))
    };
    put(out, time(end)?.duration_since(time(start)?).as_secs_f32() * 1000.0)
}

/// The only flag asks for an event node in a graph, which is not simulated.
fn no_flags(flags: u32) -> Status {
    valid(flags <= 1).and(ensure(flags == 0, Error::NOT_SUPPORTED))
}

exports!(
    #[export(2000)]
    fn cuEventCreate(out: Out<Handle>, flags: u32) -> Status {
        valid(flags <= ALL_FLAGS)?;
        let (context, timed) = (Context::current()?.owner(), flags & DISABLE_TIMING == 0);
        put_with(out, || {
            let (handle, clock) = (new_handle(), Clock::default());
            lock().events.insert(handle, Event { context, timed, recorded_at: None, clock, capture: None });
            Ok(handle)
        })
    }

    #[export(2000, needs = Handles)]
    fn cuEventDestroy(event: Handle) -> Status {
        destroy(event)
    }

    #[export(4000, needs = Handles)]
    fn cuEventDestroy_v2(event: Handle) -> Status {
        destroy(event)
    }

    #[export(2000, per_thread = cuEventRecord_ptsz, needs = Handles)]
    fn cuEventRecord(event: Handle, stream: StreamHandle) -> Status {
        lock().record_event(event, Stream::from_handle(stream)?)
    }

    #[export(11010, per_thread = cuEventRecordWithFlags_ptsz, needs = Handles)]
    fn cuEventRecordWithFlags(event: Handle, stream: StreamHandle, flags: u32) -> Status {
        no_flags(flags)?;
        lock().record_event(event, Stream::from_handle(stream)?)
    }

    #[export(3020, per_thread = cuStreamWaitEvent_ptsz, needs = Handles)]
    fn cuStreamWaitEvent(stream: StreamHandle, event: Handle, flags: u32) -> Status {
        no_flags(flags)?;
        lock().wait_event(Stream::from_handle(stream)?, event)
    }

    #[export(2000, needs = Handles)]
    fn cuEventQuery(event: Handle) -> Status {
        query(event)
    }

    #[export(2000, needs = Handles)]
    fn cuEventSynchronize(event: Handle) -> Status {
        let (mut driver, clock) = lock_for_wait(event)?;
        driver.wait(&clock);
        driver.memory.pools.release_above_thresholds();
        Ok(())
    }

    #[export(2000)]
    fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) -> Status {
        elapsed_time(out, start, end)
    }

    #[export(12080)]
    fn cuEventElapsedTime_v2(out: Out<f32>, start: Handle, end: Handle) -> Status {
        elapsed_time(out, start, end)
    }
);
