//! Reports what a program did wrong, and makes the process fail for it.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::settings::{OnViolation, SETTINGS};

const EXIT_STATUS: c_int = 86;
const MOST_PRINTED: u64 = 100;

pub static COUNT: AtomicU64 = AtomicU64::new(0);
pub static LAST: Mutex<String> = Mutex::new(String::new());
static EXIT_HANDLER_SET: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn print(message: &str) {
    // A closed stderr leaves nowhere to complain.
    let _ = std::io::stderr().write_all(format!("cudapool-sim: {message}\n").as_bytes());
}

pub fn report(message: String) {
    if COUNT.fetch_add(1, SeqCst) < MOST_PRINTED {
        print(&format!("violation: {message}"));
    }
    *LAST.lock() = message;
    match SETTINGS.on_violation {
        OnViolation::Abort => std::process::abort(),
        OnViolation::Fail if !EXIT_HANDLER_SET.swap(true, SeqCst) => {
            on_exit(fail_the_process, std::ptr::null_mut());
        }
        OnViolation::Fail | OnViolation::Print => {}
    }
}

extern "C" fn fail_the_process(status: c_int, _: *mut c_void) {
    // A violation in a later exit handler sets this one again.
    EXIT_HANDLER_SET.store(false, SeqCst);
    let count = COUNT.load(SeqCst);
    if status == 0 && count > 0 {
        print(&format!("exiting with status {EXIT_STATUS} for {count} violation(s)"));
        // SAFETY: glibc lets an exit handler call exit: the remaining handlers run, and the last status counts.
        unsafe { libc::exit(EXIT_STATUS) }
    }
}
