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

/// # Safety
/// `context` is the argument that `driver` passes on.
pub unsafe fn destroy(driver: impl Fn() -> Status, context: Ptr) -> Status {
    let destroy = || if context.is_null() { driver() } else { end(&driver, context, CURRENT_DEVICE) };
    // SAFETY: passed on from the caller.
    let status = unsafe { arrays::outlive(context, destroy, |status, _| status == SUCCESS) };
    if status == SUCCESS {
        // SAFETY: it is destroyed.
        unsafe { capture::forget_dead(context, true) };
    }
    status
}

pub fn reset(driver: impl Fn() -> Status, device: Device) -> Status {
    let Some(primary) = primary(device) else { return driver() };
    // Whether a reset drops references is the driver's secret.
    primary.references.store(0, SeqCst);
    let context = primary.handle.load(SeqCst);
    // SAFETY: it is null, or a primary context's.
    let status = unsafe {
        arrays::outlive(context, || end(driver, null_mut(), device), |_, id| driver::context_id(context) != Ok(id))
    };
    ledgers::forget_current();
    if let Some(handle) = Some(primary.handle.load(SeqCst)).filter(|handle| !handle.is_null()) {
        // SAFETY: it is a primary context's.
        unsafe { capture::forget_dead(handle, false) };
    }
    status
}

/// Libraries retain and release all the time. Unless it may be the last, a release waits for nothing of the pool's.
pub fn release(driver: impl Fn() -> Status, device: Device) -> Status {
    let Some(primary) = primary(device) else { return driver() };
    primary.releasing.fetch_add(1, SeqCst);
    let references = primary.references.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    let status = references.is_ok_and(|count| count > 1).then(&driver);
    primary.releasing.fetch_sub(1, SeqCst);
    status.unwrap_or_else(|| {
        // Were this one to overtake another, that would be the last.
        while primary.releasing.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        reset(driver, device)
    })
}

/// # Safety
/// `out` is where `driver` puts the green context.
pub unsafe fn create_green(driver: impl Fn() -> Status, out: *mut Ptr, device: Device) -> Status {
    let status = pressure::retry_on(device, driver);
    // SAFETY: passed on from the caller.
    if let (SUCCESS, Some(green)) = (status, unsafe { out.as_ref() }) {
        with_greens(|greens| greens.insert(green.addr(), device));
    }
    status
}

/// A green context holds a reference to its primary one, which may be the last.
pub fn destroy_green(driver: impl Fn() -> Status, green: Ptr) -> Status {
    let may_end = |&device: &Device| primary(device).is_some_and(|primary| primary.references.load(SeqCst) == 0);
    stream::announce_change();
    match with_greens(|greens| greens.remove(&green.addr())).filter(may_end) {
        Some(device) => reset(driver, device),
        None => driver(),
    }
}

/// The device of each live green context.
fn with_greens<T>(action: impl FnOnce(&mut BTreeMap<usize, Device>) -> T) -> T {
    static GREENS: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    fork::while_none_starts(|| action(&mut GREENS.lock().unwrap_or_else(PoisonError::into_inner)))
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
