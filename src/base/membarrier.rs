//! The kernel's barrier across all threads of a process. The preload compiles this file too.

const PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

fn membarrier(command: libc::c_int) -> std::io::Result<()> {
    // SAFETY: it takes no pointers.
    match unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// The first call takes 10 to 30 ms in a process with several threads, as any under CUDA is. Otherwise it is free.
pub fn register() -> std::io::Result<()> {
    membarrier(REGISTER_PRIVATE_EXPEDITED)
}

/// Puts a memory barrier into every running thread.
pub fn in_all_threads() -> std::io::Result<()> {
    membarrier(PRIVATE_EXPEDITED)
}
