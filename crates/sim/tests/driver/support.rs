//! Loads the simulator, and gives each test a process of its own.

use std::ffi::{CStr, CString, c_char};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const READ: u64 = 0;
pub const WRITE: u64 = 1;
pub const NOT_READY: i32 = 600;
pub const PER_THREAD: u64 = 2;
/// Set in a test's own process.
const INSIDE: &str = "CUDAPOOL_SIM_TEST_PROCESS";

static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap().with_file_name("libcudapool_sim.so");
    let name = CString::new(path.to_str().unwrap()).unwrap();
    // SAFETY: the name ends in NUL.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "cannot load {path:?}");
    library as usize
});

pub fn symbol(name: &str) -> u64 {
    let text = CString::new(name).unwrap();
    // SAFETY: the library stays loaded, and the name ends in NUL.
    let address = unsafe { libc::dlsym(*LIBRARY as *mut _, text.as_ptr()) };
    assert!(!address.is_null(), "{name} is not exported");
    address as u64
}

/// Calls a function whose arguments and result are integers or pointers.
pub fn call(name: &str, given: &[u64]) -> u64 {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: six such arguments travel in registers, and a function ignores those that it does not take.
    let function: extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64 = unsafe { std::mem::transmute(symbol(name)) };
    function(a, b, c, d, e, f)
}

/// The call's status.
macro_rules! status {
    ($name:ident($($argument:expr),*)) => {
        $crate::support::call(stringify!($name), &[$($argument as u64),*]) as i32
    };
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!(status!($($call)*), 0, stringify!($($call)*))
    };
}

/// Makes a call that must succeed, and gives what it stored through its first argument.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = 0u64;
        ok!($name(&raw mut out $(, $argument)*));
        out
    }};
}

/// Starts this test anew in a child process, and gives the outcome. In that child it gives `None`.
pub fn in_child(settings: &[(&str, &str)]) -> Option<Output> {
    if std::env::var_os(INSIDE).is_none() {
        return Some(
            this_test()
                .envs(settings.iter().map(|(name, value)| (format!("CUDAPOOL_SIM_{name}"), value)))
                .output()
                .unwrap(),
        );
    }
    // SAFETY: it only sets a timer, which ends a test that hangs.
    unsafe { libc::alarm(60) };
    None
}

pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(INSIDE, "1");
    command
}

/// Runs `test` on a driver of its own. It fails if it leaves a violation.
pub fn isolated(settings: &[(&str, &str)], test: impl FnOnce()) {
    let Some(output) = in_child(settings) else { return test() };
    assert!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
}

/// The same, with device 0 current.
pub fn on_device(settings: &[(&str, &str)], test: impl FnOnce()) {
    isolated(settings, || {
        use_device(0);
        test();
    });
}

pub fn use_device(device: u64) -> u64 {
    ok!(cuInit(0));
    let context = get!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
    context
}

/// Runs `body` on a new thread that has device 0 current.
pub fn on_other_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            use_device(0);
            body()
        });
        thread.join().unwrap()
    })
}

pub fn text(pointer: u64) -> String {
    // SAFETY: the simulator gave this C string to this thread just now.
    unsafe { CStr::from_ptr(pointer as *const c_char) }.to_str().unwrap().into()
}

/// Checks that exactly one violation was reported, and forgets it.
#[track_caller]
pub fn expect_violation(words: &str) {
    let message = text(call("cudapool_sim_last_violation", &[]));
    assert_eq!(call("cudapool_sim_violations", &[]), 1, "{message}");
    assert!(message.contains(words), "{message}");
    call("cudapool_sim_reset_violations", &[]);
}

pub fn pause() {
    call("cudapool_sim_pause", &[]);
}

pub fn resume() {
    call("cudapool_sim_resume", &[]);
}

pub fn resources() -> [u64; 18] {
    let mut counts = [0; 18];
    call("cudapool_sim_resources", &[&raw mut counts as u64]);
    counts
}

pub fn new_stream() -> u64 {
    get!(cuStreamCreate(1))
}

pub fn recorded_event(stream: u64) -> u64 {
    let event = get!(cuEventCreate(2));
    ok!(cuEventRecord(event, stream));
    event
}

pub fn stream_id(stream: u64) -> u64 {
    let mut id = 0u64;
    ok!(cuStreamGetId(stream, &raw mut id));
    id
}

pub fn write_on(stream: u64, address: u64) {
    ok!(cudapool_sim_launch(stream, address, 512, WRITE));
}

pub fn download(address: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    ok!(cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, size));
    bytes
}

/// Holds a stream until 1 is stored in the result.
pub fn gate(stream: u64) -> &'static AtomicU32 {
    let word = get!(cuMemAllocHost_v2(4));
    ok!(cuStreamWaitValue32_v2(stream, word, 1, 0));
    // SAFETY: the pinned word is never freed.
    let word = unsafe { AtomicU32::from_ptr(word as *mut u32) };
    word.store(0, SeqCst);
    word
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A `CUmemAllocationProp` for device 0.
pub const ON_DEVICE_0: [u32; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

/// The same, with export by file descriptor and RDMA.
pub const SHAREABLE_RDMA: [u32; 8] = [1, 1, 1, 0, 0, 0, 1 << 8, 0];

pub fn new_chunk(size: u64) -> u64 {
    get!(cuMemCreate(size, ON_DEVICE_0.as_ptr(), 0))
}

/// Maps a chunk, and lets device 0 read and write it.
pub fn map(address: u64, size: u64, chunk: u64) {
    ok!(cuMemMap(address, size, 0, chunk, 0));
    ok!(cuMemSetAccess(address, size, [1u32, 0, 3].as_ptr(), 1));
}

pub fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/statm").unwrap();
    status.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}
