//! Lets `cudapool run --stats` know that some process of its command allocated.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Names an empty file that `cudapool run` looks at when the command has ended.
const VARIABLE: &str = "_CUDAPOOL_WITNESS";

static REPORTED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn saw_allocation() {
    if !REPORTED.load(Relaxed) {
        report();
    }
}

#[cold]
fn report() {
    REPORTED.store(true, Relaxed);
    // SAFETY: it has no preconditions.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // A set-user-id program must not write where its caller says.
    if let Some(path) = std::env::var_os(VARIABLE).filter(|_| !privileged) {
        // The file is gone if this process has outlived the command, and then nobody is listening.
        let _ = OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(b"."));
    }
}
