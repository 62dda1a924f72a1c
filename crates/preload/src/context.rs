//! Tells the pool of contexts that come and go, and of which can reach each other's memory.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, PoisonError};

use crate::cuda::{Device, Ptr, SUCCESS, Status};
use crate::memory_pool::ledgers;
use crate::pool::{CURRENT_DEVICE, Pool, call_back};
use crate::unpooled::arrays;
use crate::{capture, driver, fork, pressure, stream};

/// What is known of a device's primary context.
struct Primary {
    handle: AtomicPtr<libc::c_void>,
    /// The program has at least this many references.
    references: AtomicU32,
    /// Releases in flight that are known not to be the last.
    releasing: AtomicU32,
}

impl Primary {
    /// `None` while it is not active.
    fn id(&self) -> Option<u64> {
        let handle = Some(self.handle.load(SeqCst)).filter(|handle| !handle.is_null())?;
        // SAFETY: a primary context's handle outlives a reset.
        unsafe { driver::context_id(handle) }.ok()
    }
}

static PRIMARIES: [Primary; 64] = [const {
    Primary { handle: AtomicPtr::new(null_mut()), references: AtomicU32::new(0), releasing: AtomicU32::new(0) }
}; _];

fn primary(device: Device) -> Option<&'static Primary> {
    PRIMARIES.get(device as usize)
}

/// Blocks may be freed on the streams of a context that never allocates, so the pool hears of each.
///
/// # Safety
/// `out` is where `driver` puts the context.
pub unsafe fn create(driver: impl Fn() -> Status, out: *mut Ptr, device: Device) -> Status {
    let status = pressure::retry_on(device, driver);
    if status == SUCCESS
        && !out.is_null()
        && let Some(pool) = Pool::get()
    {
        // SAFETY: the driver has just put a live context there.
        pool.explain("tracking a new context", unsafe { (pool.hook_context_created)(*out) });
    }
    status
}

/// # Safety
/// As for `create`.
pub unsafe fn retain(driver: impl Fn() -> Status, out: *mut Ptr, device: Device) -> Status {
    // SAFETY: passed on from the caller.
    let (status, handle) = unsafe { (create(driver, out, device), out.as_ref()) };
    if let (SUCCESS, Some(&handle), Some(primary)) = (status, handle, primary(device)) {
        primary.handle.store(handle, SeqCst);
        primary.references.fetch_add(1, SeqCst);
    }
    status
}

/// Makes a call that may end a context, with the pool shut out. One that fails may have got that far.
fn end(driver: impl Fn() -> Status, context: Ptr, device: Device) -> Status {
    let Some(pool) = Pool::get() else { return driver() };
    let mut driver: &dyn Fn() -> Status = &driver;
    // SAFETY: the pool only compares the handle, and calls `call_back` before it returns.
    unsafe { (pool.context_end)(context, device, call_back, (&raw mut driver).cast()) }
}

/// Forgets what went down with the context of this id.
fn forget(id: u64) {
    arrays::forget_context(id);
    capture::forget_context(id);
}

/// # Safety
/// `context` is the argument that `driver` passes on.
pub unsafe fn destroy(driver: impl Fn() -> Status, context: Ptr) -> Status {
    if context.is_null() {
        return driver();
    }
    // SAFETY: passed on from the caller.
    let id = unsafe { driver::context_id(context) };
    let status = end(driver, context, CURRENT_DEVICE);
    // A `cuCtxDetach` that only undoes a `cuCtxAttach` leaves the context alive and current.
    if let (SUCCESS, Ok(ended)) = (status, id)
        && driver::current_context_id() != id
    {
        forget(ended);
    }
    status
}

pub fn reset(driver: impl Fn() -> Status, device: Device) -> Status {
    let Some(primary) = primary(device) else { return driver() };
    // Whether a reset drops references is the driver's secret.
    primary.references.store(0, SeqCst);
    let id = primary.id();
    let status = end(driver, null_mut(), device);
    ledgers::forget_current();
    if let Some(ended) = id.filter(|_| primary.id() != id) {
        forget(ended);
    }
    status
}

