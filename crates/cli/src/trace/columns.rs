//! Finds the columns by their names in the header, in any order and letter case.

use std::ops::Index;

use anyhow::{Result, ensure};

use super::lines::Lines;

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
}

/// In the order of `Column`.
const NAMES: [&str; 13] = [
    "Thread", "Time", "Action", "Pointer", "Size", "Stream", "Device", "Kind", "Name", "Scope", "Held", "Stack",
    "Unpooled",
];
const REQUIRED: [Column; 3] = [Column::Action, Column::Pointer, Column::Size];

pub struct Columns {
    positions: [Option<usize>; NAMES.len()],
    count: usize,
}

/// One row's text by column; empty for a column that the trace lacks.
pub struct Fields<'a>([&'a [u8]; NAMES.len()]);

impl<'a> Index<Column> for Fields<'a> {
    type Output = &'a [u8];

    fn index(&self, column: Column) -> &Self::Output {
        &self.0[column as usize]
    }
}

impl Columns {
    pub fn from_header(lines: &mut Lines) -> Result<Self> {
        let header = lines.split().map_err(|error| error.context("not a trace's header"))?;
        let mut positions = [None; NAMES.len()];
        for position in 0..header.count() {
            if let Some(column) = NAMES.iter().position(|n| header.field(position).eq_ignore_ascii_case(n.as_bytes())) {
                ensure!(positions[column].replace(position).is_none(), "two columns are named {}", NAMES[column]);
            }
        }
        for column in REQUIRED {
            ensure!(
                positions[column as usize].is_some(),
                "not a trace's header: it has no {column:?} column (a trace starts with {})",
                NAMES[..Column::Device as usize].join(",")
            );
        }
        Ok(Self { positions, count: header.count() })
    }

    pub fn fields<'a>(&self, lines: &'a mut Lines) -> Result<Fields<'a>> {
        let record = lines.split()?;
        ensure!(record.count() == self.count, "the row has {} fields and the header {}", record.count(), self.count);
        Ok(Fields(self.positions.map(|position| position.map_or(&[][..], |position| record.field(position)))))
    }
}
