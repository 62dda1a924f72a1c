//! What every export does: stop panics, keep the last message, and read C's arguments.

use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::types::*;
use crate::base::{Code, Device, Error, Kind, Result, invalid};
use crate::driver::StreamHandle;
use crate::observe::LastingText;
use crate::pool::Place;

const LONGEST_MESSAGE: usize = 2047;

// A plain array has no destructor, so it still works while the thread or the process is ending.
thread_local!(static LAST_ERROR: UnsafeCell<[u8; LONGEST_MESSAGE + 1]> = const { UnsafeCell::new([0; LONGEST_MESSAGE + 1]) });

/// Every export goes through here.
#[inline(always)]
pub(super) fn guard(call: impl FnOnce() -> Result<()>) -> pool_status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => POOL_SUCCESS,
        Ok(Err(error)) => report(error),
        Err(panic) => report_panic(panic),
    }
}

#[cold]
fn report_panic(panic: Box<dyn std::any::Any + Send>) -> pool_status {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    report(Error::new(Code::UNKNOWN, format!("internal error in cudapool: {}", text.unwrap_or("a panic"))))
}

#[cold]
fn report(error: Error) -> pool_status {
    let message = error.message();
    let length = (0..=message.len().min(LONGEST_MESSAGE)).rfind(|&end| message.is_char_boundary(end)).unwrap_or(0);
    LAST_ERROR.with(|last| {
        // SAFETY: the buffer is this thread's, and no Rust reference to it outlives this block.
        let last = unsafe { &mut *last.get() };
        last[..length].copy_from_slice(&message.as_bytes()[..length]);
        last[length] = 0;
    });
    error.code().0
}

/// This thread's last failure, in words; "" if it has had none. The text changes with the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn pool_last_error() -> *const c_char {
    LAST_ERROR.with(|last| last.get().cast())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn pool_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Where a result goes. Callers may pass uninitialised memory, so it is only ever written.
pub(super) struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` must be null or valid for writes for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T, what: &str) -> Result<Self> {
        if pointer.is_null() { Err(is_null(what)) } else { Ok(Self(pointer)) }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: vouched for when this was made.
        unsafe { self.0.write(value) }
    }
}

impl<T> Out<*mut T> {
    /// Stores a new block's address, or NULL if there is none.
    #[inline(always)]
    pub fn set_block(&self, address: Result<u64>) -> Result<()> {
        self.set(*address.as_ref().unwrap_or(&0) as *mut T);
        address.map(drop)
    }
}

#[cold]
fn is_null(what: &str) -> Error {
    invalid(format!("the argument `{what}` is NULL"))
}

/// # Safety
/// `pointer` must be null or point to a valid `T` for the call.
pub(super) unsafe fn input<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: passed on from the caller.
    unsafe { pointer.as_ref() }.ok_or_else(|| is_null(what))
}

/// # Safety
/// `pointer` must be null or a NUL-terminated string that lasts for the call.
pub(super) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<Cow<'a, str>> {
    // SAFETY: passed on from the caller.
    unsafe { input(pointer, what).map(|_| CStr::from_ptr(pointer).to_string_lossy()) }
}

/// Like `text`, with NULL read as no text.
///
/// # Safety
/// As for `text`.
pub(super) unsafe fn optional_text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return Cow::default();
    }
    // SAFETY: passed on from the caller.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

pub(super) fn c_label(label: Option<&'static LastingText>) -> *const c_char {
    label.map_or(c"", LastingText::c_text).as_ptr()
}

/// # Safety
/// `raw` must be a stream that lives for the call.
#[inline(always)]
pub(super) unsafe fn stream(raw: *mut CUstream_st) -> StreamHandle {
    // SAFETY: passed on from the caller.
    unsafe { StreamHandle::from_raw(raw.cast()) }
}

pub(super) fn kind(number: pool_kind) -> Result<Kind> {
    let known = usize::try_from(number).ok().and_then(|number| Kind::ALL.get(number).copied());
    known.ok_or_else(|| invalid(format!("{number} is not a POOL_KIND")))
}

/// `None` is the current device. Other numbers are checked where they are used.
pub(super) fn device(number: c_int) -> Option<Device> {
    (number != POOL_CURRENT_DEVICE).then_some(Device(number))
}

pub(super) fn place(number: c_int) -> Place {
    if number == POOL_HOST { Place::Host } else { device(number).map_or(Place::Current, Place::Device) }
}

pub(super) fn c_device(device: Option<Device>) -> c_int {
    device.map_or(POOL_HOST, |device| device.0)
}

/// The pointer that a C callback wants back.
#[derive(Clone, Copy)]
pub(super) struct UserData(pub *mut std::ffi::c_void);

// SAFETY: it is only passed back to its owner, who is told that callbacks run on any thread.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub fn get(self) -> *mut std::ffi::c_void {
        self.0
    }
}
