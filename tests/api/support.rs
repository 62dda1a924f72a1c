//! Each test runs in a process of its own, because the pool and the simulator are global.

use std::ffi::{CStr, c_char, c_int};
use std::process::Command;
use std::sync::Arc;

use cudapool::{Address, Kind};
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaContext, CudaStream};

pub type Outcome = Result<(), Box<dyn std::error::Error>>;
pub type Stream = Arc<CudaStream>;

/// Runs the calling test again in a new process.
pub fn run_again(environment: &[(&str, &str)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let output = command.env("CUDAPOOL_TEST_CHILD", "1").envs(environment.iter().copied()).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed") && !said.contains("cudapool: "), "{said}");
}

pub fn alone(environment: &[(&str, &str)], test: impl FnOnce() -> Outcome) {
    if std::env::var_os("CUDAPOOL_TEST_CHILD").is_some() { test().unwrap() } else { run_again(environment) }
}

/// Gives the test two streams whose work stays pending until something waits for it. Nothing may be live afterwards.
pub fn with_streams(test: impl FnOnce(&Stream, &Stream) -> Outcome) {
    alone(&[], || {
        control::<extern "C" fn()>(c"cudapool_sim_pause")();
        let context = CudaContext::new(0)?;
        test(&context.new_stream()?, &context.new_stream()?)?;
        for kind in Kind::ALL {
            assert_eq!(active(kind), 0, "{kind:?}");
        }
        Ok(context.check_err()?)
    });
}

pub fn active(kind: Kind) -> u64 {
    cudapool::kind_stats(kind, None).unwrap().active_bytes
}

fn control<F>(name: &CStr) -> F {
    // SAFETY: callers give the signature in cudapool_sim.h.
    unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!function.is_null(), "these tests need the simulated driver: run them under scripts/with-sim");
        std::mem::transmute_copy(&function)
    }
}

pub fn calls(function: &CStr) -> u64 {
    control::<extern "C" fn(*const c_char) -> u64>(c"cudapool_sim_calls")(function.as_ptr())
}

/// Queues a stand-in for a kernel that writes these bytes.
pub fn launch(stream: &CudaStream, address: Address, size: usize) {
    let launch = control::<extern "C" fn(CUstream, u64, usize, c_int) -> c_int>(c"cudapool_sim_launch");
    assert_eq!(launch(stream.cu_stream(), address, size, 1), 0);
}
