//! The live view: its layout and its keys. Processes are asked on other threads, so a silent one holds up no key.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cudapool::control::{Holding, Request};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::prelude::*;
use ratatui::widgets::Paragraph;

use super::history::{History, Key};
use super::reading::Reading;
use super::text::{ACTIVE, CACHED, OTHER, UNPOOLED, size};
use super::{detail, table};
use crate::processes::Processes;

const DETAIL_HEIGHTS: (u16, u16) = (6, 14);
const NOTICE_TIME: Duration = Duration::from_secs(4);

enum News {
    Reading(Result<Reading>),
    Input(std::io::Result<Event>),
    Notice(String),
}

struct Screen {
    history: History,
    /// As they were last drawn.
    rows: Vec<Key>,
    selected: Option<Key>,
    notice: Option<(String, Instant)>,
}

pub fn show(history: History, processes: Processes, interval: Duration) -> Result<()> {
    let (sender, news) = mpsc::channel();
    let mut terminal = ratatui::try_init().context("cannot use the terminal; --json prints one reading")?;
    keep_sending(&sender, || News::Input(event::read()));
    let asked = processes.clone();
    keep_sending(&sender, move || {
        thread::sleep(interval);
        News::Reading(Reading::take(&asked))
    });
    let mut screen = Screen { history, rows: Vec::new(), selected: None, notice: None };
    let mut run = || loop {
        terminal.draw(|frame| screen.draw(frame))?;
        match news.recv()? {
            News::Reading(reading) => screen.history.add(reading?),
            News::Notice(text) => screen.notice = Some((text, Instant::now())),
            News::Input(event) => match event?.as_key_press_event() {
                Some(KeyEvent { code: KeyCode::Char('q') | KeyCode::Esc, .. }) => return Ok(()),
                Some(KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. }) => return Ok(()),
                Some(KeyEvent { code: KeyCode::Up | KeyCode::Char('k'), .. }) => screen.select(-1),
                Some(KeyEvent { code: KeyCode::Down | KeyCode::Char('j'), .. }) => screen.select(1),
                Some(KeyEvent { code: KeyCode::Char('t'), .. }) => {
                    screen.selected.iter().for_each(|key| trim(key.pid, processes.clone(), sender.clone()));
                }
                _ => {}
            },
        }
    };
    let outcome = run();
    ratatui::restore();
    outcome
}

fn keep_sending(sender: &Sender<News>, next: impl Fn() -> News + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || while sender.send(next()).is_ok() {});
}

fn trim(pid: u32, processes: Processes, sender: Sender<News>) {
    thread::spawn(move || {
        let given = processes.ask(pid, &Request::Trim).map(|reply| Holding::parse(&reply).unwrap_or_default().given);
        sender.send(News::Notice(
            given.map_or_else(|error| error.to_string(), |it| format!("{pid} gave back {}", size(it))),
        ))
    });
}

impl Screen {
    fn select(&mut self, step: isize) {
        let now = self.rows.iter().position(|row| Some(row) == self.selected.as_ref());
        if let Some(next) = now.and_then(|now| self.rows.get(now.checked_add_signed(step)?)) {
            self.selected = Some(next.clone());
        }
    }

    fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        self.rows = table::lines(&self.history, None, area.width).1.into_iter().map(|row| row.0).collect();
        self.selected = self.selected.take().filter(|key| self.rows.contains(key)).or(self.rows.first().cloned());
        let (mut lines, rows) = table::lines(&self.history, self.selected.as_ref(), area.width);

        let spare = area.height.saturating_sub(lines.len() as u16 + 2);
        let detail_height = spare.clamp(DETAIL_HEIGHTS.0, DETAIL_HEIGHTS.1).min(area.height * 2 / 3);
        let heights = [Constraint::Fill(1), Constraint::Length(detail_height), Constraint::Length(1)];
        let [list, detail, footer] = Layout::vertical(heights).areas(area);
        // The heading stays, and the rest scrolls to keep the selection in view.
        let selected_line = rows.iter().find(|row| Some(&row.0) == self.selected.as_ref()).map_or(0, |row| row.1);
        lines.drain(1..=(selected_line + 2).min(lines.len()).saturating_sub(usize::from(list.height).max(1)));
        frame.render_widget(Paragraph::new(lines), list);
        self.selected.iter().for_each(|key| detail::draw(frame, detail, &self.history, key));
        self.draw_footer(frame, footer);
    }

    fn draw_footer(&self, frame: &mut Frame, area: Rect) {
        if let Some((text, _)) = self.notice.as_ref().filter(|(_, since)| since.elapsed() < NOTICE_TIME) {
            return frame.render_widget(text.as_str().bold(), area);
        }
        let legend = [ACTIVE, CACHED, UNPOOLED, OTHER].map(|it| format!("  {} {}", it.symbol, it.name).fg(it.colour));
        frame.render_widget(Line::from_iter(legend).right_aligned(), area);
        frame.render_widget("↑↓ select  t trim  q quit ".reset(), area);
    }
}

#[cfg(test)]
mod tests {
    use ratatui::backend::TestBackend;

    use super::super::reading::{Budget, Card, Process, Scope};
    use super::*;

    fn screen(processes: u32) -> Screen {
        let (mut history, start) = (History::default(), Instant::now());
        for step in 1..=3 {
            let budget = Budget {
                device: Some(0),
                card: Some(Card {
                    uuid: "GPU-1".into(),
                    name: "A card".into(),
                    total_bytes: 80 << 30,
                    free_bytes: Some(1 << 30),
                }),
                active_bytes: step << 30,
                cached_bytes: 512 << 20,
                allocations: step * 3000,
                hits: step * 2700,
                spilled_bytes: 1 << 20,
                peak_spilled_bytes: 2 << 30,
                scopes: vec![Scope { label: "model".into(), bytes: 1 << 30 }],
                ..Budget::default()
            };
            let process = |pid| Process { pid, answers: true, budgets: vec![budget.clone()], ..Process::default() };
            history.add(Reading::of(
                start + Duration::from_secs(2 * step),
                (4000..4000 + processes).map(process).collect(),
            ));
        }
        Screen { history, rows: Vec::new(), selected: None, notice: None }
    }

    fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        let rows = terminal.backend().buffer().content.chunks(width.max(1).into());
        let rows = rows.map(|row| row.iter().map(|cell| cell.symbol()).chain([" "]).collect::<String>());
        rows.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn eighty_columns_hold_every_figure() {
        let text = drawn(&mut screen(2), 80, 24);
        for part in [
            "FAIL HISTORY",
            "> 4000 3.00G 512M 0 - 1.50k 90.0 0 ▃▅▇",
            "72.0G other, 1.00G free of 80.0G",
            "model 1.00G",
            "1.00M spilled to host memory, 2.00G at most",
        ] {
            assert!(text.contains(part), "{part:?} is not in {text}");
        }
    }

    #[test]
    fn the_selection_stays_in_view() {
        let mut screen = screen(50);
        for pid in 4000..4050 {
            let text = drawn(&mut screen, 80, 24);
            assert!(text.contains(&format!("> {pid}")) && text.contains("PID"), "{text}");
            screen.select(1);
        }
    }

    #[test]
    fn a_terminal_of_any_size_shows_the_keys() {
        for (width, height) in (0..100).step_by(3).flat_map(|width| (0..12).map(move |height| (width, height))) {
            for processes in [0, 3] {
                assert!(drawn(&mut screen(processes), width, height).contains("quit") || width < 26 || height < 3);
            }
        }
    }
}
