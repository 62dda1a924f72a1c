//! The full snapshot.

use std::ffi::{CString, c_char};

use super::boundary::{Out, guard};
use super::types::*;
use crate::pool;

/// The whole state of the pool as JSON: options, limits, statistics, and every driver allocation and block. It takes
/// time in proportion to the blocks, and makes no driver call. Give the text to `pool_snapshot_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_snapshot(json: *mut *mut c_char) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(json, "json")? };
        out.set(std::ptr::null_mut());
        out.set(CString::new(pool::snapshot()?).expect("JSON escapes every NUL").into_raw());
        Ok(())
    })
}

/// Frees the text of `pool_snapshot`, whose length must be unchanged. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_snapshot_free(json: *mut c_char) {
    if !json.is_null() {
        // SAFETY: the caller passes what `pool_snapshot` gave it, once.
        drop(unsafe { CString::from_raw(json) });
    }
}
