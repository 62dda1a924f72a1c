//! Initialisation, error texts, and looking functions up.

use std::ffi::{CStr, c_char};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;

use crate::export::{FORKED, INITIALIZED, base_name, exports};
use crate::memory::Card;
use crate::settings::SETTINGS;
use crate::status::{Error, Out, Status, describe, ensure, need, put, put_optional, valid};
use crate::violation;

const PER_THREAD_FLAG: u64 = 2;

/// `CUdriverProcAddressQueryResult`, less its success.
#[derive(Clone, Copy)]
enum Missing {
    Symbol = 1,
    Version = 2,
}

extern "C" fn in_forked_child() {
    FORKED.store(true, SeqCst);
    INITIALIZED.store(false, SeqCst);
    violation::COUNT.store(0, SeqCst);
}

/// Does what real drivers do while they start, which can trip a library that hooks `dlsym`.
fn look_symbols_up() {
    for name in [c"malloc", c"cuInit", c"cuMemAlloc_v2", c"cuGetProcAddress_v2"] {
        for scope in [libc::RTLD_DEFAULT, libc::RTLD_NEXT] {
            // SAFETY: the name ends in NUL, and the result is not used.
            unsafe { libc::dlsym(scope, name.as_ptr()) };
        }
    }
}

fn look_up(name: &[u8], version: i32, flags: u64) -> Result<usize, Missing> {
    let versions = || {
        super::exports()
            .filter(|export| base_name(export.symbol).as_bytes() == name && export.since <= SETTINGS.version)
    };
    versions().next().ok_or(Missing::Symbol)?;
    let newest = versions().filter(|export| export.since <= version).max_by_key(|export| export.since);
    let [plain, per_thread] = (newest.ok_or(Missing::Version)?.addresses)();
    per_thread.filter(|_| flags == PER_THREAD_FLAG).or(plain).ok_or(Missing::Symbol)
}

/// Stores the function or NULL, and says why it is missing.
///
/// # Safety
/// `name` is NULL or a C string.
unsafe fn get_proc_address(name: *const c_char, out: Out<usize>, version: i32, flags: u64) -> Status<Option<Missing>> {
    valid(!name.is_null() && version <= SETTINGS.version && flags <= PER_THREAD_FLAG)?;
    // SAFETY: the caller's promise.
    let found = look_up(unsafe { CStr::from_ptr(name) }.to_bytes(), version, flags);
    put(out, found.unwrap_or(0))?;
    Ok(found.err())
}

fn put_text(out: Out<*const c_char>, text: Option<*const c_char>) -> Status {
    put(out, text.unwrap_or(std::ptr::null()))?;
    need(text).map(drop)
}

exports!(
    #[export(2000, needs = Library)]
    fn cuInit(flags: u32) -> Status {
        static WATCH_FORKS: Once = Once::new();
        ensure(!FORKED.load(SeqCst), Error::NOT_INITIALIZED)?;
        valid(flags == 0 && SETTINGS.understood)?;
        ensure(SETTINGS.devices > 0, Error::NO_DEVICE)?;
        valid(SETTINGS.card.is_none() || Card::get().is_some())?;
        if SETTINGS.dlsym_in_init {
            look_symbols_up();
        }
        WATCH_FORKS.call_once(|| {
            // SAFETY: the handler only stores to atomics, and the library is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        });
        INITIALIZED.store(true, SeqCst);
        Ok(())
    }

    #[export(2020, needs = Library)]
    fn cuDriverGetVersion(out: Out<i32>) -> Status {
        put(out, SETTINGS.version)
    }

    #[export(6000, needs = Nothing)]
    fn cuGetErrorName(code: i32, out: Out<*const c_char>) -> Status {
        put_text(out, describe(code).map(|(name, _)| name.as_ptr().cast()))
    }

    #[export(6000, needs = Nothing)]
    fn cuGetErrorString(code: i32, out: Out<*const c_char>) -> Status {
        put_text(out, describe(code).map(|(_, text)| text.as_ptr()))
    }

    #[export(11030, needs = Nothing)]
    fn cuGetProcAddress(name: *const c_char, out: Out<usize>, version: i32, flags: u64) -> Status {
        // SAFETY: cuda.h asks for a C string.
        let missing = unsafe { get_proc_address(name, out, version, flags) }?;
        ensure(missing.is_none(), Error::NOT_FOUND)
    }

    #[export(12000, needs = Nothing)]
    fn cuGetProcAddress_v2(name: *const c_char, out: Out<usize>, version: i32, flags: u64, why: Out<u32>) -> Status {
        // SAFETY: cuda.h asks for a C string.
        let missing = unsafe { get_proc_address(name, out, version, flags) }?;
        put_optional(why, missing.map_or(0, |missing| missing as u32));
        Ok(())
    }
);
