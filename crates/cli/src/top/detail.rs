//! The selected process: its memory over time, and its largest scopes.

use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Paragraph};

use super::history::{History, Key};
use super::reading::Budget;
use super::text::{ACTIVE, CACHED, UNPOOLED, fitted, size};

const SCOPES_WIDTH: u16 = 28;
const AXIS_WIDTH: u16 = 6;

pub fn draw(frame: &mut Frame, area: Rect, history: &History, key: &Key) {
    let found = history.latest().budgets().find(|(process, it)| process.pid == key.pid && it.place() == key.place);
    let Some((process, budget)) = found else { return };
    let place = budget.device.map_or(budget.budget.clone(), |device| format!("device {device}"));
    let title =
        fitted(&format!("{}, {place}: {}", key.pid, process.command), usize::from(area.width).saturating_sub(2));
    let block = Block::new().borders(Borders::TOP).border_style(Color::DarkGray);
    let block = block.title(format!("{} ", title.trim_end()).reset().bold());
    let halves = Layout::horizontal([Constraint::Fill(1), Constraint::Length(SCOPES_WIDTH)]).spacing(2);
    let [left, right] = halves.areas(block.inner(area));
    frame.render_widget(block, area);
    frame.render_widget(Paragraph::new(chart(history, key, left)), left);
    frame.render_widget(Paragraph::new(scopes(budget)), right);
}

/// A column for each reading, with the newest at the right.
fn chart(history: &History, key: &Key, area: Rect) -> Vec<Line<'static>> {
    let (width, rows) = (usize::from(area.width.saturating_sub(AXIS_WIDTH)), area.height.saturating_sub(1));
    let shown: Vec<_> = history.of(key).take(width).collect();
    let most = shown.iter().map(|(_, budget)| budget.total_bytes()).max().unwrap_or_default();
    let cell = |budget: &Budget, row: u16| {
        let level = ((f64::from(row) + 0.5) / f64::from(rows) * most as f64) as u64;
        let tops = [budget.active_bytes, budget.active_bytes + budget.cached_bytes, budget.total_bytes()];
        let part = tops.into_iter().zip([ACTIVE, CACHED, UNPOOLED]).find(|(top, _)| level < *top);
        part.map_or(" ".into(), |(_, part)| part.symbol.fg(part.colour))
    };
    let line = |row: u16| {
        let label = if row + 1 == rows {
            size(most)
        } else if row == 0 {
            size(0)
        } else {
            String::new()
        };
        let cells = shown.iter().rev().map(|(_, budget)| cell(budget, row));
        let margin = format!("{label:>5}│{}", " ".repeat(width - shown.len()));
        Line::from_iter([margin.dark_gray()].into_iter().chain(cells))
    };
    let seconds = shown.last().map_or(0.0, |(oldest, _)| (history.latest().at - oldest.at).as_secs_f64());
    let span = Line::from(format!("the last {seconds:.0} s")).dark_gray().right_aligned();
    (0..rows).rev().map(line).chain([span]).collect()
}

fn scopes(budget: &Budget) -> Vec<Line<'static>> {
    let label_width = usize::from(SCOPES_WIDTH) - 6;
    let scopes =
        budget.scopes.iter().map(|it| format!("{} {:>5}", fitted(&it.label, label_width), size(it.bytes)).into());
    let none = budget.scopes.is_empty().then(|| Line::from("none").dark_gray());
    [Line::from("Largest scopes").bold()].into_iter().chain(scopes).chain(none).collect()
}
