//! The files for other viewers. tests/pytorch gives a snapshot to PyTorch's own tools.

mod support;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use support::programs::{self, GIB, MIB};
use support::{Scratch, VERSION_1};

/// As Python reads it.
fn snapshot(arguments: &[&str]) -> Value {
    let scratch = Scratch::with_trace(VERSION_1);
    fs::write(scratch.path("layers.csv"), programs::layers()).unwrap();
    scratch.report(&[arguments, &["--pytorch", "out.pickle"]].concat());
    let convert = "import json, pickle, sys; json.dump(pickle.load(open(sys.argv[1], 'rb')), sys.stdout)";
    let output = Command::new("python3").args(["-c", convert]).arg(scratch.path("out.pickle")).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn perfetto_events(trace: &str) -> Vec<Value> {
    let scratch = Scratch::with_trace(trace);
    scratch.report(&["trace.csv", "--perfetto", "out.json"]);
    let mut all: Value = serde_json::from_slice(&fs::read(scratch.path("out.json")).unwrap()).unwrap();
    serde_json::from_value(all["traceEvents"].take()).unwrap()
}

#[test]
fn a_snapshot_has_each_devices_history_and_what_is_still_live() {
    let snapshot = snapshot(&["trace.csv"]);
    let sizes = |device: usize, action: &str| -> Vec<_> {
        let entries = snapshot["device_traces"][device].as_array().unwrap().iter();
        entries.filter(|entry| entry["action"] == action).map(|entry| entry["size"].as_u64().unwrap()).collect()
    };
    assert_eq!(sizes(0, "alloc"), [8 * MIB, 4 * MIB, 2 * MIB, MIB, 65536]);
    assert_eq!(sizes(0, "free_completed"), [MIB, 4 * MIB, 2 * MIB, 65536]);
    assert_eq!((sizes(0, "oom"), sizes(1, "alloc")), (vec![100 * GIB], vec![3_000_000]));
    let [segment] = &snapshot["segments"].as_array().unwrap()[..] else { panic!("{snapshot}") };
    assert_eq!((&segment["address"], &segment["total_size"]), (&json!(0x7f00_0000_0000_u64), &json!(8 * MIB)));
    assert_eq!(segment["blocks"][0]["user_metadata"], "model / weights");
}

#[test]
fn a_second_trace_gets_further_devices() {
    let frames = &snapshot(&["trace.csv", "layers.csv"])["device_traces"][2][1]["frames"];
    assert_eq!(frames[0], json!({ "name": "embed", "filename": "net.c", "line": 3 }));
}

#[test]
fn perfettos_counters_have_the_right_level_between_bursts() {
    let events = perfetto_events(&programs::plateaus());
    let level = |name: &str, micros: u64| {
        let latest = events.iter().rfind(|event| event["name"] == name && event["ts"].as_u64() <= Some(micros));
        latest.unwrap()["args"]["bytes"].as_u64().unwrap()
    };
    for start in (0..10).map(|round| round * 10_000_000) {
        assert_eq!([1, 7, 9].map(|second| level("live", start + second * 1_000_000)), [3 * GIB, 3 * GIB, GIB]);
        assert_eq!(level("live: batch", start + 5_000_000), 2 * GIB);
    }
    assert_eq!(events.iter().filter(|event| event["args"]["bytes"] == 9 * GIB).count(), 10);
}

#[test]
fn perfetto_gets_a_process_for_each_budget_and_an_instant_for_each_failure() {
    let events = perfetto_events(VERSION_1);
    let of_phase = |phase: &str| events.iter().filter(|event| event["ph"] == phase).collect::<Vec<_>>();
    assert_eq!(of_phase("M").len(), 4);
    assert_eq!(of_phase("M")[1]["args"]["name"], "trace.csv: device 1");
    assert_eq!((&of_phase("i")[0]["ts"], &of_phase("i")[0]["args"]["size"]), (&json!(1300), &json!(100 * GIB)));
}
