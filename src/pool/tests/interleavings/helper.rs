//! The helper thread's work, beside the program's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{churn, pick};
use crate::base::scheduled::{self, Turn};
use crate::base::{Kind, lone};
use crate::options;
use crate::pool;
use crate::pool::contexts::binding::current_pool;
use crate::pool::order::launches::{self, Held};
use crate::pool::policy::give_way::{enforce_limits_in_a_lull, give_way};
use crate::pool::policy::settings::change_option;
use crate::pool::tests::harness::{Thread, explore, simulator, spawn, stream};

#[test]
fn the_helper_trims_and_lowers_a_limit_beside_hits() {
    explore("auto", || {
        // A lull comes only if work finishes by itself.
        simulator::<extern "C" fn()>(c"cudapool_sim_resume")();
        let (account, deadline) =
            (current_pool().unwrap().0.account(Kind::Device), Instant::now() + Duration::from_secs(1));
        let trims = pick(&[true, false]);
        let job = move || match trims {
            true => give_way(account, deadline).map(drop),
            false => change_option(&options::CACHE_LIMIT, "0", |budget| enforce_limits_in_a_lull(budget, deadline)),
        };
        churn(2, None);
        let helper = spawn(move || launches::as_helper(|| lone::paused(job)).unwrap());
        churn(4, pick(&[stream(0), None]));
        helper.join();
        pool::set_option("CACHE_LIMIT", "none").unwrap();
    });
}

#[test]
fn no_launch_is_under_way_in_a_lull() {
    static IS_LULL: AtomicBool = AtomicBool::new(false);
    explore("auto", || {
        let launch = || {
            launches::launch_begin();
            scheduled::give(Turn::Offered);
            assert!(!IS_LULL.load(Relaxed));
            launches::launch_end();
        };
        let launchers = [(); 2].map(|()| spawn(move || (0..3).for_each(|_| launch())));
        for _ in 0..3 {
            let _held = Held::begin();
            IS_LULL.store(launches::count().is_some(), Relaxed);
            scheduled::give(Turn::Needed);
            IS_LULL.store(false, Relaxed);
        }
        launchers.into_iter().for_each(Thread::join);
        // Until a wait, the pool takes those launches for unfinished.
        current_pool().unwrap().0.progress.wait().unwrap();
    });
}
