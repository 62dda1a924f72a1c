//! Contexts, the thread's stack of them, and peer access.

use std::sync::atomic::Ordering::SeqCst;

use crate::context::{Context, ContextHandle, SLOTS, device, handle_of, slot_of};
use crate::driver::{Handle, lock};
use crate::export::exports;
use crate::settings::MAX_DEVICES;
use crate::status::{Error, Out, Status, ensure, put, put_optional, put_with, valid};
use crate::thread::{THREAD, Thread};

fn create(out: Out<ContextHandle>, flags: u32, number: i32) -> Status {
    put_with(out, || lock().create_context(device(number)?, flags))
}

fn destroy(handle: ContextHandle) -> Status {
    valid(handle != 0)?;
    let context = Context::from_handle(handle)?;
    ensure(context.slot >= MAX_DEVICES && !context.is_green, Error::INVALID_CONTEXT)?;
    lock().close_context(context);
    if THREAD.with(Thread::context) == Some(context.slot) {
        THREAD.with(Thread::pop_context);
    }
    Ok(())
}

fn push(handle: ContextHandle) -> Status {
    THREAD.with(|thread| thread.push_context(slot_of(handle)?))
}

fn pop(out: Out<ContextHandle>) -> Status {
    put_optional(out, handle_of(THREAD.with(Thread::pop_context).ok_or(Error::INVALID_CONTEXT)?));
    Ok(())
}

fn synchronize(handle: ContextHandle) -> Status {
    let (context, mut driver) = (Context::from_handle(handle)?, lock());
    driver.captures.check_context_call(context)?;
    driver.wait_for_context(context);
    driver.memory.pools.release_above_thresholds();
    Ok(())
}

pub fn record_event(context: Context, event: Handle) -> Status {
    let mut driver = lock();
    driver.captures.check_context_call(context)?;
    let clock = driver.timelines.context_clock(context);
    driver.set_event(event, context, clock, None)
}

pub fn wait_event(context: Context, event: Handle) -> Status {
    let mut driver = lock();
    driver.captures.check_context_call(context)?;
    let clock = driver.event_clock(event)?;
    driver.timelines.order_context(context, &clock);
    Ok(())
}

/// The ids of the current context and of its peer.
fn peer_pair(peer: ContextHandle) -> Status<(u64, u64)> {
    let (context, peer) = (Context::current()?, Context::in_slot(slot_of(peer)?)?);
    ensure(context.device != peer.device, Error::INVALID_DEVICE)?;
    Ok((context.owner().id, peer.owner().id))
}

exports!(
    #[export(3020)]
    fn cuCtxCreate_v2(out: Out<ContextHandle>, flags: u32, number: i32) -> Status {
        create(out, flags, number)
    }

    #[export(11040)]
    fn cuCtxCreate_v3(out: Out<ContextHandle>, _affinities: usize, _count: i32, flags: u32, number: i32) -> Status {
        create(out, flags, number)
    }

    #[export(12050)]
    fn cuCtxCreate_v4(out: Out<ContextHandle>, _parameters: usize, flags: u32, number: i32) -> Status {
        create(out, flags, number)
    }

    #[export(2000)]
    fn cuCtxDestroy(handle: ContextHandle) -> Status {
        destroy(handle)
    }

    #[export(4000)]
    fn cuCtxDestroy_v2(handle: ContextHandle) -> Status {
        destroy(handle)
    }

    #[export(2000)]
    fn cuCtxAttach(out: Out<ContextHandle>, flags: u32) -> Status {
        valid(flags == 0)?;
        let context = Context::current()?;
        put(out, context.handle())?;
        SLOTS[context.slot].attachments.fetch_add(1, SeqCst);
        Ok(())
    }

    #[export(2000)]
    fn cuCtxDetach(handle: ContextHandle) -> Status {
        let context = Context::current()?;
        ensure(context.handle() == handle, Error::INVALID_CONTEXT)?;
        let undone = SLOTS[context.slot].attachments.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        undone.map(drop).or_else(|_| destroy(handle))
    }

    #[export(2000)]
    fn cuCtxPushCurrent(handle: ContextHandle) -> Status {
        push(handle)
    }

    #[export(4000)]
    fn cuCtxPushCurrent_v2(handle: ContextHandle) -> Status {
        push(handle)
    }

    #[export(2000)]
    fn cuCtxPopCurrent(out: Out<ContextHandle>) -> Status {
        pop(out)
    }

    #[export(4000)]
    fn cuCtxPopCurrent_v2(out: Out<ContextHandle>) -> Status {
        pop(out)
    }

    #[export(4000)]
    fn cuCtxSetCurrent(handle: ContextHandle) -> Status {
        let slot = (handle != 0).then(|| slot_of(handle)).transpose()?;
        THREAD.with(|thread| {
            thread.pop_context();
            slot.map_or(Ok(()), |slot| thread.push_context(slot))
        })
    }

    #[export(4000)]
    fn cuCtxGetCurrent(out: Out<ContextHandle>) -> Status {
        put(out, THREAD.with(Thread::context).map_or(0, handle_of))
    }

    #[export(12000)]
    fn cuCtxGetId(handle: ContextHandle, out: Out<u64>) -> Status {
        put(out, Context::from_handle(handle)?.id)
    }

    #[export(2000)]
    fn cuCtxGetDevice(out: Out<i32>) -> Status {
        put(out, Context::current_device()? as i32)
    }

    #[export(13000)]
    fn cuCtxGetDevice_v2(out: Out<i32>, handle: ContextHandle) -> Status {
        put(out, if handle == 0 { Context::current_device()? } else { Context::from_handle(handle)?.device } as i32)
    }

    #[export(7000)]
    fn cuCtxGetFlags(out: Out<u32>) -> Status {
        put(out, SLOTS[Context::current()?.slot].flags.load(SeqCst))
    }

    #[export(12010)]
    fn cuCtxSetFlags(flags: u32) -> Status {
        SLOTS[Context::current()?.slot].flags.store(flags, SeqCst);
        Ok(())
    }

    #[export(3020)]
    fn cuCtxGetApiVersion(handle: ContextHandle, out: Out<u32>) -> Status {
        Context::from_handle(handle)?;
        put(out, 3020)
    }

    #[export(2000)]
    fn cuCtxSynchronize() -> Status {
        synchronize(0)
    }

    #[export(13000)]
    fn cuCtxSynchronize_v2(handle: ContextHandle) -> Status {
        synchronize(handle)
    }

    #[export(12050)]
    fn cuCtxRecordEvent(handle: ContextHandle, event: Handle) -> Status {
        record_event(Context::from_handle(handle)?, event)
    }

    #[export(12050)]
    fn cuCtxWaitEvent(handle: ContextHandle, event: Handle) -> Status {
        wait_event(Context::from_handle(handle)?, event)
    }

    #[export(4000)]
    fn cuCtxEnablePeerAccess(peer: ContextHandle, flags: u32) -> Status {
        valid(flags == 0)?;
        ensure(lock().memory.peers.insert(peer_pair(peer)?), Error::PEER_ACCESS_ALREADY_ENABLED)
    }

    #[export(4000)]
    fn cuCtxDisablePeerAccess(peer: ContextHandle) -> Status {
        ensure(lock().memory.peers.remove(&peer_pair(peer)?), Error::PEER_ACCESS_NOT_ENABLED)
    }
);
