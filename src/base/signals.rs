//! Signals are for the program's own threads.

use std::ffi::c_int;
use std::io;
use std::thread::{Builder, JoinHandle};

/// Blocks some signals for this thread, until it is dropped.
pub struct BlockedSignals {
    blocked: libc::sigset_t,
    before: libc::sigset_t,
}

impl BlockedSignals {
    pub fn new(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeros are an empty set, and the pointers are to locals.
        unsafe {
            let [mut blocked, mut before] = std::mem::zeroed();
            for signal in signals {
                libc::sigaddset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Self { blocked, before }
        }
    }

    /// Discards one of them, if any is pending.
    pub fn discard_one(&self) {
        // SAFETY: the pointers are to live values, or null where that is allowed.
        unsafe { libc::sigtimedwait(&self.blocked, std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 }) };
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}

/// Starts a thread that takes no signal. Every thread of the library starts here. Linux shows 15 bytes of `name`.
pub fn spawn_quietly(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // A thread inherits the mask. One that set its own could take a signal first.
    let _blocked = BlockedSignals::new(1..=libc::SIGRTMAX());
    Builder::new().name(name.into()).spawn(work)
}
