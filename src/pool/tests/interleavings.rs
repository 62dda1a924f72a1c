//! Races between the pool's threads, under schedules that shuttle chooses.

mod helper;
mod limits;
mod reuse;

use std::ffi::{c_int, c_uint};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::Barrier;

use super::harness::{HAS_HIT, Thread, explore, give, meet, simulator, spawn, stream, take};
use crate::base::scheduled::{self, Turn};
use crate::base::{Code, Kind, Size, lone};
use crate::driver::{StreamHandle, driver};
use crate::pool::contexts::binding::current_pool;
use crate::pool::contexts::resolve::resolve;
use crate::pool::policy::dispose::collect;
use crate::pool::registry::pools::pools;
use crate::pool::thread::cache::{bid_for_lone_mode, drain_caches};
use crate::pool::thread::local;
use crate::pool::{self, Limit, Place, retain, stats, trim};

const KIB: Size = Size::kib(1);
const MIB: Size = Size::mib(1);

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

/// One that is cached by threads, one of which a few fill a cache, or one that goes straight to the pool.
fn any_size() -> Size {
    pick(&[KIB, KIB, MIB, MIB * 3])
}

/// Allocates and frees this many blocks, each before the next.
fn churn(count: u64, stream: Option<StreamHandle>) {
    (0..count).for_each(|_| give(take(any_size(), stream), stream).unwrap());
}

fn spawn_trims(count: usize) -> Thread<()> {
    spawn(move || (0..count).for_each(|_| trim(Place::Current, 0).unwrap()))
}

#[test]
fn trims_race_with_hits_and_thread_exits() {
    explore("auto", || {
        let workers = [stream(0), pick(&[stream(0), stream(1), None])].map(|stream| spawn(move || churn(4, stream)));
        let trims = spawn_trims(2);
        workers.into_iter().chain([trims]).for_each(Thread::join);
    });
}

#[test]
fn a_cache_is_drained_while_it_fills_and_overflows() {
    explore("auto", || {
        let stream = pick(&[stream(0), None]);
        let blocks = [KIB, MIB, KIB * 2, MIB, MIB, KIB * 4, MIB, MIB].map(|size| take(size, stream));
        let drains = spawn(|| (0..6).for_each(|_| pools().for_each(drain_caches)));
        blocks.into_iter().for_each(|block| give(block, stream).unwrap());
        drains.join();
    });
}

#[test]
fn blocks_are_freed_by_other_threads_on_other_streams() {
    explore("auto", || {
        let blocks = [(); 4].map(|()| take(any_size(), stream(0)));
        driver().unwrap().synchronize_context().unwrap();
        let consumers = [(0, stream(1)), (2, pick(&[stream(0), stream(2), None]))].map(|(first, stream)| {
            spawn(move || {
                for &block in &blocks[first..first + 2] {
                    give(block, stream).unwrap();
                    churn(1, stream);
                }
            })
        });
        let trims = spawn_trims(1);
        churn(3, stream(0));
        consumers.into_iter().chain([trims]).for_each(Thread::join);
    });
}

// With pages, the message for a bad free would search far for a block around it, and drown the race in switches.
#[test]
fn racing_frees_succeed_once_for_each_reference() {
    explore("segments", || {
        let home = pick(&[stream(0), None]);
        let block = take(any_size(), home);
        driver().unwrap().synchronize_context().unwrap();
        let start = Arc::new(Barrier::new(3));
        let racers = [home, home, pick(&[stream(1), None])].map(|stream| {
            let (start, retains) = (start.clone(), pick(&[false, false, true]));
            spawn(move || {
                // Opens the tuned path with no allocation, which could reuse the address and make a second free right.
                let (pool, context) = current_pool().unwrap();
                local::unordered_cache(pool, context).unwrap();
                stream.map(resolve).transpose().unwrap();
                meet(&start);
                let references = if retains { retain(block).map(|()| 1) } else { give(block, stream).map(|()| -1) };
                references.inspect_err(|error| assert_eq!(error.code(), Code::INVALID_VALUE)).unwrap_or(0)
            })
        });
        let left = 1 + racers.map(Thread::join).iter().sum::<i32>();
        assert!(left >= 0);
        (0..left).for_each(|_| give(block, None).unwrap());
        assert!(give(block, None).is_err());
    });
}

