//! Finds the columns by their names in the header, in any order and letter case.

use std::ops::Index;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::lines::{Lines, Record};

#[derive(Clone, Copy, Debug)]
pub enum Column {
    Thread,
    Time,
    Action,
    Pointer,
    Size,
    Stream,
    Device,
    Kind,
    Name,
    Scope,
    Held,
    Stack,
    Unpooled,
    Reason,
    Spilled,
    /// Since the log began. Only RMM's first format has it.
    Seconds,
}

/// In the order of `Column`.
const NAMES: [&str; 15] = [
    "Thread", "Time", "Action", "Pointer", "Size", "Stream", "Device", "Kind", "Name", "Scope", "Held", "Stack",
    "Unpooled", "Reason", "Spilled",
];
/// The columns of RMM's first format, which the first of them gives away.
const EARLY_RMM_NAMES: [(&str, Column); 7] = [
    ("Event Type", Column::Action),
    ("Device ID", Column::Device),
    ("Address", Column::Pointer),
    ("Stream", Column::Stream),
    ("Size (bytes)", Column::Size),
    ("End", Column::Seconds),
    ("Location", Column::Stack),
];
const COLUMNS: usize = Column::Seconds as usize + 1;
/// Lines that may stand above the header.
const MAX_TITLE_LINES: usize = 10;
const REQUIRED: [Column; 3] = [Column::Action, Column::Pointer, Column::Size];

pub struct Columns {
    positions: [Option<usize>; COLUMNS],
    count: usize,
    pub is_early_rmm: bool,
}

/// One row's text by column; empty for a column that the trace lacks.
pub struct Fields<'a>([&'a [u8]; COLUMNS]);

impl<'a> Index<Column> for Fields<'a> {
    type Output = &'a [u8];

    fn index(&self, column: Column) -> &Self::Output {
        &self.0[column as usize]
    }
}

impl Columns {
    /// Reads up to the header, which is the first line that names a required column.
    pub fn find(lines: &mut Lines) -> Result<Self> {
        let first_line = lines.number();
        let mut first_fault = None;
        for _ in 0..=MAX_TITLE_LINES {
            let line = lines.number();
            let fault = match lines.split_afresh() {
                Ok(record) if is_header(&record) => {
                    return Self::from_header(&record).with_context(|| format!("line {line}"));
                }
                // A title has no address in it, and to skip a row would change the totals.
                Ok(record) if record.fields().any(|field| field.starts_with(b"0x")) => break,
                Ok(_) => lacks(Column::Action),
                Err(error) => error.context("not a trace's header"),
            };
            first_fault.get_or_insert(fault);
            if !lines.advance()? {
                break;
            }
        }
        Err(first_fault.unwrap_or_else(|| lacks(Column::Action)).context(format!("line {first_line}")))
    }

    fn from_header(header: &Record) -> Result<Self> {
        let is_early_rmm = names(header, EARLY_RMM_NAMES[0].0) && !names(header, NAMES[Column::Action as usize]);
        let known: Vec<_> = match is_early_rmm {
            true => EARLY_RMM_NAMES.iter().map(|&(name, column)| (name, column as usize)).collect(),
            false => NAMES.into_iter().zip(0..).collect(),
        };
        let mut positions = [None; COLUMNS];
        for (position, field) in header.fields().enumerate() {
            if let Some(&(name, column)) = known.iter().find(|(name, _)| field.eq_ignore_ascii_case(name.as_bytes())) {
                ensure!(positions[column].replace(position).is_none(), "two columns are named {name}");
            }
        }
        match REQUIRED.into_iter().find(|&column| positions[column as usize].is_none()) {
            Some(column) => Err(lacks(column)),
            None => Ok(Self { positions, count: header.count(), is_early_rmm }),
        }
    }

    pub fn fields<'a>(&self, lines: &'a mut Lines) -> Result<Fields<'a>> {
        let record = lines.split()?;
        ensure!(record.count() == self.count, "the row has {} fields and the header {}", record.count(), self.count);
        Ok(Fields(self.positions.map(|position| position.map_or(&[][..], |position| record.field(position)))))
    }
}

fn names(header: &Record, name: &str) -> bool {
    header.fields().any(|field| field.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_header(record: &Record) -> bool {
    let mut telling = REQUIRED.iter().map(|&column| NAMES[column as usize]).chain([EARLY_RMM_NAMES[0].0]);
    telling.any(|name| names(record, name))
}

fn lacks(column: Column) -> Error {
    let start = NAMES[..Column::Device as usize].join(",");
    anyhow!("not a trace's header: it has no {column:?} column (a trace starts with {start})")
}
