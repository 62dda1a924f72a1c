//! Contexts. A handle is the address of a slot, which any thread can read without a lock.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::driver::{Driver, Locked, new_id};
use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Status, ensure};
use crate::stream::StreamId;
use crate::thread::{THREAD, Thread};
use crate::violation;

/// The first `MAX_DEVICES` slots belong to the primary contexts.
pub const MAX_CONTEXTS: usize = 128;

pub type ContextHandle = usize;

pub struct Slot {
    /// 0 while no context lives here.
    id: AtomicU64,
    device: AtomicUsize,
    is_green: AtomicBool,
    legacy_stream: AtomicU64,
    pub flags: AtomicU32,
    /// Calls of `cuCtxAttach` that no `cuCtxDetach` has undone.
    pub attachments: AtomicU32,
}

pub static SLOTS: [Slot; MAX_CONTEXTS] = [const {
    Slot {
        id: AtomicU64::new(0),
        device: AtomicUsize::new(0),
        is_green: AtomicBool::new(false),
        legacy_stream: AtomicU64::new(0),
        flags: AtomicU32::new(0),
        attachments: AtomicU32::new(0),
    }
}; MAX_CONTEXTS];

#[derive(Clone, Copy, PartialEq)]
pub struct Context {
    pub slot: usize,
    pub id: u64,
    pub device: usize,
    /// A green context has streams of its own, and shares all else with its device's primary context.
    pub is_green: bool,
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

/// A primary context's handle outlives a reset. Any other points at freed memory once its context is destroyed.
pub fn slot_of(handle: ContextHandle) -> Status<usize> {
    let slot = slot_index(&SLOTS, handle).ok_or(Error::INVALID_CONTEXT)?;
    if slot >= MAX_DEVICES {
        Context::in_slot(slot)
            .inspect_err(|_| violation::report(format!("context handle {handle:#x} is destroyed")))?;
    }
    Ok(slot)
}

pub fn handle_of(slot: usize) -> ContextHandle {
    std::ptr::from_ref(&SLOTS[slot]).addr()
}

impl Context {
    pub fn in_slot(slot: usize) -> Status<Context> {
        let id = SLOTS[slot].id.load(SeqCst);
        ensure(id != 0, Error::CONTEXT_IS_DESTROYED)?;
        Ok(Context { slot, id, device: SLOTS[slot].device.load(SeqCst), is_green: SLOTS[slot].is_green.load(SeqCst) })
    }

    pub fn current() -> Status<Context> {
        Context::in_slot(THREAD.with(|thread| {
            ensure(thread.callback.get().is_none(), Error::NOT_PERMITTED)?;
            thread.context().ok_or(Error::INVALID_CONTEXT)
        })?)
    }

    /// Fails only if the current context is destroyed.
    pub fn current_if_any() -> Status<Option<Context>> {
        THREAD.with(Thread::context).map(Context::in_slot).transpose()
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

    /// The context that owns the memory, arrays and events made in this one.
    pub fn owner(self) -> Context {
        if self.is_green { Context::in_slot(self.device).unwrap_or(self) } else { self }
    }

    /// Whether a wait for this context includes the work of `other`.
    pub fn covers(self, other: Context) -> bool {
        self == other || (other.is_green && self.slot == other.device)
    }

    pub fn handle(self) -> ContextHandle {
        handle_of(self.slot)
    }

    /// Its `CUgreenCtx`, which has the same value as its `CUcontext`, or NULL.
    pub fn green_handle(self) -> ContextHandle {
        if self.is_green { self.handle() } else { 0 }
    }

    pub fn legacy_stream(self) -> StreamId {
        SLOTS[self.slot].legacy_stream.load(SeqCst)
    }
}

fn open(slot: usize, device: usize, is_green: bool) {
    SLOTS[slot].device.store(device, SeqCst);
    SLOTS[slot].is_green.store(is_green, SeqCst);
    SLOTS[slot].attachments.store(0, SeqCst);
    SLOTS[slot].legacy_stream.store(new_id(), SeqCst);
    SLOTS[slot].id.store(new_id(), SeqCst);
}

fn vacant_slot() -> Status<usize> {
    (MAX_DEVICES..MAX_CONTEXTS).find(|slot| Context::in_slot(*slot).is_err()).ok_or(Error::OUT_OF_MEMORY)
}

fn has_green_context(device: usize) -> bool {
    (MAX_DEVICES..MAX_CONTEXTS).flat_map(Context::in_slot).any(|context| context.is_green && context.device == device)
}

impl Driver {
    pub fn retain_primary(&mut self, device: usize) -> ContextHandle {
        if Context::in_slot(device).is_err() {
            open(device, device, false);
        }
        self.primary_retains[device] += 1;
        handle_of(device)
    }

    pub fn create_context(&mut self, device: usize, flags: u32) -> Status<ContextHandle> {
        let slot = vacant_slot()?;
        THREAD.with(|thread| thread.push_context(slot))?;
        SLOTS[slot].flags.store(flags, SeqCst);
        open(slot, device, false);
        Ok(handle_of(slot))
    }

    pub fn create_green_context(&mut self, device: usize) -> Status<ContextHandle> {
        let slot = vacant_slot()?;
        self.retain_primary(device);
        SLOTS[slot].flags.store(SLOTS[device].flags.load(SeqCst), SeqCst);
        open(slot, device, true);
        Ok(handle_of(slot))
    }

    fn vacate(&mut self, context: Context) {
        SLOTS[context.slot].id.store(0, SeqCst);
        self.drop_captures(|origin| origin.context == context);
        self.timelines.drop_barrier(context);
    }
}

impl Locked {
    /// Waits for a context's work, then destroys it with all that it owns.
    pub fn close_context(&mut self, context: Context) {
        self.wait_for_context(context);
        if Context::in_slot(context.slot) != Ok(context) {
            return;
        }
        self.vacate(context);
        self.streams.destroy_all(context);
        self.events.retain(|_, event| event.context != context);
        self.memory.drop_context(context);
    }

    /// Its work runs on, and the streams that are left in it leak.
    pub fn close_green_context(&mut self, context: Context) -> Status {
        ensure(Context::in_slot(context.slot) == Ok(context), Error::CONTEXT_IS_DESTROYED)?;
        self.vacate(context);
        self.release_primary(context.device)
    }

    pub fn release_primary(&mut self, device: usize) -> Status {
        let retains = self.primary_retains[device].checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
        self.primary_retains[device] = retains;
        if retains == 0 { self.reset_primary(device) } else { Ok(()) }
    }

    /// The context stays dead until it is retained again, which gives it a new id.
    pub fn reset_primary(&mut self, device: usize) -> Status {
        ensure(!has_green_context(device), Error::NOT_PERMITTED)?;
        if let Ok(context) = Context::in_slot(device) {
            self.close_context(context);
        }
        Ok(())
    }
}