#[test]
fn counters_neither_lose_nor_repeat_a_call() {
    const EACH: u64 = 3;
    explore("auto", || {
        let first = stats(None).unwrap();
        let workers = [stream(0), None].map(|stream| spawn(move || churn(EACH, stream)));
        let mut last = first;
        loop {
            // Each worker's counters are listed until the last step of its exit.
            let is_over =
                last.frees == first.frees + 2 * EACH && pools().all(|pool| !pool.lock().counts_mut().has_threads());
            let now = stats(None).unwrap();
            assert!((last.allocations..=first.allocations + 2 * EACH).contains(&now.allocations));
            assert!((last.frees..=first.frees + 2 * EACH).contains(&now.frees));
            assert!(Size(now.active_bytes) <= MIB * 4 * 2, "each thread holds one block at most");
            last = now;
            if is_over {
                break;
            }
            scheduled::give(Turn::Needed);
        }
        workers.into_iter().for_each(Thread::join);
        assert_eq!(last.allocations, first.allocations + 2 * EACH);
    });
}

// The second thread calls at any point of the first one's hits, and both then use the same heap and free lists.
#[test]
fn a_second_thread_joins_a_lone_one() {
    explore("auto", || {
        let (pool, handed_over) = (current_pool().unwrap().0, take(KIB, stream(0)));
        let start = Arc::new(Barrier::new(2));
        let second = spawn({
            let start = start.clone();
            move || {
                meet(&start);
                (0..thread_rng().gen_range(0..60)).for_each(|_| scheduled::give(Turn::Needed));
                // The quickest way to the pool's lock, which a large block's hit skips while its thread is alone.
                drop(pool.lock());
                pools().for_each(drain_caches);
                give(handed_over, stream(0)).unwrap();
                churn(2, stream(0));
            }
        });
        give(take(MIB * 3, stream(0)), stream(0)).unwrap();
        HAS_HIT.set(false);
        give(take(MIB * 3, stream(0)), stream(0)).unwrap();
        assert!(HAS_HIT.get(), "scheduled tasks do not get onto the tuned path");
        meet(&start);
        let blocks = [MIB * 3, KIB, KIB].map(|size| take(size, stream(0)));
        blocks.into_iter().for_each(|block| give(block, stream(0)).unwrap());
        second.join();
    });
}

// The helper comes and goes at any point of the lone thread's hits, and now and then a third thread comes too.
#[test]
fn the_helper_only_pauses_a_lone_thread() {
    explore("auto", || {
        let pool = current_pool().unwrap().0;
        give(take(MIB * 3, stream(0)), stream(0)).unwrap();
        let is_lone = || lone::Section::lone(lone::ThreadId::current()).is_some();
        let (was_lone, has_third) = (is_lone(), thread_rng().gen_ratio(1, 4));
        let visit = move || {
            (0..thread_rng().gen_range(0..40)).for_each(|_| scheduled::give(Turn::Needed));
            move || (drop(pool.lock()), drain_caches(pool)).1
        };
        let helper = spawn(move || (0..2).for_each(|_| lone::paused(visit())));
        let third = has_third.then(|| spawn(move || visit()()));
        let blocks = [MIB * 3, KIB, MIB * 3, KIB].map(|size| take(size, stream(0)));
        blocks.into_iter().for_each(|block| give(block, stream(0)).unwrap());
        third.into_iter().chain([helper]).for_each(Thread::join);
        assert_eq!(is_lone(), was_lone && !has_third);
    });
}

