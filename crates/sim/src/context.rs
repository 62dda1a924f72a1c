//! Contexts. A handle is the address of a slot, which any thread can read without a lock.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::driver::{Driver, Locked, new_id};
use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Status, ensure};
use crate::stream::StreamId;
use crate::thread::{THREAD, Thread};

/// The first `MAX_DEVICES` slots belong to the primary contexts.
pub const MAX_CONTEXTS: usize = 128;

pub type ContextHandle = usize;

pub struct Slot {
    /// 0 while no context lives here.
    id: AtomicU64,
    device: AtomicUsize,
    legacy_stream: AtomicU64,
    pub flags: AtomicU32,
}

pub static SLOTS: [Slot; MAX_CONTEXTS] = [const {
    Slot {
        id: AtomicU64::new(0),
        device: AtomicUsize::new(0),
        legacy_stream: AtomicU64::new(0),
        flags: AtomicU32::new(0),
    }
}; MAX_CONTEXTS];

#[derive(Clone, Copy, PartialEq)]
pub struct Context {
    pub slot: usize,
    pub id: u64,
    pub device: usize,
}

/// Checks a device number.
pub fn device(number: i32) -> Status<usize> {
    usize::try_from(number).ok().filter(|device| *device < SETTINGS.devices).ok_or(Error::INVALID_DEVICE)
}

/// The index of the slot that has this address.
pub fn slot_index<T>(slots: &[T], handle: usize) -> Option<usize> {
    let offset = handle.checked_sub(slots.as_ptr().addr())?;
    (offset < size_of_val(slots) && offset % size_of::<T>() == 0).then_some(offset / size_of::<T>())
}

pub fn slot_of(handle: ContextHandle) -> Status<usize> {
    slot_index(&SLOTS, handle).ok_or(Error::INVALID_CONTEXT)
}

pub fn handle_of(slot: usize) -> ContextHandle {
    std::ptr::from_ref(&SLOTS[slot]).addr()
}

impl Context {
    pub fn in_slot(slot: usize) -> Status<Context> {
        let id = SLOTS[slot].id.load(SeqCst);
        ensure(id != 0, Error::CONTEXT_IS_DESTROYED)?;
        Ok(Context { slot, id, device: SLOTS[slot].device.load(SeqCst) })
    }

    pub fn current() -> Status<Context> {
        Context::in_slot(THREAD.with(Thread::context).ok_or(Error::INVALID_CONTEXT)?)
    }

    /// The current context's device. A primary context still has it after a reset.
    pub fn current_device() -> Status<usize> {
        let primary = THREAD.with(Thread::context).filter(|slot| *slot < MAX_DEVICES);
        primary.map_or_else(|| Ok(Context::current()?.device), Ok)
    }

    /// NULL names the current one.
    pub fn from_handle(handle: ContextHandle) -> Status<Context> {
        if handle == 0 { Context::current() } else { Context::in_slot(slot_of(handle)?) }
    }

    pub fn handle(self) -> ContextHandle {
        handle_of(self.slot)
    }

    pub fn legacy_stream(self) -> StreamId {
        SLOTS[self.slot].legacy_stream.load(SeqCst)
    }
}

impl Driver {
    /// Starts a context in an empty slot.
    pub fn open_context(&mut self, slot: usize, device: usize) {
        SLOTS[slot].device.store(device, SeqCst);
        SLOTS[slot].legacy_stream.store(new_id(), SeqCst);
        SLOTS[slot].id.store(new_id(), SeqCst);
    }

    pub fn create_context(&mut self, device: usize, flags: u32) -> Status<ContextHandle> {
        let slot = (MAX_DEVICES..MAX_CONTEXTS).find(|slot| Context::in_slot(*slot).is_err());
        let slot = slot.ok_or(Error::OUT_OF_MEMORY)?;
        THREAD.with(|thread| thread.push_context(slot))?;
        SLOTS[slot].flags.store(flags, SeqCst);
        self.open_context(slot, device);
        Ok(handle_of(slot))
    }
}

impl Locked {
    /// Waits for a context's work, then destroys it with all that it owns.
    pub fn close_context(&mut self, context: Context) {
        self.wait_for_context(context);
        if Context::in_slot(context.slot) != Ok(context) {
            return;
        }
        SLOTS[context.slot].id.store(0, SeqCst);
        self.drop_captures(|origin| origin.context == context);
        self.streams.destroy_all(context);
        self.events.retain(|_, event| event.context != context);
        self.timelines.drop_barrier(context);
        self.memory.drop_context(context);
    }
}
