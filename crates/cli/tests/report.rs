//! The figures of `cudapool report`. growth.rs has those of leaks, and browser.rs checks what a reader of the page sees.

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
use support::programs::{self, GIB, MIB};
use support::{Scratch, VERSION_1, budget, ranking};

fn page(trace: &str) -> String {
    let scratch = Scratch::with_trace(trace);
    scratch.report(&["trace.csv", "-o", "page.html"]);
    fs::read_to_string(scratch.path("page.html")).unwrap()
}

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn summary(trace: &str) -> String {
    Scratch::with_trace(trace).report(&["trace.csv"])
}

#[test]
fn the_version_1_trace_opens() {
    let figures = Scratch::with_trace(VERSION_1).figures(&["trace.csv"]);
    assert_eq!(figures["traces"], json!([{ "name": "trace.csv", "events": 18, "seconds": 0.004, "warnings": [] }]));
    let totals = |budget: &Value| {
        json!([budget["name"], budget["allocations"], budget["peak_live_bytes"], budget["peak_held_bytes"]])
    };
    let expected = json!([
        ["device 0", 5, 15 * MIB, 19 * MIB],
        ["device 1", 1, 3_000_000, 4 * MIB],
        ["pinned", 2, MIB + 4096, 4 * MIB],
        ["system", 1, 1000, 2 * MIB],
    ]);
    assert_eq!(figures["budgets"].as_array().unwrap().iter().map(totals).collect::<Value>(), expected);
    let device = &figures["budgets"][0];
    assert_eq!(device["peak"], json!({ "event": 5, "seconds": 0.0011 }));
    let scopes = [("model", 14 * MIB), ("model/forward", 6 * MIB), ("textures", MIB)];
    assert_eq!(ranking(&device["at_peak"]["scopes"]), scopes);
    assert_eq!(device["at_peak"]["names"][2]["label"], "=SUM(A1:A9)");
    assert_eq!(device["never_freed"], json!({ "bytes": 8 * MIB, "blocks": 1 }));
    let failure = &device["failures"][0];
    assert_eq!((&failure["line"], &failure["live"]["bytes"]), (&json!(7), &json!(15 * MIB)));
    assert_eq!((&failure["live"]["names"][0]["label"], &failure["reason"]), (&json!("weights"), &Value::Null));
}

#[test]
fn scopes_add_up_as_a_tree_and_sites_across_callers_at_the_peak_and_at_a_failure() {
    let budget = budget(&programs::layers());
    let failure = &budget["failures"][0];
    for live in [&budget["at_peak"], &failure["live"]] {
        let scopes = [("net", 6000 * MIB), ("embedding", GIB), ("net/block0", 300 * MIB)];
        assert_eq!(ranking(&live["scopes"])[..3], scopes);
        assert_eq!(ranking(&live["call_sites"]), [("reserve (net.c:7)", 6000 * MIB), ("embed (net.c:3)", GIB)]);
        assert_eq!((&live["rest_bytes"]["scopes"], &live["rest_bytes"]["call_sites"]), (&json!(MIB), &json!(MIB)));
    }
    assert_eq!(failure["reason"], "it would pass the limit of 8.00 GiB (CUDAPOOL_LIMIT). It cannot spill: no room");
}

#[test]
fn flags_change_what_a_call_site_is() {
    let figures = Scratch::with_trace(&programs::layers()).figures(&["trace.csv", "--skip-frame", "reserve"]);
    let sites = ranking(&figures["budgets"][0]["at_peak"]["call_sites"]);
    assert_eq!(sites[..2], [("embed (net.c:3)", GIB), ("block (net.c:20)", 300 * MIB)]);
}

