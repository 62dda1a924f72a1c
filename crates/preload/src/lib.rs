//! `libcudapool_preload.so`: routes an unmodified program's CUDA allocations to `libcudapool.so`.
//!
//! nvcc links the CUDA runtime statically, so the place to interpose is the driver. A program reaches the driver
//! by linking it, by `dlsym` or by `cuGetProcAddress`; all three lead to the table in `exports`.
//! `linking` keeps other libraries that use the driver's names working.
//!
//! Two rules hold throughout. A call that the pool cannot serve exactly as the driver would, a bad one included,
//! goes to the driver, so the program sees the driver's own answer. And no lock is held across a call into the
//! driver, the pool or the dynamic loader, since any of them may call back.

#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the preload needs Linux with glibc, on x86-64 or AArch64");

#[cfg(test)]
#[path = "../../../src/driver/table/abi.rs"]
mod abi;
mod allocate;
mod capture;
mod context;
mod cuda;
#[cfg(test)]
mod declarations;
mod driver;
mod exports;
mod fork;
mod free;
mod ipc;
mod launch;
mod linking;
mod loader;
mod managed;
#[expect(dead_code, reason = "only the library needs the barrier itself")]
#[path = "../../../src/base/membarrier.rs"]
mod membarrier;
mod memory_pool;
#[path = "../../../src/options/off.rs"]
mod off;
mod pointer;
mod pool;
mod pressure;
mod stream;
mod turn;
mod unpooled;
mod witness;

use std::fmt::Display;

/// Prints one line on standard error. Unlike `eprintln!`, it cannot panic, and takes no lock for a child to inherit.
fn warn(message: impl Display) {
    let line = format!("cudapool: {message}\n");
    // SAFETY: the text outlives the call.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}
