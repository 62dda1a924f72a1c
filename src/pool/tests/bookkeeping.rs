//! Single-threaded tests of what the C interface cannot show.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::harness::{give, take, without_scheduler};
use crate::base::{Addr, Kind, Size};
use crate::driver::driver;
use crate::pool::calls::check::{Moment, check};
use crate::pool::live::find;
use crate::pool::order::ticket::Ticket;
use crate::pool::registry::pools::pools;
use crate::pool::store::index;
use crate::pool::store::parking::Parked;
use crate::pool::thread::cache::caches_of;
use crate::pool::thread::routes::DISUSE;
use crate::ranges::Tick;

#[test]
fn routes_close_when_they_fall_out_of_use() {
    without_scheduler(|| {
        let new_stream = || Some(driver().unwrap().create_stream().unwrap());
        let touch = |stream| give(take(Size(1), stream), stream).unwrap();
        let caches = || pools().flat_map(caches_of).collect::<Vec<_>>();
        let busy = new_stream();
        touch(busy);
        let busy_cache = caches().pop().unwrap();
        (0..10).for_each(|_| touch(new_stream()));
        for _ in 0..2 {
            std::thread::sleep(DISUSE);
            touch(busy);
            touch(new_stream());
        }
        assert_eq!(caches().len(), 3);
        assert!(Arc::ptr_eq(&caches()[0], &busy_cache));
    });
}

fn complaint(moment: Moment) -> String {
    *catch_unwind(AssertUnwindSafe(|| check(|| moment))).expect_err("the check passed").downcast().unwrap()
}

#[test]
fn the_check_finds_a_block_in_no_state_or_in_two() {
    without_scheduler(|| {
        let address = take(Size::mib(3), None);
        let (listing, (pool, _)) = (index::find(Addr(address)).unwrap(), find::owner(Addr(address)).unwrap());
        listing.claim(&pool.lock()).unwrap();
        assert!(complaint(Moment::Quiet).contains("is in no state"));
        listing.publish(Size::mib(3));

        let block = pool.lock().block(listing.entry.home().heap(), listing.entry.node());
        let tickets = vec![Ticket::Context(pool.progress, Tick::END)];
        pool.lock().parking_mut().add(Parked { block, tickets, arena: None });
        assert!(complaint(Moment::Busy).contains("is both live and plain and parked"));
        pool.lock().parking_mut().remove_if(|_| true);
        give(address, None).unwrap();
    });
}

#[test]
fn the_check_finds_held_bytes_that_do_not_add_up() {
    without_scheduler(|| {
        let address = take(Size::mib(3), None);
        let (pool, _) = find::owner(Addr(address)).unwrap();
        let charge = pool.lock().let_go(Kind::Device, Size(512), 0);
        assert!(complaint(Moment::Busy).contains("of device memory are listed"));
        pool.lock().hold(Kind::Device, charge, 0);

        let stray = pool.budget(Kind::Device).charge(Size(512));
        assert!(complaint(Moment::Quiet).contains("a budget and its pools disagree"));
        drop(stray);
        give(address, None).unwrap();
    });
}
