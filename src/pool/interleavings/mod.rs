//! Races between thread caches, frees, trims, thread exits and statistics, under schedules that shuttle chooses.

mod harness;

use shuttle::rand::{Rng, thread_rng};

use super::{Place, retain, stats, trim};
use crate::base::{Bytes, Code, KIB, MIB};
use crate::driver::{StreamHandle, driver};
use harness::{Thread, explore, give, spawn, stream, take};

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
    explore(|| {
        let workers = [stream(0), pick(&[stream(0), stream(1), None])].map(|stream| spawn(move || churn(4, stream)));
        let trims = spawn_trims(2);
        workers.into_iter().chain([trims]).for_each(Thread::join);
    });
}

#[test]
fn a_cache_is_drained_while_it_fills_and_overflows() {
    explore(|| {
        let stream = pick(&[stream(0), None]);
        let blocks = [KIB, MIB, 2 * KIB, MIB, MIB, 4 * KIB, MIB, MIB].map(|size| take(size, stream));
        let drains = spawn(|| (0..6).for_each(|_| super::registry::pools().for_each(super::Pool::drain_caches)));
        blocks.into_iter().for_each(|block| give(block, stream).unwrap());
        drains.join();
    });
}

#[test]
fn blocks_are_freed_by_other_threads_on_other_streams() {
    explore(|| {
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

#[test]
fn racing_frees_succeed_once_for_each_reference() {
    explore(|| {
        let home = pick(&[stream(0), None]);
        let block = take(any_size(), home);
        driver().unwrap().synchronize_context().unwrap();
        let retainer = pick(&[false, true]).then(|| spawn(move || retain(block).is_ok()));
        let freers = [home, home, pick(&[stream(1), None])].map(|stream| {
            spawn(move || {
                // It opens the fast path. A block of this call could reuse the address, and make a second free right.
                super::local::slot(super::binding::current_pool().unwrap(), None);
                stream.map(super::order::resolve).transpose().unwrap();
                give(block, stream).map_err(|error| assert_eq!(error.code(), Code::INVALID_VALUE)).is_ok()
            })
        });
        let frees = freers.map(Thread::join).into_iter().filter(|&freed| freed).count();
        let references = 1 + usize::from(retainer.is_some_and(Thread::join));
        assert_eq!(frees, references);
    });
}

#[test]
fn counters_neither_lose_nor_repeat_a_call() {
    const EACH: u64 = 3;
    explore(|| {
        let first = stats(None).unwrap();
        let workers = [stream(0), None].map(|stream| spawn(move || churn(EACH, stream)));
        let mut last = first;
        for _ in 0..8 {
            let now = stats(None).unwrap();
            assert!((last.allocations..=first.allocations + 2 * EACH).contains(&now.allocations));
            assert!((last.frees..=first.frees + 2 * EACH).contains(&now.frees));
            assert!(now.active_bytes <= 2 * 3 * MIB, "each thread holds one block at most");
            last = now;
        }
        workers.into_iter().for_each(Thread::join);
        assert_eq!(stats(None).unwrap().allocations, first.allocations + 2 * EACH);
    });
}
