//! Races between thread caches, frees, trims, thread exits and statistics, under schedules that shuttle chooses.

pub(super) mod harness;

use std::sync::Arc;

use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::Barrier;

use super::binding::current_pool;
use super::registry::pools;
use super::{Place, Pool, local, order, retain, stats, trim};
use crate::base::scheduled::{self, Turn};
use crate::base::{Bytes, Code, KIB, MIB};
use crate::driver::{StreamHandle, driver};
use harness::{Thread, explore, give, meet, spawn, stream, take};

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

/// One that is cached by threads, one of which a few fill a cache, or one that goes straight to the pool.
fn any_size() -> Bytes {
    pick(&[KIB, KIB, MIB, 3 * MIB])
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
        let blocks = [KIB, MIB, 2 * KIB, MIB, MIB, 4 * KIB, MIB, MIB].map(|size| take(size, stream));
        let drains = spawn(|| (0..6).for_each(|_| pools().for_each(Pool::drain_caches)));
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
                // Opens the fast path with no allocation, which could reuse the address and make a second free right.
                local::slot(current_pool().unwrap(), None);
                stream.map(order::resolve).transpose().unwrap();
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
            // Each worker's tally is listed until the last step of its exit.
            let is_over = last.frees == first.frees + 2 * EACH && pools().all(|pool| pool.lock().tallies.is_empty());
            let now = stats(None).unwrap();
            assert!((last.allocations..=first.allocations + 2 * EACH).contains(&now.allocations));
            assert!((last.frees..=first.frees + 2 * EACH).contains(&now.frees));
            assert!(now.active_bytes <= 2 * 3 * MIB, "each thread holds one block at most");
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
