//! `cudapool replay --simulate`. It needs the simulated driver beside the command: `cargo build --workspace`.

mod support;

use std::fmt::Write;
use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use support::{Scratch, VERSION_1};

const REPLAY: [&str; 3] = ["replay", "trace.csv", "--simulate"];

/// Two blocks of 60 MiB that overlap in time, then a small one.
const OVERLAP: &str = "Action,Pointer,Size,Stream
allocate,0x1,62914560,0xa0
allocate,0x2,62914560,0xb0
free,0x1,62914560,0xa0
free,0x2,62914560,0xb0
allocate,0x1,512,0xa0
";

fn summary(command: &mut Command, status: i32) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn replay(trace: &str, options: &[&str], status: i32) -> Value {
    summary(Scratch::with_trace(trace).cudapool(&REPLAY).args(options), status)
}

fn assert_has(summary: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&summary[key], value, "{key} in {summary}");
    }
}

fn assert_refused(output: Output, cause: &str) {
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert!(output.stdout.is_empty() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
}

#[test]
fn the_version_1_trace_plays_on_each_device_and_kind() {
    for backing in ["pages", "segments"] {
        let summary = replay(VERSION_1, &["--backing", backing], 0);
        assert_has(&summary, json!({ "simulated": true, "fits": true, "allocations": 9, "frees": 8 }));
        assert_has(&summary, json!({ "peak_live_bytes": 16 << 20, "skipped_failure_rows": 1, "unmatched_frees": 0 }));
        let peaks = [("device 0", 15 << 20), ("device 1", 3_000_000), ("pinned", 1_052_672), ("system", 1000)];
        for (index, (name, live)) in peaks.into_iter().enumerate() {
            let budget = &summary["budgets"][index];
            assert_has(budget, json!({ "name": name, "peak_live_bytes": live }));
            assert!(budget["peak_held_bytes"].as_u64() >= Some(live), "{budget}");
            assert!(budget["driver_allocations"].as_u64() > Some(0), "{budget}");
        }
    }
}

#[test]
fn the_limit_decides_whether_a_job_fits() {
    let roomy = replay(OVERLAP, &["--limit", "160 MiB"], 0);
    assert_has(&roomy["budgets"][0], json!({ "limit_bytes": 160 << 20 }));
    let tight = replay(OVERLAP, &["--limit", "100M"], 1);
    assert_has(&tight, json!({ "fits": false, "allocations": 3, "failed_allocations": 1, "unmatched_frees": 0 }));
    assert_has(&tight, json!({ "peak_live_bytes": 120 << 20 }));
    assert_has(&tight["first_failure"], json!({ "line": 3, "size": 60 << 20 }));
    assert!(tight["peak_held_bytes"].as_u64() <= Some(100 << 20), "{tight}");
}

#[test]
fn spilling_covers_what_the_limit_lacks_even_if_this_host_could_not() {
    let spilling = replay(OVERLAP, &["--limit", "100M", "--spill", "1T"], 0);
    assert_has(&spilling, json!({ "fits": true, "peak_held_bytes": 100 << 20, "peak_spilled_bytes": 20 << 20 }));
    let huge = replay("Action,Pointer,Size\nallocate,0x1,214748364800\n", &["--limit", "8G", "--spill", "1T"], 0);
    assert_has(&huge, json!({ "peak_spilled_bytes": 192_u64 << 30 }));
    assert_has(&replay(OVERLAP, &["--limit", "100M", "--spill", "18M"], 1), json!({ "failed_allocations": 1 }));
}

#[test]
fn the_backing_decides_whether_gaps_can_be_reused() {
    let mut trace = String::from("Action,Pointer,Size\nallocate,0x1,268435456\nfree,0x1,0\n");
    // These fill the first block's place, and the one that stays pins it if it is a segment.
    for pointer in 1..=8 {
        writeln!(trace, "allocate,{pointer:#x},33554432").unwrap();
    }
    for pointer in [1, 2, 3, 5, 6, 7, 8] {
        writeln!(trace, "free,{pointer:#x},0").unwrap();
    }
    trace.push_str("allocate,0x9,209715200\n");
    let held = |backing| replay(&trace, &["--backing", backing], 0)["peak_held_bytes"].as_u64().unwrap() >> 20;
    assert!(held("pages") < 300);
    assert_eq!(held("segments"), 256 + 200);
    // So near a limit, the large segment admits no small block.
    replay(&trace, &["--limit", "300M", "--backing", "segments"], 0);
}

#[test]
fn managed_and_device_memory_share_a_budget() {
    let trace = "Action,Pointer,Size,Kind\nallocate,0x1,67108864,managed\nallocate,0x2,67108864,device\n";
    assert_has(&replay(trace, &["--limit", "128M"], 0), json!({ "peak_held_bytes": 128 << 20 }));
    replay(trace, &["--limit", "100M"], 1);
}

#[test]
fn without_a_limit_a_job_larger_than_any_card_is_measured() {
    let summary = replay("Action,Pointer,Size\nallocate,0x1,322122547200\n", &["--backing", "segments"], 0);
    assert_has(&summary, json!({ "peak_held_bytes": 300_u64 << 30 }));
}

#[test]
fn rows_that_do_not_pair_are_counted() {
    let trace = "Action,Pointer,Size\nfree,0x1,5\nallocate,(nil),0\nfree,(nil),0\nallocate,0x2,7\nallocate,0x2,9\nfr";
    let expected = json!({
        "allocations": 3, "unmatched_frees": 1, "missing_frees": 1, "peak_live_bytes": 9, "cut_short": true
    });
    assert_has(&replay(trace, &[], 0), expected);
}

#[test]
fn more_streams_than_are_kept_still_play() {
    let mut trace = String::from("Action,Pointer,Size,Stream\n");
    for stream in 0x100..0x1200 {
        writeln!(trace, "allocate,0x1,512,{stream:#x}\nfree,0x1,512,{stream:#x}").unwrap();
    }
    assert_has(&replay(&trace, &["--limit", "64M"], 0), json!({ "frees": 0x1100 }));
}

#[test]
fn the_text_says_that_it_is_simulated_and_gives_the_verdict() {
    let output = Scratch::with_trace(OVERLAP).cudapool(&REPLAY).args(["--limit", "100M"]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    for expected in ["on the simulated driver", "120.00 MiB", "It does not fit", "line 3"] {
        assert!(text.contains(expected), "{output:?}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let scratch = Scratch::with_trace(VERSION_1);
    let run = |options: &[&str]| scratch.cudapool(&REPLAY).args(options).output().unwrap();
    assert_refused(run(&["--limit", "plenty"]), "--limit");
    assert_refused(run(&["--limit", "80%"]), "CUDAPOOL_SIM_MEMORY");
    let one_device = scratch.cudapool(&REPLAY).env("CUDAPOOL_SIM_DEVICES", "1").output().unwrap();
    assert_refused(one_device, "line 11: there is no device 1");
    fs::write(scratch.path("trace.csv"), OVERLAP.replace("0x2", "1.4E+14")).unwrap();
    assert_refused(run(&[]), "trace.csv: line 3: Pointer");
}

#[test]
fn a_trace_option_left_in_the_environment_writes_nothing() {
    let scratch = Scratch::with_trace(OVERLAP);
    summary(scratch.cudapool(&REPLAY).env("CUDAPOOL_TRACE", "trace.csv"), 0);
    assert_eq!(fs::read_to_string(scratch.path("trace.csv")).unwrap(), OVERLAP);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

#[test]
fn a_program_that_frees_and_asks_again_is_warned_of() {
    for (between, is_retry) in [("free,0x1,100\n", true), ("", false)] {
        let trace =
            format!("Action,Pointer,Size\nallocate,0x1,100\nallocate failure,(nil),70\n{between}allocate,0x2,70\n");
        let output = Scratch::with_trace(&trace).cudapool(&REPLAY).output().unwrap();
        let warning = "the first in line 3. A replay cannot model a framework that empties its own cache and retries";
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains(warning), is_retry, "{output:?}");
    }
}

#[test]
fn a_block_that_comes_home_is_not_played_again() {
    assert_has(
        &replay(support::programs::SPILLING, &[], 0),
        json!({ "allocations": 4, "frees": 2, "unmatched_frees": 0 }),
    );
}