#[test]
fn the_summary_has_the_figures_and_says_what_the_trace_lacks() {
    let text = summary(&programs::layers());
    for part in [
        "device 0: peak live 6.86 GiB at 21.0 s; held bytes are not in the trace",
        "At the peak, by scope:\n       5.86 GiB  net\n       1.00 GiB  embedding\n       1.00 MiB  (the rest)\n",
        "2.00 GiB for logits in head (net.c:9): it would pass the limit of 8.00 GiB",
    ] {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
    assert!(!text.contains("pilled") && summary(VERSION_1).contains("peak held 19.00 MiB"));
    assert!(summary("Action,Pointer,Size,Name\nallocate,0x1,1,a\x1b[2Jb\n").contains("a [2Jb"));
}

#[test]
fn spilled_bytes_end_at_a_free_or_at_coming_home() {
    let figures = budget(programs::SPILLING);
    assert_eq!((&figures["peak_spilled_bytes"], &figures["peak_live_bytes"]), (&json!(700), &json!(2500)));
    assert_eq!(ranking(&figures["spilled"]["names"]), [("cache", 600), ("logits", 300)]);
    assert_eq!(ranking(&figures["spilled"]["call_sites"]), [("grow (a.py:2)", 600), ("head (a.py:3)", 300)]);
    assert!(summary(programs::SPILLING).contains("Peak spilled to host memory: 700 B\n  Spilled, by name:\n"));
    assert!(budget(VERSION_1).get("spilled").is_none());
}

#[test]
fn several_traces_make_one_report() {
    let scratch = Scratch::with_trace(&programs::layers());
    fs::create_dir(scratch.path("other")).unwrap();
    fs::write(scratch.path("other/trace.csv"), programs::SPILLING).unwrap();
    let figures = scratch.figures(&["trace.csv", "other/trace.csv"]);
    let peaks: Value =
        figures["budgets"].as_array().unwrap().iter().map(|it| json!([it["trace"], it["peak_live_bytes"]])).collect();
    assert_eq!(peaks, json!([["trace.csv", 7025 * MIB], ["other/trace.csv", 2500]]));
    let twice = scratch.cudapool(&["report", "trace.csv", "./trace.csv"]).output().unwrap();
    assert!(String::from_utf8_lossy(&twice.stderr).contains("given twice"), "{twice:?}");
}

#[test]
fn the_first_format_of_rmm_is_read() {
    let log = "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,Start,End,Elapsed,Location\n\
               Alloc,1,0x10,0,500,0,0,1,9e-05,0.0001,1e-05,a.cu:1\n\
               Realloc,1,0x10,0,800,0,0,1,1,1.0001,0.0001,a.cu:2\n\
               Alloc,1,0,0,9000,0,0,1,2,2.0001,0.0001,a.cu:3\n\
               Free,1,0x10,0,0,0,0,0,3,3.0001,0.0001,a.cu:4\n";
    let budget = budget(log);
    assert_eq!((&budget["name"], &budget["peak"]["seconds"]), (&json!("device 1"), &json!(1.0)));
    assert_eq!(ranking(&budget["at_peak"]["call_sites"]), [("a.cu:2", 800)]);
    assert_eq!((&budget["failures"][0]["size"], &budget["never_freed"]["bytes"]), (&json!(9000), &json!(0)));
}

#[test]
fn unpooled_memory_is_marked() {
    let trace = "Action,Pointer,Size,Name,Unpooled\n\
                 allocate,0x1000,100,weights,\n\
                 allocate,0x8000000000000001,700,,mapping\n\
                 allocate,0x8000000000000002,200,,a later kind\n\
                 free,0x8000000000000001,700,,mapping\n";
    let marked = budget(trace);
    assert_eq!((&marked["peak_live_bytes"], &marked["unpooled_bytes_at_peak"]), (&json!(1000), &json!(900)));
    assert_eq!(ranking(&marked["at_peak"]["names"])[0], ("not pooled: mapping", 700));
    assert_eq!(budget(VERSION_1)["unpooled_bytes_at_peak"], 0);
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
    let figures = scratch.figures(&["written.csv"]);
    let budget = &figures["budgets"][0];
    assert_eq!((&figures["traces"][0]["warnings"], &budget["name"]), (&json!([]), &json!("system")));
    let expected = scopes.iter().zip([4000, 3000, 2000, 1000]).map(|(scope, size)| (scope.to_str().unwrap(), size));
    assert_eq!(ranking(&budget["at_peak"]["scopes"]), expected.collect::<Vec<_>>());
}

#[test]
fn rows_that_do_not_pair_and_unreadable_times_are_warned_of() {
    let trace = "Time,Action,Pointer,Size\n21:20.0 PM,free,0x1,5\n,allocate,0x2,7\n,allocate,0x2,9\n,free,0x";
    let data = data(&page(trace));
    let warnings = data["traces"][0]["warnings"].to_string();
    for expected in ["no allocation, ignored: 1, the first in line 2", "line 4", "cut short in line 5", "counts events"]
    {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert_eq!(data["memories"][0]["peak_live_bytes"], 9);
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
    assert_eq!(data["traces"][0]["warnings"], json!([]));
    assert_eq!(ranking(&memory["at_peak"]["names"]), [("spike", 1000), ("first", 10)]);
    assert!(memory["timeline"]["live"].as_array().unwrap().contains(&json!(1010)));
}

#[test]
fn small_scopes_that_are_folded_still_count_for_their_parent() {
    let mut trace = String::from("Action,Pointer,Size,Scope\nallocate,0x1,20000,model\n");
    for step in 2..30_002 {
        writeln!(trace, "allocate,{step:#x},1,train/step{step}").unwrap();
    }
    trace.push_str("free,0x2,1,\nallocate failure,(nil),5,\n");
    let budget = budget(&trace);
    assert_eq!(ranking(&budget["at_peak"]["scopes"])[..2], [("train", 30_000), ("model", 20_000)]);
    assert_eq!(ranking(&budget["failures"][0]["live"]["scopes"])[..2], [("train", 29_999), ("model", 20_000)]);
}

#[test]
fn many_busy_stacks_cost_neither_the_timeline_its_steps_nor_a_small_leak_its_name() {
    let mut program = programs::Program::new();
    for step in 1..=150 {
        let layers = (0..500).map(|layer| program.allocate(step * MIB, &format!(",net/{layer},op{layer} < main")));
        let layers: Vec<_> = layers.collect();
        program.at("log", 1);
        program.free(layers.into_iter().rev());
    }
    let timeline = &data(&page(&program.trace))["memories"][0]["timeline"];
    let list = |column: &Value| column.as_array().unwrap().clone();
    assert!(list(&timeline["live"]).len() >= 1500);
    let keys = list(&timeline["keys"]);
    assert!(keys.contains(&json!(["site", "log"])));
    // However the keys were folded, each kind adds up to each step's live bytes.
    let mut sums = BTreeMap::<&str, i64>::new();
    for (changes, live) in list(&timeline["changes"]).iter().zip(list(&timeline["live"])) {
        for change in list(changes).chunks(3) {
            let facet = keys[change[0].as_u64().unwrap() as usize][0].as_str().unwrap();
            *sums.entry(facet).or_default() += change[2].as_i64().unwrap();
        }
        let live = live.as_i64().unwrap();
        assert_eq!([sums["site"], sums["size"], sums["scope"]], [live, live, live - live % MIB as i64]);
    }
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
    assert_eq!(data(&page)["memories"][0]["never_freed"]["holders"][0]["bytes"], 150);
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
        let budget = budget(&trace);
        let ranked = ranking(&budget["at_peak"]["names"]).into_iter().map(|(name, bytes)| (name.to_owned(), bytes));
        prop_assert_eq!(ranked.collect::<BTreeMap<_, _>>(), expected);
        prop_assert_eq!(&budget["never_freed"]["bytes"], total(&live));
    }
}
