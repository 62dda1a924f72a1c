//! Figures in few columns, and the symbols that the table and the chart share.

use ratatui::style::Color;

/// A part of the memory. Each has its own symbol too, for a terminal with no colours.
#[derive(Clone, Copy)]
pub struct Part {
    pub name: &'static str,
    pub symbol: &'static str,
    pub colour: Color,
}

pub const ACTIVE: Part = Part { name: "active", symbol: "█", colour: Color::Green };
pub const CACHED: Part = Part { name: "cached", symbol: "▓", colour: Color::Yellow };
pub const UNPOOLED: Part = Part { name: "unpooled", symbol: "▒", colour: Color::Magenta };
pub const OTHER: Part = Part { name: "other", symbol: "░", colour: Color::Blue };
pub const FREE: Part = Part { name: "free", symbol: "·", colour: Color::DarkGray };

/// Three digits and a unit, in at most five columns.
fn scaled(mut value: f64, step: f64, units: [&str; 6]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, ["", "K", "M", "G", "T", "P"])
}

pub fn count(value: f64) -> String {
    scaled(value, 1000.0, ["", "k", "M", "G", "T", "P"])
}

/// Exactly `width` columns of text that another process chose.
pub fn fitted(text: &str, width: usize) -> String {
    let mut text = crate::processes::printable(text);
    let columns = |text: &str| ratatui::text::Span::raw(text).width();
    if columns(&text) > width {
        text = text.chars().take(width).collect();
        while columns(&text) >= width && text.pop().is_some() {}
        text.push('…');
    }
    let padding = " ".repeat(width.saturating_sub(columns(&text)));
    text + &padding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_fit_their_columns() {
        let sizes = [0, 999, 1000, 10_235, 1 << 30, 1023 << 20, 140 << 30].map(size);
        assert_eq!(sizes, ["0", "999", "0.98K", "10.0K", "1.00G", "1.00G", "140G"]);
        assert_eq!([12.4, 99_960.0, 12_345_678.0].map(count), ["12", "100k", "12.3M"]);
    }

    #[test]
    fn text_fits_its_columns_and_steers_no_terminal() {
        assert_eq!(["ab", "abcdef", "日本語", "a\x1b[H"].map(|text| fitted(text, 4)), ["ab  ", "abc…", "日… ", "a [H"]);
    }
}
