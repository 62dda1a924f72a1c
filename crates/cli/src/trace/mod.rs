//! Reads a trace one row at a time, so that its length costs no memory.

mod blocks;
mod columns;
mod ledger;
mod lines;
mod retries;
mod row;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub use blocks::Block;
use columns::Columns;
pub use ledger::Ledger;
use lines::{Ending, Lines};
pub use retries::Retries;
pub use row::{Action, Budget, Kind, Row};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// How a trace ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    Whole,
    /// The last row has every field but no line break, so its last field may have lost characters.
    Unterminated(u64),
    /// The data stops inside this line, which is left out.
    Cut(u64),
}

impl Tail {
    pub fn warning(self) -> Option<String> {
        match self {
            Self::Whole => None,
            Self::Unterminated(line) => {
                Some(format!("line {line} ends the trace without a line break; it was read as a whole row"))
            }
            Self::Cut(line) => Some(format!("the trace is cut short in line {line}; the rows before it were read")),
        }
    }
}

pub struct Trace {
    lines: Lines,
    columns: Columns,
}

impl Trace {
    /// Opens a file and checks its header. On a terminal, a progress bar follows the reading.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?;
        let bar = ProgressBar::with_draw_target(Some(file.metadata()?.len()), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self::from_reader(LateBar { input: file, bar })
    }

    pub fn from_reader(input: impl Read + 'static) -> Result<Self> {
        let mut input = BufReader::new(input);
        let bytes: Box<dyn Read> = match input.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(input)),
            false => Box::new(input),
        };
        let mut lines = Lines::new(Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes)));
        ensure!(lines.advance().context("not a trace")?, "the file is empty");
        ensure!(lines.is_text(), "not text: a trace is CSV, plain or gzipped, so unpack any other archive first");
        let columns = Columns::find(&mut lines)?;
        Ok(Self { lines, columns })
    }

    /// Gives each row to `visit`. An error, the visitor's too, names its line.
    pub fn for_each(mut self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<Tail> {
        while self.lines.advance()? {
            let (line, ending) = (self.lines.number(), self.lines.ending());
            let fields = self.columns.fields(&mut self.lines);
            let row = match (fields.and_then(|fields| Row::parse(line, &fields, self.columns.is_early_rmm)), ending) {
                (_, Ending::Cut) | (Err(_), Ending::EndOfFile) => return Ok(Tail::Cut(line)),
                (Err(error), Ending::LineBreak) => bail!("line {line}: {error}"),
                (Ok(row), _) => row,
            };
            visit(&row).with_context(|| format!("line {line}"))?;
            if ending == Ending::EndOfFile {
                return Ok(Tail::Unterminated(line));
            }
        }
        Ok(if self.lines.ending() == Ending::Cut { Tail::Cut(self.lines.number()) } else { Tail::Whole })
    }
}

/// Counts bytes on a bar that stays hidden until the job has proved to be a long one.
struct LateBar {
    input: File,
    bar: ProgressBar,
}

impl Read for LateBar {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.input.read(buffer)?;
        let size_is_known = self.bar.length() > Some(0);
        if size_is_known && self.bar.is_hidden() && self.bar.elapsed() > Duration::from_millis(300) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(count as u64);
        Ok(count)
    }
}
