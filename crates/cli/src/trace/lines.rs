//! Bounded lines, split into CSV fields.
//!
//! A row is always one line. That makes line numbers exact, and stops a stray quote from swallowing the rows after it.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

pub const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_FIELDS: usize = 1024;
const SEPARATORS: &[u8] = b",;\t";

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    LineBreak,
    EndOfFile,
    /// A compressed stream stopped before its end.
    Cut,
}

pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    number: u64,
    ending: Ending,
    line: Vec<u8>,
    /// Made from the header, whose separator holds for the whole file.
    splitter: Option<Reader>,
    text: Vec<u8>,
    ends: Vec<usize>,
}

/// The fields of one line, unquoted.
pub struct Record<'a> {
    text: &'a [u8],
    ends: &'a [usize],
}

impl<'a> Record<'a> {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.count()).map(|index| self.field(index))
    }

    pub fn field(&self, index: usize) -> &'a [u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.text[start..self.ends[index]].trim_ascii()
    }
}

impl Lines {
    pub fn new(input: Box<dyn Read>) -> Self {
        Self {
            input: BufReader::with_capacity(1 << 16, input),
            number: 0,
            ending: Ending::LineBreak,
            line: Vec::new(),
            splitter: None,
            text: vec![0; MAX_LINE_BYTES + 1],
            ends: vec![0; MAX_FIELDS],
        }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// Whether the line is free of the control characters that archives and programs are full of.
    pub fn is_text(&self) -> bool {
        self.line.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
    }

    /// Moves to the next line that holds something, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        while self.ending == Ending::LineBreak {
            self.number += 1;
            self.line.clear();
            self.ending = match (&mut self.input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => Ending::LineBreak,
                Ok(_) => Ending::EndOfFile,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ending::Cut,
                Err(error) => return Err(error).with_context(|| format!("cannot read line {}", self.number)),
            };
            ensure!(self.line.len() <= MAX_LINE_BYTES, "line {} is longer than the limit of 1 MiB", self.number);
            // A spreadsheet saves an empty row as bare separators.
            if !self.line.iter().all(|byte| byte.is_ascii_whitespace() || SEPARATORS.contains(byte)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Splits a line that may be the header.
    pub fn split_afresh(&mut self) -> Result<Record<'_>> {
        self.splitter = None;
        self.split()
    }

    pub fn split(&mut self) -> Result<Record<'_>> {
        while self.line.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        ensure!(!self.line.contains(&b'\r'), "a carriage return stands inside the line; lines end in LF or CRLF");
        self.line.push(b'\n');
        let splitter = self.splitter.get_or_insert_with(|| {
            let separator = self.line.iter().copied().find(|byte| SEPARATORS.contains(byte)).unwrap_or(b',');
            ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build()
        });
        match splitter.read_record(&self.line, &mut self.text, &mut self.ends) {
            (ReadRecordResult::Record, _, _, count) => Ok(Record { text: &self.text, ends: &self.ends[..count] }),
            (ReadRecordResult::OutputEndsFull, ..) => bail!("the row has more than {MAX_FIELDS} fields"),
            _ => bail!("a quote is opened and not closed; a field cannot hold a line break"),
        }
    }
}
