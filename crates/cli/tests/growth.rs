//! Which call sites the report says are growing.

mod support;

use serde_json::json;
use support::programs::{self, GIB, MIB, Program};
use support::{Scratch, budget, ranking};

/// Steps of a second, each with eight activations of varying size. `also` adds to a step, given its number.
fn train(program: &mut Program, steps: u64, mut also: impl FnMut(&mut Program, u64)) {
    for step in 0..steps {
        let activations: Vec<_> =
            (0..8).map(|_| program.wait(0.125).at("forward", (10 + step * 7 % 13) * MIB)).collect();
        program.free(activations);
        also(program, step);
    }
}

fn assert_grows(program: &Program, expected: &[(&str, u64)]) {
    assert_eq!(ranking(&budget(&program.trace)["growing"]), expected);
}

#[test]
fn a_leak_that_is_freed_at_the_exit_is_told_from_larger_weights() {
    let budget = budget(&programs::leak(1.0));
    assert_eq!(ranking(&budget["growing"]), [("log", 400 * MIB)]);
    assert_eq!(budget["growing"][0]["began"], json!({ "event": 13, "seconds": 0.5 }));
    assert_eq!(ranking(&budget["kept"]), [("load", 2000 * MIB)]);
    assert_eq!(budget["never_freed"]["bytes"], 0);
}

#[test]
fn leaks_are_ranked_however_late_rare_or_long() {
    let mut program = Program::new();
    train(&mut program, 1000, |program, step| {
        program.at("every step", 1);
        (step % 250 == 100).then(|| program.at("each epoch", MIB));
        (step >= 900).then(|| program.at("late", MIB));
    });
    assert_grows(&program, &[("late", 100 * MIB), ("each epoch", 4 * MIB), ("every step", 1000)]);
    assert_eq!(budget(&program.trace)["growing"][0]["began"]["seconds"], 900.875);
}

#[test]
fn a_site_that_also_loads_and_frees_is_charged_only_with_its_leak() {
    let mut program = Program::new();
    program.at("helper", 10 * GIB);
    train(&mut program, 100, |program, _| {
        let temporary = program.at("helper", GIB);
        program.at("helper", MIB);
        program.free([temporary]);
    });
    let budget = budget(&program.trace);
    let [("helper", bytes)] = ranking(&budget["growing"])[..] else { panic!("{}", budget["growing"]) };
    assert!((80 * MIB..=100 * MIB).contains(&bytes), "{bytes}");
    assert_eq!(ranking(&budget["kept"])[0].1 / GIB, 10);
}

#[test]
fn a_buffer_that_is_replaced_by_a_larger_one_grows() {
    let (mut program, mut buffer) = (Program::new(), None);
    train(&mut program, 100, |program, step| {
        let larger = program.at("concatenate", (step + 1) * MIB);
        program.free(buffer.replace(larger));
    });
    assert_eq!(budget(&program.trace)["growing"][0]["call_site"], "concatenate");
}

#[test]
fn what_is_bounded_does_not_grow() {
    let (mut program, mut queue, mut epoch) = (Program::new(), Vec::new(), Vec::new());
    train(&mut program, 200, |program, step| {
        queue.push(program.at("queue", MIB));
        program.free((queue.len() > 20).then(|| queue.remove(0)));
        program.free(epoch.drain(..if step % 50 == 0 { epoch.len() } else { 0 }));
        epoch.push(program.at("cleared each epoch", MIB));
        (step == 0).then(|| (0..30).map(|_| program.at("optimizer", MIB)).count());
    });
    (0..300).for_each(|_| _ = program.wait(1e-4).at("checkpoint", MIB));
    assert_grows(&program, &[]);
}

#[test]
fn loading_is_not_growth_though_it_takes_most_of_the_time_or_of_the_events() {
    for (tensors, seconds_each, steps) in [(100, 10.0, 50), (2000, 1e-4, 5)] {
        let mut program = Program::new();
        (0..tensors).for_each(|_| _ = program.wait(seconds_each).at("load", MIB));
        train(&mut program, steps, |_, _| {});
        assert_grows(&program, &[]);
    }
}

#[test]
fn a_leak_that_stopped_comes_after_those_that_go_on() {
    let mut program = Program::new();
    train(&mut program, 100, |program, step| {
        (step < 70).then(|| program.at("training only", GIB));
        program.at("always", MIB);
    });
    assert_grows(&program, &[("always", 100 * MIB), ("training only", 70 * GIB)]);
}

#[test]
fn real_programs_without_a_leak_show_none() {
    for name in ["gpt2-train", "llama-decode", "resnet-train", "thrust-groupby"] {
        let trace = format!("{}/../../bench/traces/{name}.csv.gz", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(Scratch::with_trace("").figures(&[&trace])["budgets"][0]["growing"], json!([]), "{name}");
    }
}
