//! When memory may be used again: after a shared wait, a release, an export, a graph or a memory pool's free.

use std::ffi::{c_int, c_uint};
use std::num::NonZero;
use std::time::Duration;

use super::{MIB, any_size, churn, pick, spawn_trims};
use crate::driver::driver;
use crate::pool::calls::check::{Moment, check};
use crate::pool::tests::harness::{Thread, explore, give, simulator, spawn, stream, take};
use crate::pool::{self, Arena, marked, stats};

// A thread that joined a wait which had already begun would hand its block on with the write still pending.
#[test]
fn a_shared_wait_covers_the_work_of_each_thread() {
    explore("segments", || {
        let worker = |own: usize| {
            give(take(MIB * 3, stream(own)), None).unwrap();
            give(take(MIB * 3, stream((own + 1) % 3)), None).unwrap();
        };
        [0, 1, 2].map(|own| spawn(move || worker(own))).into_iter().for_each(Thread::join);
    });
}

// The driver gives the address out again before the trim has come back from its free.
#[test]
fn a_new_segment_may_take_the_address_of_one_that_is_going() {
    explore("segments", || {
        give(take(MIB * 3, None), None).unwrap();
        let trims = spawn_trims(1);
        for _ in 0..3 {
            let block = take(MIB * 3, None);
            check(|| Moment::Busy);
            give(block, None).unwrap();
        }
        trims.join();
    });
}

#[test]
fn racing_exports_agree_and_their_loan_ends() {
    explore("auto", || {
        let home = pick(&[stream(0), None]);
        let block = take(any_size(), home);
        let exporters = [(); 2].map(|()| spawn(move || pool::ipc_get_handle(block).unwrap()));
        let (worker, trims) = (spawn(move || churn(2, home)), spawn_trims(2));
        let [first, second] = exporters.map(Thread::join);
        assert_eq!(first, second);
        give(block, home).unwrap();
        [worker, trims].into_iter().for_each(Thread::join);
    });
}

// The graph runs beside the worker's pending writes, so the order checker sees any byte that both have.
#[test]
fn an_arena_keeps_its_scratch_from_other_threads() {
    const RELAXED: c_uint = 2;
    explore("auto", || {
        let (worker, trims) = (spawn(|| churn(3, stream(0))), spawn_trims(1));
        let (capturing, mut graph, mut executable) = (stream(2).unwrap(), 0, 0);
        let raw = capturing.raw() as usize;
        pool::capture_begin();
        assert_eq!(simulator::<extern "C" fn(usize, c_uint) -> c_int>(c"cuStreamBeginCapture_v2")(raw, RELAXED), 0);
        pool::use_arena(Some(&Arena::unique()), capturing).unwrap();
        churn(3, Some(capturing));
        assert_eq!(simulator::<extern "C" fn(usize, &mut usize) -> c_int>(c"cuStreamEndCapture")(raw, &mut graph), 0);
        pool::capture_end().unwrap();
        let instantiate = simulator::<extern "C" fn(&mut usize, usize, u64) -> c_int>(c"cuGraphInstantiateWithFlags");
        assert_eq!(instantiate(&mut executable, graph, 0), 0);
        assert_eq!(simulator::<extern "C" fn(usize, usize) -> c_int>(c"cuGraphLaunch")(executable, raw), 0);
        [worker, trims].into_iter().for_each(Thread::join);

        driver().unwrap().synchronize_context().unwrap();
        for (destroy, handle) in [(c"cuGraphDestroy", graph), (c"cuGraphExecDestroy", executable)] {
            assert_eq!(simulator::<extern "C" fn(usize) -> c_int>(destroy)(handle), 0);
        }
        // The driver reports the graph's end on a thread that is not scheduled.
        while pool::clear().and_then(|()| stats(None)).unwrap().graph_bytes > 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
    });
}

#[test]
fn a_block_keeps_the_mark_of_its_memory_pool() {
    explore("auto", || {
        let shared = stream(0).unwrap();
        let pair = move |mark| {
            let size = any_size().0;
            let block = marked::allocate_marked(size, shared, mark).unwrap().unwrap().get();
            match marked::try_free(block, shared) {
                Some(found) => assert_eq!(found, (mark, size)),
                None => pool::free(block, Some(shared)).unwrap(),
            }
        };
        let workers = [1, 2].map(|mark| spawn(move || (0..3).for_each(|_| pair(NonZero::new(mark).unwrap()))));
        let trims = spawn_trims(1);
        workers.into_iter().chain([trims]).for_each(Thread::join);
    });
}
