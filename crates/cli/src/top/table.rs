//! The cards, each with a bar and a row for each process on it; then the host's memory.

use ratatui::prelude::*;

use super::history::{History, Key};
use super::reading::{Budget, CardUse, Process};
use super::text::{ACTIVE, CACHED, FREE, OTHER, Part, UNPOOLED, count, fitted, size};

const PROGRAM_WIDTH: usize = 12;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NOBODY: [&str; 3] = [
    "No pooled process of yours is running.",
    "A process appears at its first allocation under `cudapool run`, in Python,",
    "or with CUDAPOOL_CONTROL=1.",
];

/// The first line is the heading. With them come the budgets that can be selected, and the line of each.
pub fn lines(history: &History, selected: Option<&Key>, width: u16) -> (Vec<Line<'static>>, Vec<(Key, usize)>) {
    let (reading, width) = (history.latest(), usize::from(width));
    if reading.processes.is_empty() {
        return (NOBODY.map(Line::from).into(), Vec::new());
    }
    let titles = ["ACTIVE", "CACHED", "UNPOOLED", "LIMIT", "ALLOC/s", "HIT%", "FAIL"].map(String::from);
    let heading = format!("{} HISTORY", columns("PID", "PROGRAM", titles).concat());
    let (mut lines, mut rows) = (vec![Line::from(fitted(&heading, width)).bold().reversed()], Vec::new());

    let cards = reading.cards.iter().map(|it| (it.card.uuid.as_str(), card(it, width)));
    let host = [("pinned", "Pinned host memory"), ("system", "System memory")];
    for (place, title) in cards.chain(host.map(|(place, title)| (place, vec![Line::from(title).bold()]))) {
        let mut there: Vec<_> = reading.budgets().filter(|(_, budget)| budget.place() == place).collect();
        there.sort_by_key(|(process, _)| process.pid);
        lines.extend(title.into_iter().filter(|_| !there.is_empty()));
        for (process, budget) in there {
            let key = Key { pid: process.pid, place: place.into() };
            let line = row(history, &key, process, budget, width);
            lines.push(if selected == Some(&key) { marked(line) } else { line });
            rows.push((key, lines.len() - 1));
            lines.extend((budget.peak_spilled_bytes > 0).then(|| spilled(budget)));
        }
    }
    let silent = reading.processes.iter().filter(|process| !process.answers);
    lines.extend(silent.map(|Process { pid, program, .. }| {
        Line::from(format!(
            " {pid:>7} {} does not answer: stopped, or waiting for its device",
            fitted(program, PROGRAM_WIDTH)
        ))
        .red()
    }));
    (lines, rows)
}

fn columns(pid: &str, program: &str, figures: [String; 7]) -> Vec<String> {
    let figures = figures.iter().zip([6, 6, 8, 5, 7, 5, 5]).map(|(figure, width)| format!(" {figure:>width$}"));
    [" ".into(), format!("{pid:>7} {}", fitted(program, PROGRAM_WIDTH))].into_iter().chain(figures).collect()
}

fn spilled(budget: &Budget) -> Line<'static> {
    let (now, peak) = (size(budget.spilled_bytes), size(budget.peak_spilled_bytes));
    let colour = if budget.spilled_bytes > 0 { Color::Red } else { Color::Reset };
    Line::from(format!("{:9}{now} spilled to host memory, {peak} at most", "")).fg(colour)
}

fn marked(mut line: Line) -> Line {
    line.spans[0] = ">".cyan();
    line.bold()
}

fn row(history: &History, key: &Key, process: &Process, budget: &Budget, width: usize) -> Line<'static> {
    let unknown = || "-".to_owned();
    let figures = [
        size(budget.active_bytes),
        size(budget.cached_bytes),
        size(budget.unpooled_bytes),
        budget.limit_bytes.map_or_else(unknown, size),
        history.allocations_per_second(key).map_or_else(unknown, count),
        history.hit_rate(key).map_or_else(unknown, |rate| format!("{:.1}", (rate * 1000.0).floor() / 10.0)),
        count(budget.failures as f64),
    ];
    let (plain, failed) = (Color::Reset, if budget.failures > 0 { Color::Red } else { Color::Reset });
    let colours = [plain, plain, ACTIVE.colour, CACHED.colour, UNPOOLED.colour, plain, plain, plain, failed];
    let texts = columns(&process.pid.to_string(), &process.program, figures);
    let mut line = Line::from_iter(texts.into_iter().zip(colours).map(|(text, colour)| text.fg(colour)));

    let recent = history.of(key).take(width.saturating_sub(line.width() + 1));
    let most = recent.clone().map(|(_, budget)| budget.total_bytes()).max().unwrap_or_default().max(1);
    let level = |budget: &Budget| LEVELS[(budget.active_bytes as f64 / most as f64 * 7.0).round() as usize];
    let levels: Vec<_> = recent.map(|(_, budget)| level(budget)).chain([' ']).collect();
    line.push_span(String::from_iter(levels.iter().rev()).fg(ACTIVE.colour));
    line
}

fn card(CardUse { card, active_bytes, cached_bytes, unpooled_bytes }: &CardUse, width: usize) -> Vec<Line<'static>> {
    let ours = active_bytes + cached_bytes + unpooled_bytes;
    let other = card.free_bytes.map(|free| card.total_bytes.saturating_sub(free + ours));
    let total = size(card.total_bytes);
    let figures = card
        .free_bytes
        .zip(other)
        .map_or(total.clone(), |(free, other)| format!("{} other, {} free of {total}", size(other), size(free)));
    let name = format!("{} {}", card.name, card.uuid.get(..12).unwrap_or(&card.uuid));
    let title =
        Line::from(vec![fitted(&name, width.saturating_sub(figures.len() + 1)).bold(), " ".into(), figures.into()]);

    let parts = [
        (ACTIVE, *active_bytes),
        (CACHED, *cached_bytes),
        (UNPOOLED, *unpooled_bytes),
        (OTHER, other.unwrap_or_default()),
        (FREE, card.total_bytes),
    ];
    let (mut bytes, mut drawn) = (0, 0);
    let bar = parts.map(|(Part { symbol, colour, .. }, size)| {
        bytes += size;
        let end = ((bytes as f64 / card.total_bytes.max(1) as f64).min(1.0) * width as f64).round() as usize;
        symbol.repeat(end - std::mem::replace(&mut drawn, end)).fg(colour)
    });
    vec![title, Line::from_iter(bar)]
}
