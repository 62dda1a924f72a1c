//! Faults, stalls and counts.

use crate::support::*;

fn synchronize_four_times() -> [i32; 4] {
    [(); 4].map(|()| status!(cuCtxSynchronize_v2(0)))
}

#[test]
fn planned_calls_fail() {
    on_device(&[("FAIL", "cuCtxSynchronize:2:719:2,cuMemAlloc:1:2")], || {
        assert_eq!(synchronize_four_times(), [0, 719, 719, 0]);
        let before = resources();
        assert_eq!(status!(cuMemAlloc_v2([0u64].as_mut_ptr(), 1)), 2);
        assert_eq!(resources(), before);
        assert_eq!(text(call("cudapool_sim_last_fault", &[])), "cuMemAlloc");

        call("cudapool_sim_fail", &[0, 3, 999, u64::MAX]);
        assert_eq!(synchronize_four_times(), [0, 0, 999, 999]);
        assert_eq!(call("cudapool_sim_clear_faults", &[]), 5);
        assert_eq!(synchronize_four_times(), [0; 4]);
        assert_eq!(call("cudapool_sim_calls", &[c"cuCtxSynchronize".as_ptr() as u64]), 12);
    });
}

#[test]
fn a_stall_holds_one_call() {
    on_device(&[], || {
        call("cudapool_sim_stall", &[c"cuMemAlloc".as_ptr() as u64]);
        let stalled = std::thread::spawn(|| on_other_thread(|| get!(cuMemAlloc_v2(1))));
        eventually(|| call("cudapool_sim_stalled", &[]) == 1);
        let block = get!(cuMemAlloc_v2(1));
        assert!(!stalled.is_finished());
        call("cudapool_sim_release", &[]);
        assert_ne!(stalled.join().unwrap(), block);
    });
}

#[test]
fn a_misspelt_call_is_reported() {
    isolated(&[], || {
        call("cudapool_sim_stall", &[c"cuMalloc".as_ptr() as u64]);
        expect_violation("cuMalloc");
    });
}

#[test]
fn every_control_in_the_header_is_exported() {
    let header = include_str!("../../include/cudapool_sim.h");
    let declared = header.lines().filter(|line| line.starts_with("cudapool_sim_"));
    let names: Vec<_> = declared.filter_map(|line| line.strip_suffix(';')?.split(' ').nth(1)).collect();
    assert!(names.contains(&"cudapool_sim_launch"));
    names.into_iter().for_each(|name| assert_ne!(symbol(name), 0));
}
