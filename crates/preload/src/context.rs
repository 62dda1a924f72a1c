//! Tells the pool of contexts that come and go, and of which can reach each other's memory.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::cuda::{Device, Ptr, SUCCESS, Status};
use crate::pool::{CURRENT_DEVICE, Pool};
use crate::{capture, driver, pressure};

/// What is known of a device's primary context.
struct Primary {
    handle: AtomicPtr<libc::c_void>,
    /// The program has at least this many references.
    references: AtomicU32,
    greens_made: AtomicU32,
}

static PRIMARIES: [Primary; 64] = [const {
    Primary { handle: AtomicPtr::new(null_mut()), references: AtomicU32::new(0), greens_made: AtomicU32::new(0) }
}; _];

fn primary(device: Device) -> Option<&'static Primary> {
    PRIMARIES.get(device as usize)
}

/// Blocks may be freed on the streams of a context that never allocates, so the pool hears of each.
///
/// # Safety
/// `out` is where `driver` puts the context.
pub unsafe fn create(driver: impl Fn() -> Status, out: *mut Ptr) -> Status {
    let status = pressure::retry(driver);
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
    let (status, handle) = unsafe { (create(driver, out), out.as_ref()) };
    if let (SUCCESS, Some(&handle), Some(primary)) = (status, handle, primary(device)) {
        primary.handle.store(handle, SeqCst);
        primary.references.fetch_add(1, SeqCst);
    }
    status
}

/// Makes a call that may end a context, with the pool shut out. One that fails may have got that far.
fn end(driver: impl Fn() -> Status, context: Ptr, device: Device) -> Status {
    unsafe extern "C" fn run(driver: Ptr) -> Status {
        // SAFETY: it is the pointer below.
        unsafe { (*driver.cast::<&dyn Fn() -> Status>())() }
    }
    let Some(pool) = Pool::get() else { return driver() };
    let mut driver: &dyn Fn() -> Status = &driver;
    // SAFETY: the pool only compares the handle, and calls `run` before it returns.
    unsafe { (pool.context_end)(context, device, run, (&raw mut driver).cast()) }
}

pub fn destroy(driver: impl Fn() -> Status, context: Ptr) -> Status {
    let status = if context.is_null() { driver() } else { end(driver, context, CURRENT_DEVICE) };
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
    let status = end(driver, null_mut(), device);
    if let Some(handle) = Some(primary.handle.load(SeqCst)).filter(|handle| !handle.is_null()) {
        // SAFETY: it is a primary context's.
        unsafe { capture::forget_dead(handle, false) };
    }
    status
}

/// Libraries retain and release all the time. Unless it may be the last, a release waits for nothing of the pool's.
pub fn release(driver: impl Fn() -> Status, device: Device) -> Status {
    let is_one_of_several = |it: &&Primary| {
        it.references.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok_and(|count| count > 1)
    };
    let Some(primary) = primary(device).filter(is_one_of_several) else { return reset(driver, device) };
    let status = driver();
    // Another thread's release may have overtaken this one, and made it the last after all.
    if primary.references.load(SeqCst) == 0 { reset(|| status, device) } else { status }
}

pub fn create_green(driver: impl Fn() -> Status, device: Device) -> Status {
    primary(device).inspect(|primary| _ = primary.greens_made.fetch_add(1, SeqCst));
    pressure::retry(driver)
}

/// A green context holds a reference to its primary one, which may be the last.
pub fn destroy_green(driver: impl Fn() -> Status) -> Status {
    let may_end = |primary: &Primary| primary.greens_made.load(SeqCst) != 0 && primary.references.load(SeqCst) == 0;
    match PRIMARIES.iter().position(may_end) {
        Some(device) => reset(driver, device as Device),
        None => driver(),
    }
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
