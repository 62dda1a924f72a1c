//! Spilled and unpooled memory, which meet the pool's at a limit.

use super::{MIB, churn, pick, spawn_trims};
use crate::base::{Kind, Size};
use crate::observe::Unpooled;
use crate::pool::contexts::binding::current_pool;
use crate::pool::tests::harness::{Thread, explore, give, spawn, stream, take};
use crate::pool::{self, Limit, Place, count_unpooled, reserve_unpooled, stats};

fn within(limit: Size, scenario: impl FnOnce()) {
    let set_limit = |value| pool::set_limit(Kind::Device, None, Limit::Held, value).unwrap();
    set_limit(limit.0);
    pool::reset_peaks(Place::Current).unwrap();
    scenario();
    assert_eq!(current_pool().unwrap().0.budget(Kind::Device).peak(), limit);
    set_limit(u64::MAX);
}

#[test]
fn threads_spill_beside_a_trim() {
    explore("auto", || {
        pool::set_option("SPILL", "64M").unwrap();
        within(MIB * 4, || {
            let filler = take(MIB * 4, None);
            let workers = [stream(0), pick(&[stream(1), None])].map(|stream| spawn(move || churn(2, stream)));
            let (trims, spilled) = (spawn_trims(1), take(MIB * 3, stream(2)));
            assert!(stats(None).unwrap().spilled_bytes > 0);
            give(filler, None).unwrap();
            give(spilled, stream(2)).unwrap();
            workers.into_iter().chain([trims]).for_each(Thread::join);
        });
        pool::set_option("SPILL", "0").unwrap();
    });
}

// Each needs the cache to give way, and together they fill the limit.
#[test]
fn unpooled_and_pooled_requests_share_a_limit() {
    const HALF: Size = Size::mib(4);
    explore("segments", || {
        let count = |size: Size, reserved| count_unpooled(Unpooled::Mapping, 1, None, size.0, reserved).unwrap();
        within(HALF * 2, || {
            [(); 4].map(|()| take(MIB * 2, None)).into_iter().for_each(|block| give(block, None).unwrap());
            let unpooled = spawn(move || count(HALF, reserve_unpooled(Unpooled::Mapping, None, HALF.0).unwrap()));
            let (trims, block) = (spawn_trims(1), take(HALF, None));
            [unpooled, trims].into_iter().for_each(Thread::join);
            assert_eq!(stats(None).unwrap().unpooled_bytes, HALF.0);
            count(Size::ZERO, 0);
            give(block, None).unwrap();
        });
    });
}
