//! Runs the pool's real code as shuttle's tasks, on the simulated driver, and checks what must hold in any order.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use parking_lot::Mutex;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner};

use crate::base::scheduled::{SCHEDULER, TASK, Turn};
use crate::base::{Address, Bytes, Result, Size, lone};
use crate::driver::{StreamHandle, driver};
use crate::pool::calls::check::{Moment, check};
use crate::pool::thread::local::task;
use crate::pool::{self, Request, tuned};
use crate::tests::round;

/// For each of the two schedulers.
const SCHEDULES: usize = 150;
/// The prioritising scheduler looks for faults that need up to this many events in a certain order.
const DEPTH: usize = 3;
/// Enough for a stream to outgrow its youth, and so to use the thread caches.
const FREES_TO_AGE: usize = 300;

/// The pool is global, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());
/// The live blocks' starts and ends. Its lock is never held across a switch.
static LIVE: Mutex<BTreeMap<Address, Address>> = Mutex::new(BTreeMap::new());

thread_local!(pub static HAS_HIT: Cell<bool> = const { Cell::new(false) });

/// One of three old streams.
pub fn stream(number: usize) -> Option<StreamHandle> {
    static STREAMS: LazyLock<[usize; 3]> =
        LazyLock::new(|| [(); 3].map(|()| driver().unwrap().create_stream().unwrap().raw() as usize));
    // SAFETY: the streams are never destroyed.
    Some(unsafe { StreamHandle::from_raw(STREAMS[number] as _) })
}

pub fn simulator<F>(name: &CStr) -> F {
    // SAFETY: callers give the signature in cuda.h or cudapool_sim.h.
    let function = unsafe { libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!function.is_null(), "run this under scripts/with-sim");
    // SAFETY: as above.
    unsafe { std::mem::transmute_copy(&function) }
}

/// Allocates as the C interface does, checks that no live block overlaps, and queues a write.
pub fn take(Size(size): Size, stream: Option<StreamHandle>) -> Address {
    let general = || pool::allocate(&Request { size, stream, ..Request::default() }).unwrap();
    let address = tuned::allocate(size, stream).inspect(|_| HAS_HIT.set(true)).unwrap_or_else(general);
    let mut live = LIVE.lock();
    let below = live.range(..address + size).next_back();
    assert!(below.is_none_or(|(_, &end)| end <= address), "{address:#x} overlaps a live block");
    live.insert(address, address + size);
    let launch = simulator::<extern "C" fn(usize, Address, Bytes, c_int) -> c_int>(c"cudapool_sim_launch");
    assert_eq!(launch(stream.map_or(0, |stream| stream.raw() as usize), address, size, 1), 0);
    address
}

/// Frees as the C interface does.
pub fn give(address: Address, stream: Option<StreamHandle>) -> Result<()> {
    LIVE.lock().remove(&address);
    let freed = match stream {
        Some(handle) => tuned::free_async(address, handle).map(Ok),
        None => tuned::free(address),
    };
    freed.unwrap_or_else(|| pool::free(address, stream))
}

pub struct Thread<T>(shuttle::thread::JoinHandle<T>);

/// Starts a task that has caches of its own, and gives them up at its end.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Thread<T> {
    let thread = || {
        TASK.set(usize::from(shuttle::current::me()));
        (work(), task::exit()).0
    };
    Thread(task::aside(|| shuttle::thread::spawn(thread)))
}

impl<T> Thread<T> {
    pub fn join(self) -> T {
        task::aside(|| self.0.join()).unwrap()
    }
}

/// Holds tasks back until all have come.
pub fn meet(barrier: &shuttle::sync::Barrier) {
    task::aside(|| barrier.wait());
}

fn switch(turn: Turn) {
    task::aside(|| match turn {
        Turn::Offered => shuttle::thread::sleep(Default::default()),
        Turn::Needed => shuttle::thread::yield_now(),
    });
}

/// After a failure too the scheduler must go, or this thread's exit would call it and abort all tests.
fn with_scheduler(scenario: fn()) {
    struct Scheduled;
    impl Drop for Scheduled {
        fn drop(&mut self) {
            SCHEDULER.set(None);
        }
    }
    let _scheduled = Scheduled;
    SCHEDULER.set(Some(switch));
    scenario();
}

/// Nothing may be live, lost in a cache or counted twice, and no use of memory may have overtaken another.
fn check_that_the_pool_empties() {
    check(|| Moment::Quiet);
    pool::clear().unwrap();
    let stats = pool::stats(None).unwrap();
    assert_eq!((stats.active_bytes, stats.held_bytes, stats.allocations), (0, 0, stats.frees));
    assert_eq!((stats.spilled_bytes, stats.host_page_bytes, stats.unpooled_bytes), (0, 0, 0));
    assert_eq!(simulator::<extern "C" fn() -> u64>(c"cudapool_sim_violations")(), 0);
}

/// Runs `scenario` once, with the pool to itself. It must free all that it takes.
pub fn without_scheduler(scenario: fn()) {
    let _turn = TURN.lock();
    pool::add_context(None).unwrap();
    scenario();
    check_that_the_pool_empties();
    task::exit();
}

/// Runs `scenario` under many schedules, with this `BACKING`. It must free all that it takes.
pub fn explore(backing: &str, scenario: fn()) {
    let _turn = TURN.lock();
    pool::set_option("BACKING", backing).unwrap();
    simulator::<extern "C" fn()>(c"cudapool_sim_pause")();
    pool::add_context(None).unwrap();
    for stream in (0..3).map(stream) {
        (0..FREES_TO_AGE).for_each(|_| give(take(Size(1), stream), stream).unwrap());
    }
    check_that_the_pool_empties();
    task::exit();

    let run = move || {
        // In half of the runs, the first task to take a lock is the lone thread until another comes.
        if thread_rng().r#gen() {
            lone::restart();
        }
        with_scheduler(scenario);
        lone::end();
        check_that_the_pool_empties();
        task::exit();
    };
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, FailurePersistence::None);
    Runner::new(RandomScheduler::new_from_seed(round(), SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(round(), DEPTH, SCHEDULES), config).run(run);
}
