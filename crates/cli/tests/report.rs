//! The figures that `cudapool report` puts in its page. browser.rs checks what a reader sees.

mod support;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Write;
use std::fs;
use std::ptr::null_mut;

use cudapool::capi::{pool_malloc_system, pool_scope_pop, pool_scope_push, pool_set_option};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use support::{Scratch, VERSION_1};

fn page(trace: &str) -> String {
    let scratch = Scratch::with_trace(trace);
    let output = scratch.cudapool(&["report", "trace.csv", "-o", "page.html"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    fs::read_to_string(scratch.path("page.html")).unwrap()
}

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_version_1_trace_opens() {
    let data = data(&page(VERSION_1));
    assert_eq!((&data["events"], &data["duration"], &data["warnings"]), (&json!(18), &json!(4000), &json!([])));
    let budgets: Vec<_> = data["memories"].as_array().unwrap().iter().map(|memory| &memory["budget"]).collect();
    assert_eq!(budgets, ["device 0", "device 1", "pinned", "system"]);
    let device = &data["memories"][0];
    assert_eq!(device["peak"], json!({ "event": 5, "time": 1100, "live": 15 << 20, "held": 17 << 20 }));
    assert_eq!(device["by_scope"][1], json!(["model/forward", { "bytes": 6 << 20, "blocks": 2 }]));
    assert_eq!(device["by_name"][2][0], "=SUM(A1:A9)");
    assert_eq!(device["never_freed"][0][0]["name"], "weights");
    assert_eq!(device["at_end"], json!({ "bytes": 8 << 20, "blocks": 1 }));
    let failure = &device["failures"][0];
    assert_eq!((&failure["line"], &failure["state"]["live"]), (&json!(7), &json!(15 << 20)));
    assert_eq!(failure["holders"][0][0]["name"], "weights");
}

#[test]
fn unpooled_memory_is_marked() {
    let trace = "Action,Pointer,Size,Name,Unpooled\n\
                 allocate,0x1000,100,weights,\n\
                 allocate,0x8000000000000001,700,,mapping\n\
                 allocate,0x8000000000000002,200,,a later kind\n\
                 free,0x8000000000000001,700,,mapping\n";
    let memory = &data(&page(trace))["memories"][0];
    assert_eq!((&memory["peak"]["live"], &memory["unpooled_at_peak"]), (&json!(1000), &json!(900)));
    assert_eq!(memory["by_name"][0], json!(["not pooled: mapping", { "bytes": 700, "blocks": 1 }]));
    assert_eq!(data(&page(VERSION_1))["memories"][0]["unpooled_at_peak"], 0);
}

#[test]
fn what_the_library_writes_is_read_back_unchanged() {
    let scratch = Scratch::with_trace("");
    let path = CString::new(scratch.path("written.csv").to_str().unwrap()).unwrap();
    let scopes = [c"=1+1", c"'quoted'", c"a,\"b\"", c"<b>é;"];
    // SAFETY: the strings are C strings, and the pointer is to a live variable. System memory needs no driver.
    unsafe {
        assert_eq!(pool_set_option(c"TRACE".as_ptr(), path.as_ptr()), 0);
        for (scope, size) in scopes.iter().zip([4000, 3000, 2000, 1000]) {
            let statuses =
                [pool_scope_push(scope.as_ptr()), pool_malloc_system(&mut null_mut(), size), pool_scope_pop()];
            assert_eq!(statuses, [0; 3]);
        }
        assert_eq!(pool_set_option(c"TRACE".as_ptr(), c"".as_ptr()), 0);
    }
    let data = data(&page(&fs::read_to_string(scratch.path("written.csv")).unwrap()));
    let memory = &data["memories"][0];
    assert_eq!((&data["warnings"], &memory["budget"]), (&json!([]), &json!("system")));
    assert_eq!(memory["peak"]["live"], 10_000);
    let read: Vec<_> = memory["by_scope"].as_array().unwrap().iter().map(|entry| &entry[0]).collect();
    assert_eq!(read, scopes.map(|scope| scope.to_str().unwrap()));
}

#[test]
fn rows_that_do_not_pair_and_unreadable_times_are_warned_of() {
    let trace = "Time,Action,Pointer,Size\n21:20.0 PM,free,0x1,5\n,allocate,0x2,7\n,allocate,0x2,9\n,free,0x";
    let data = data(&page(trace));
    let warnings = data["warnings"].to_string();
    for expected in ["no allocation, ignored: 1, the first in line 2", "line 4", "cut short in line 5", "counts events"]
    {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert_eq!(data["memories"][0]["peak"]["live"], 9);
}

#[test]
fn time_goes_on_when_the_clock_steps_back() {
    let mut trace = String::from("Time,Action,Pointer,Size\n");
    for (index, time) in ["02:59:58", "02:59:59", "02:59:58.9", "03:00:00", "02:00:01", "02:00:04"].iter().enumerate() {
        writeln!(trace, "{time},allocate,0x1{index},1").unwrap();
    }
    let times = &data(&page(&trace))["memories"][0]["timeline"]["time"];
    assert_eq!(times, &json!([0, 1, 1, 2, 2, 5].map(|seconds| seconds * 1_000_000)));
}

#[test]
fn a_refusal_leaves_the_files_as_they_were() {
    let trace = "Action,Pointer,Size\nallocate,0x1,18446744073709551615\nallocate,0x2,1\n";
    let scratch = Scratch::with_trace(trace);
    fs::write(scratch.path("old.html"), "old").unwrap();
    for (page, cause, kept) in [("old.html", "trace.csv: line 3: ", "old"), ("./trace.csv", "the trace itself", trace)]
    {
        let output = scratch.cudapool(&["report", "trace.csv", "-o", page]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert_eq!(fs::read_to_string(scratch.path(page)).unwrap(), kept);
    }
}

#[test]
fn a_late_peak_keeps_its_name_after_many_passing_labels() {
    let mut trace = String::from("Action,Pointer,Size,Name,Stack\nallocate,0x1,10,first,\n");
    let stack = "f".repeat(4000);
    for step in 0..17_000 {
        writeln!(trace, "allocate,0x2,5,step {step},{stack}\nfree,0x2,5,,").unwrap();
    }
    trace.push_str("allocate,0x2,1000,spike,\nfree,0x2,1000,,\n");
    let data = data(&page(&trace));
    let memory = &data["memories"][0];
    assert_eq!(data["warnings"], json!([]));
    assert_eq!((&memory["by_name"][0][0], &memory["by_name"][1][0]), (&json!("spike"), &json!("first")));
    assert_eq!(memory["timeline"]["events_per_bucket"], 2);
    assert!(memory["timeline"]["live"].as_array().unwrap().contains(&json!(1010)));
}

#[test]
fn long_labels_cannot_swell_the_page() {
    let mut trace = String::from("Action,Pointer,Size,Stack\n");
    let stack = "<".repeat(5000);
    for block in 1..=150 {
        writeln!(trace, "allocate,{block:#x},{block},{block}{stack}\nallocate failure,(nil),1,{stack}").unwrap();
    }
    let page = page(&trace);
    assert!(page.len() < 10_000_000, "{}", page.len());
    assert_eq!(data(&page)["memories"][0]["never_freed"][0][1]["bytes"], 150);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn the_peak_is_what_a_copy_at_each_new_high_gives(
        steps in prop::collection::vec((1..12_u8, 1..99_u64, 0..4_u8), 1..200),
    ) {
        let mut trace = String::from("Action,Pointer,Size,Name\n");
        let (mut live, mut at_peak) = (BTreeMap::new(), BTreeMap::new());
        let total = |blocks: &BTreeMap<u8, (u64, u8)>| blocks.values().map(|block| block.0).sum::<u64>();
        for (pointer, size, name) in steps {
            let action = if live.remove(&pointer).is_some() { "free" } else { "allocate" };
            if action == "allocate" {
                live.insert(pointer, (size, name));
            }
            writeln!(trace, "{action},{pointer:#x},{size},{name}").unwrap();
            if total(&live) > total(&at_peak) {
                at_peak = live.clone();
            }
        }
        let mut expected = BTreeMap::new();
        for (size, name) in at_peak.values() {
            *expected.entry(name.to_string()).or_insert(0) += size;
        }
        let memory = &data(&page(&trace))["memories"][0];
        let entry = |entry: &Value| (entry[0].as_str().unwrap().to_owned(), entry[1]["bytes"].as_u64().unwrap());
        prop_assert_eq!(memory["by_name"].as_array().unwrap().iter().map(entry).collect::<BTreeMap<_, _>>(), expected);
        prop_assert_eq!(&memory["at_end"]["bytes"], total(&live));
    }
}
