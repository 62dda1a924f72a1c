//! The functions of include/cudapool_sim.h, which documents them.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::Ordering::SeqCst;

use crate::command::{Area, Command, describe_clash};
use crate::context::{Context, MAX_CONTEXTS};
use crate::driver::lock;
use crate::export::{INITIALIZED, Selector, base_name, guard};
use crate::faults::{self, Fault, with_plan};
use crate::memory::{Kind, Region, Span, used_on};
use crate::order::{Access, Use};
use crate::settings::MAX_DEVICES;
use crate::status::{Error, Out, Status, ensure, put_optional};
use crate::stream::{Stream, StreamHandle};
use crate::thread::THREAD;
use crate::violation;

#[repr(C)]
struct Resources {
    allocations: u64,
    device_bytes: u64,
    pinned: u64,
    pinned_bytes: u64,
    managed: u64,
    managed_bytes: u64,
    arrays: u64,
    handles: u64,
    mappings: u64,
    reservations: u64,
    reserved_bytes: u64,
    imports: u64,
    contexts: u64,
    streams: u64,
    events: u64,
    graphs: u64,
    user_objects: u64,
    pending: u64,
}

thread_local! {
    static LAST_VIOLATION: RefCell<CString> = RefCell::default();
    static LAST_FAULT: RefCell<CString> = RefCell::default();
}

/// Keeps `text` for C to read.
fn lend(place: &'static std::thread::LocalKey<RefCell<CString>>, text: &str) -> *const c_char {
    let kept = place.try_with(|place| {
        place.replace(CString::new(text).unwrap_or_default());
        place.borrow().as_ptr()
    });
    kept.unwrap_or(c"".as_ptr())
}

/// # Safety
/// `name` is NULL or a C string.
unsafe fn select(name: *const c_char) -> Option<Selector> {
    // SAFETY: the caller's promise.
    let name = if name.is_null() { c"*" } else { unsafe { CStr::from_ptr(name) } }.to_string_lossy();
    let selector = Selector::named(&name);
    if selector.is_none() {
        violation::report(format!("the simulator has no call named {name:?}"));
    }
    selector
}

fn access_numbered(number: usize) -> Status<Access> {
    ensure(INITIALIZED.load(SeqCst), Error::NOT_INITIALIZED)?;
    [Access::Read, Access::Write].get(number).copied().ok_or(Error::INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_violations() -> u64 {
    violation::COUNT.load(SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_last_violation() -> *const c_char {
    lend(&LAST_VIOLATION, &violation::LAST.lock())
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_reset_violations() {
    violation::COUNT.store(0, SeqCst);
    violation::LAST.lock().clear();
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_pause() {
    lock().timelines.set_paused(true);
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_resume() {
    lock().timelines.set_paused(false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudapool_sim_fail(function: *const c_char, nth: u64, code: i32, times: u64) {
    if nth == 0 || code == 0 {
        return violation::report("cudapool_sim_fail counts calls from 1, and needs a code other than 0".into());
    }
    // SAFETY: the header asks for NULL or a C string.
    if let Some(calls) = unsafe { select(function) } {
        Fault { calls, skip: nth - 1, error: Error(code), times }.plan();
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_clear_faults() -> u64 {
    with_plan(|plan| {
        plan.faults.clear();
        std::mem::take(&mut plan.failed)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_last_fault() -> *const c_char {
    lend(&LAST_FAULT, base_name(with_plan(|plan| plan.last_failed)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudapool_sim_stall(function: *const c_char) {
    // SAFETY: the header asks for NULL or a C string.
    let calls = unsafe { select(function) };
    with_plan(|plan| plan.stalls.extend(calls));
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_stalled() -> u64 {
    with_plan(|plan| plan.stalled)
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_release() {
    faults::release();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudapool_sim_calls(function: *const c_char) -> u64 {
    // SAFETY: the header asks for NULL or a C string.
    unsafe { select(function) }.map_or(0, Selector::calls)
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_resources(out: Out<Resources>) {
    let driver = lock();
    let (memory, graphs) = (&driver.memory, &driver.graphs);
    let regions = |wanted: fn(&Region) -> bool| memory.regions.values().filter(move |region| wanted(region));
    let count = |wanted| regions(wanted).count() as u64;
    let bytes = |wanted| regions(wanted).map(|region| region.size).sum();
    let resources = Resources {
        allocations: count(|region| matches!(region.kind, Kind::Device | Kind::StreamOrdered { .. })),
        device_bytes: (0..MAX_DEVICES).map(used_on).sum(),
        pinned: count(Region::is_pinned),
        pinned_bytes: bytes(Region::is_pinned),
        managed: count(Region::is_managed),
        managed_bytes: bytes(Region::is_managed),
        arrays: memory.arrays.len() as u64,
        handles: memory.chunks.len() as u64,
        mappings: count(Region::is_mapped),
        reservations: memory.reservations.len() as u64,
        reserved_bytes: memory.reservations.values().sum(),
        imports: count(|region| matches!(region.kind, Kind::Imported { .. })),
        contexts: (0..MAX_CONTEXTS).flat_map(Context::in_slot).count() as u64,
        streams: driver.streams.count() as u64,
        events: driver.events.len() as u64,
        graphs: (graphs.graphs.len() + graphs.executables.len()) as u64,
        user_objects: graphs.objects.len() as u64,
        pending: driver.timelines.pending() as u64,
    };
    put_optional(out, resources);
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_launch(stream: StreamHandle, address: u64, size: u64, access: u32) -> i32 {
    guard(|| {
        let access = access_numbered(access as usize)?;
        THREAD.with(|thread| {
            thread.per_thread_call.set(false);
            ensure(thread.callback.get().is_none(), Error::NOT_PERMITTED)
        })?;
        lock().submit(Stream::from_handle(stream)?, Command::Kernel(Area::linear(address, size), access))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudapool_sim_host_access(address: u64, size: u64, access: u32) -> i32 {
    guard(|| {
        let (access, driver) = (access_numbered(access as usize)?, lock());
        let region = driver.memory.find(address).filter(|region| region.is_on_host() && size <= region.end() - address);
        let Some(region) = region else {
            violation::report(format!(
                "the host {} {size} bytes at {address:#x}, not all pinned or managed",
                access.verb()
            ));
            return Err(Error::INVALID_VALUE);
        };
        // Work that was queued after a callback does not come before it.
        let callback = THREAD.with(|thread| thread.callback.get());
        let ordered = |other: &Use| {
            callback.is_some_and(|ticket| other.ticket > ticket)
                || driver.timelines.is_observed(other.stream, other.ticket)
        };
        let offset = address - region.start;
        let span = Span { physical: region.physical.clone(), range: offset..offset + size, base: region.start };
        if let Some(clash) = describe_clash(&span, access, ordered) {
            violation::report(format!("the host {clash}"));
        }
        Ok(())
    })
}