// Two threads bid between their hits, on one heap, while a third takes the locks and frees the same block as one of them.
#[test]
fn threads_win_the_lone_mode_from_each_other() {
    static WINS: AtomicUsize = AtomicUsize::new(0);
    explore("auto", || {
        let (pool, contested) = (current_pool().unwrap().0, take(pick(&[KIB, MIB * 3]), stream(0)));
        driver().unwrap().synchronize_context().unwrap();
        let dawdle = |most| (0..thread_rng().gen_range(0..most)).for_each(|_| scheduled::give(Turn::Needed));
        let bid = || {
            (0..2).for_each(|_| bid_for_lone_mode(0));
            WINS.fetch_add(lone::Section::lone(lone::ThreadId::current()).is_some().into(), Relaxed);
        };
        // Nothing is allocated until all have tried, since the address could then be freed twice rightly.
        let tried = Arc::new(Barrier::new(3));
        let racers = [true, true, false].map(|bids| {
            let tried = tried.clone();
            spawn(move || {
                resolve(stream(0).unwrap()).unwrap();
                dawdle(40);
                bids.then(bid);
                let has_freed = give(contested, stream(0)).is_ok();
                meet(&tried);
                for _ in 0..3 {
                    dawdle(40);
                    if bids {
                        bid()
                    } else {
                        drain_caches(pool)
                    }
                    churn(1, stream(0));
                }
                usize::from(has_freed)
            })
        });
        assert_eq!(racers.map(Thread::join).iter().sum::<usize>(), 1);
    });
    assert!(WINS.load(Relaxed) > 0, "no bid has won");
}

#[test]
fn an_announced_capture_survives_any_free() {
    const RELAXED: c_uint = 2;
    explore("auto", || {
        let frees = spawn(|| (0..4).for_each(|_| give(take(KIB, None), None).unwrap()));
        let (capturing, mut graph) = (stream(2).unwrap().raw() as usize, 0);
        let begin = simulator::<extern "C" fn(usize, c_uint) -> c_int>(c"cuStreamBeginCapture_v2");
        let end = simulator::<extern "C" fn(usize, &mut usize) -> c_int>(c"cuStreamEndCapture");
        for _ in 0..40 {
            (0..thread_rng().gen_range(0..20)).for_each(|_| scheduled::give(Turn::Needed));
            pool::capture_begin();
            assert_eq!(begin(capturing, RELAXED), 0);
            scheduled::give(Turn::Needed);
            assert_eq!(end(capturing, &mut graph), 0);
            pool::capture_end().unwrap();
        }
        frees.join();
    });
}

// The limit has room for what is live, but only once the cached memory has gone back, which the trim may be doing.
#[test]
fn requests_that_fit_under_a_limit_succeed_and_never_pass_it() {
    const LIMIT: Size = Size::mib(8);
    explore("segments", || {
        let set_limit = |value| pool::set_limit(Kind::Device, None, Limit::Held, value).unwrap();
        set_limit(LIMIT.0);
        [(); 4].map(|()| take(MIB * 2, None)).into_iter().for_each(|block| give(block, None).unwrap());
        pool::reset_peaks(Place::Current).unwrap();
        let takers = [(); 2].map(|()| spawn(|| take(MIB * 4, None)));
        let trims = spawn_trims(1);
        let blocks = takers.map(Thread::join);
        trims.join();
        assert_eq!(current_pool().unwrap().0.budget(Kind::Device).peak(), LIMIT);
        blocks.into_iter().for_each(|block| give(block, None).unwrap());
        set_limit(u64::MAX);
    });
}

// Parking a block asks its other stream for an event, while that stream's thread may be recording one too early.
#[test]
fn a_request_for_an_event_is_never_lost() {
    explore("auto", || {
        let (pool, other) = (current_pool().unwrap().0, stream(1).unwrap());
        let blocks = [(); 2].map(|()| take(MIB * 3, stream(0)));
        blocks.iter().for_each(|&block| pool::record_stream(block, other).unwrap());
        give(blocks[0], stream(0)).unwrap();
        let recorder = spawn(move || drop(resolve(other).unwrap()));
        give(blocks[1], stream(0)).unwrap();
        recorder.join();
        resolve(other).unwrap();
        [stream(0), stream(1)].into_iter().flatten().for_each(|it| driver().unwrap().synchronize_stream(it).unwrap());
        collect(pool);
        assert_eq!(pool.lock().parking().iter().count(), 0);
    });
}
