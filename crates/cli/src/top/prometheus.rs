//! A reading in Prometheus's text format, for a node exporter's file collector.

use super::reading::{Budget, Card, Process, Reading};

type Figure<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const OF_CARDS: [Figure<Card>; 2] = [
    ("card_size_bytes", "The size of the card", |it| Some(it.total_bytes)),
    ("card_free_bytes", "What the driver has free", |it| it.free_bytes),
];
const OF_BUDGETS: [Figure<Budget>; 9] = [
    ("active_bytes", "In live blocks", |it| Some(it.active_bytes)),
    ("cached_bytes", "Kept for reuse", |it| Some(it.cached_bytes)),
    ("unpooled_bytes", "Held by the process outside the pool", |it| Some(it.unpooled_bytes)),
    ("spilled_bytes", "In live blocks that have spilled to host memory", |it| Some(it.spilled_bytes)),
    ("peak_spilled_bytes", "The most that was spilled at once", |it| Some(it.peak_spilled_bytes)),
    ("limit_bytes", "The most that may be held, if there is a limit", |it| it.limit_bytes),
    ("allocations_total", "Allocations", |it| Some(it.allocations)),
    ("hits_total", "Allocations served from the cache", |it| Some(it.hits)),
    ("failures_total", "Allocations that failed", |it| Some(it.failures)),
];

pub fn text(reading: &Reading) -> String {
    let answers = reading.processes.iter().map(|it| (of_process(it), it.answers.into()));
    let mut text = family("process_answers", "Whether the process answered in time", answers);
    for (name, help, figure) in OF_CARDS {
        let cards = reading.cards.iter().map(|it| &it.card);
        let labels = |card: &Card| format!("{},{}", label("card", &card.uuid), label("name", &card.name));
        text += &family(name, help, cards.filter_map(|card| Some((labels(card), figure(card)?))));
    }
    for (name, help, figure) in OF_BUDGETS {
        let samples = reading.budgets().filter_map(|(process, it)| Some((of_budget(process, it), figure(it)?)));
        text += &family(name, help, samples);
    }
    let scopes = reading.budgets().flat_map(|(process, budget)| {
        budget
            .scopes
            .iter()
            .map(|it| (format!("{},{}", of_budget(process, budget), label("scope", &it.label)), it.bytes))
    });
    text + &family("scope_bytes", "In the live blocks of one of the largest scopes", scopes)
}

fn family(name: &str, help: &str, samples: impl Iterator<Item = (String, u64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String = samples.map(|(labels, value)| format!("cudapool_{name}{{{labels}}} {value}\n")).collect();
    format!("# HELP cudapool_{name} {help}.\n# TYPE cudapool_{name} {kind}\n{samples}")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn of_process(process: &Process) -> String {
    format!("{},{}", label("pid", &process.pid.to_string()), label("program", &process.program))
}

fn of_budget(process: &Process, budget: &Budget) -> String {
    let card = budget.card.as_ref().map(|card| label("card", &card.uuid));
    [of_process(process), label("budget", &budget.budget)].into_iter().chain(card).collect::<Vec<_>>().join(",")
}