/// Libraries retain and release all the time. Unless it may be the last, a release waits for nothing of the pool's.
pub fn release(driver: impl Fn() -> Status, device: Device) -> Status {
    drop_reference(driver, device, |references| {
        references.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok_and(|count| count > 1)
    })
}

/// Makes a call that drops a reference to a primary context. `leaves_another` is given the program's references.
fn drop_reference(driver: impl Fn() -> Status, device: Device, leaves_another: fn(&AtomicU32) -> bool) -> Status {
    let Some(primary) = primary(device) else { return driver() };
    primary.releasing.fetch_add(1, SeqCst);
    let status = leaves_another(&primary.references).then(&driver);
    primary.releasing.fetch_sub(1, SeqCst);
    status.unwrap_or_else(|| {
        // Were this one to overtake another, that would be the last.
        while primary.releasing.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        reset(driver, device)
    })
}

#[derive(Clone, Copy)]
struct Green {
    device: Device,
    /// The handle by which it is made current.
    context: Option<usize>,
}

/// The live green contexts, by handle.
fn with_greens<T>(action: impl FnOnce(&mut BTreeMap<usize, Green>) -> T) -> T {
    static GREENS: Mutex<BTreeMap<usize, Green>> = Mutex::new(BTreeMap::new());
    fork::while_none_starts(|| action(&mut GREENS.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// # Safety
/// `out` is where `driver` puts the green context.
pub unsafe fn create_green(driver: impl Fn() -> Status, out: *mut Ptr, device: Device) -> Status {
    let status = pressure::retry_on(device, driver);
    // SAFETY: passed on from the caller.
    if let (SUCCESS, Some(&green), Some(primary)) = (status, unsafe { out.as_ref() }, primary(device)) {
        // The program need never retain the primary context itself.
        if primary.handle.load(SeqCst).is_null() {
            driver::primary_context(device).inspect(|&handle| primary.handle.store(handle, SeqCst));
        }
        // SAFETY: the driver has just made it.
        let context = unsafe { driver::context_from_green(green) }.map(Ptr::addr);
        with_greens(|greens| greens.insert(green.addr(), Green { device, context }));
    }
    status
}

/// A green context holds a reference to its primary one, which may be the last.
pub fn destroy_green(driver: impl Fn() -> Status, green: Ptr) -> Status {
    stream::announce_change();
    match with_greens(|greens| greens.remove(&green.addr())) {
        Some(Green { device, .. }) => drop_reference(driver, device, |references| references.load(SeqCst) != 0),
        None => driver(),
    }
}

/// The id of the context that owns what this thread makes. For a green context, that is its primary one.
pub fn current_owner_id() -> Result<u64, Status> {
    let (id, current) = (driver::current_context_id()?, driver::current_context().map(Ptr::addr));
    let green = with_greens(|greens| greens.values().find(|green| green.context == current).copied());
    Ok(green.and_then(|green| primary(green.device)?.id()).unwrap_or(id))
}

/// `cuCtxEnablePeerAccess`: the current context may now reach the memory of `owner`.
///
/// # Safety
/// `owner` is the argument that `driver` passes on.
pub unsafe fn enable_peer_access(driver: impl Fn() -> Status, owner: Ptr) -> Status {
    let status = pressure::retry(driver);
    let (SUCCESS, Some(pool)) = (status, Pool::get()) else { return status };
    for context in [owner, null_mut()] {
        // SAFETY: the driver has just accepted `owner`, and null stands for the current context.
        pool.explain("tracking a peer's context", unsafe { (pool.context_add)(context) });
    }
    // SAFETY: as above.
    match (unsafe { driver::device_of(owner) }, driver::current_device()) {
        (Some(owning), Some(accessing)) if owning != accessing => {
            pool.explain("cudaDeviceEnablePeerAccess", (pool.enable_peer_access)(owning, accessing))
        }
        _ => SUCCESS,
    }
}
