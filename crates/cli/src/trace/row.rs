//! The meaning of one row.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::columns::{Column, Fields};

const MAX_DEVICES: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Allocate,
    Free,
    Failure,
    /// The block's spilled bytes are on the device now.
    Home,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    WriteCombined,
    System,
    Array,
}

/// The memory that the pool counts, and limits, as one. The Held column is a budget's figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Budget {
    Device(u8),
    Pinned,
    System,
}

impl fmt::Display for Budget {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Device(device) => write!(out, "device {device}"),
            Self::Pinned => out.write_str("pinned"),
            Self::System => out.write_str("system"),
        }
    }
}

const ACTIONS: [(&str, Action); 4] = [
    ("allocate", Action::Allocate),
    ("free", Action::Free),
    ("allocate failure", Action::Failure),
    ("home", Action::Home),
];
/// A `Realloc` row has one address, so the block that it replaced is known only if that was the same.
const EARLY_RMM_ACTIONS: [(&str, Action); 3] =
    [("Alloc", Action::Allocate), ("Realloc", Action::Allocate), ("Free", Action::Free)];
const KINDS: [(&str, Kind); 6] = [
    ("device", Kind::Device),
    ("managed", Kind::Managed),
    ("pinned", Kind::Pinned),
    ("write-combined", Kind::WriteCombined),
    ("system", Kind::System),
    ("array", Kind::Array),
];

#[derive(Debug)]
pub struct Row<'a> {
    pub line: u64,
    pub thread: &'a [u8],
    time: &'a [u8],
    seconds: &'a [u8],
    pub action: Action,
    pub pointer: u64,
    pub size: u64,
    pub stream: u64,
    /// 0 for the host kinds.
    pub device: u8,
    pub kind: Kind,
    name: &'a [u8],
    scope: &'a [u8],
    pub held: Option<u64>,
    stack: &'a [u8],
    unpooled: &'a [u8],
    reason: &'a [u8],
    /// The bytes of a new block that lie in host memory.
    pub spilled: u64,
}

impl<'a> Row<'a> {
    pub(super) fn parse(line: u64, fields: &Fields<'a>, is_early_rmm: bool) -> Result<Self> {
        if fields[Column::Action].eq_ignore_ascii_case(if is_early_rmm { b"event type" } else { b"action" }) {
            bail!("a second header: traces that were joined cannot be read as one");
        }
        let given = |column| !fields[column].is_empty();
        let kind = if given(Column::Kind) { word(fields, Column::Kind, &KINDS)? } else { Kind::Device };
        let on_device = matches!(kind, Kind::Device | Kind::Managed | Kind::Array);
        let mut row = Self {
            line,
            thread: fields[Column::Thread],
            time: fields[Column::Time],
            seconds: fields[Column::Seconds],
            action: word(fields, Column::Action, if is_early_rmm { &EARLY_RMM_ACTIONS } else { &ACTIONS })?,
            pointer: address(fields, Column::Pointer)?,
            size: bytes(fields, Column::Size)?,
            stream: if given(Column::Stream) { address(fields, Column::Stream)? } else { 0 },
            device: if on_device && given(Column::Device) { device(fields)? } else { 0 },
            kind,
            name: fields[Column::Name],
            scope: fields[Column::Scope],
            held: given(Column::Held).then(|| bytes(fields, Column::Held)).transpose()?,
            stack: fields[Column::Stack],
            unpooled: fields[Column::Unpooled],
            reason: fields[Column::Reason],
            spilled: if given(Column::Spilled) { bytes(fields, Column::Spilled)? } else { 0 },
        };
        let lacks_pointer = row.action == Action::Allocate && row.pointer == 0 && row.size > 0;
        if lacks_pointer {
            ensure!(is_early_rmm, "an allocation of {} bytes has a null Pointer", row.size);
            row.action = Action::Failure;
        }
        Ok(row)
    }

    pub fn budget(&self) -> Budget {
        match self.kind {
            Kind::Device | Kind::Managed | Kind::Array => Budget::Device(self.device),
            Kind::Pinned | Kind::WriteCombined => Budget::Pinned,
            Kind::System => Budget::System,
        }
    }

    pub fn is_unpooled(&self) -> bool {
        !self.unpooled.is_empty()
    }

    /// Memory that the pool did not serve has no name of its own, and is called so.
    pub fn name(&self) -> Cow<'a, str> {
        if self.is_unpooled() { format!("not pooled: {}", text(self.unpooled)).into() } else { text(self.name) }
    }

    pub fn scope(&self) -> Cow<'a, str> {
        text(self.scope)
    }

    pub fn stack(&self) -> Cow<'a, str> {
        text(self.stack)
    }

    /// Why a request failed.
    pub fn reason(&self) -> Cow<'a, str> {
        text(self.reason)
    }

    /// Microseconds since midnight, if the row has a time. Only the timeline needs it, so it is parsed on demand.
    pub fn time(&self) -> Result<Option<u64>> {
        if !self.seconds.is_empty() {
            let seconds =
                text(self.seconds).replace(',', ".").parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            let seconds = seconds.ok_or_else(|| invalid(Column::Time, self.seconds, "a number of seconds"))?;
            return Ok(Some(((seconds.as_nanos() + 500) / 1000) as u64));
        }
        let parse = || {
            let mut parts = self.time.splitn(4, |byte| b":.,".contains(byte));
            let mut next = |limit| number(parts.next()?, 10).filter(|&value| value < limit);
            let seconds = (next(1 << 20)? * 60 + next(60)?) * 60 + next(61)?;
            let fraction = parts.next().unwrap_or(b"0");
            let digits = fraction.len().min(6);
            number(fraction, 10)?;
            Some(seconds * 1_000_000 + number(&fraction[..digits], 10)? * 10_u64.pow(6 - digits as u32))
        };
        let invalid = || invalid(Column::Time, self.time, "HH:MM:SS.ffffff");
        (!self.time.is_empty()).then(|| parse().ok_or_else(invalid)).transpose()
    }
}

/// Drops the apostrophe that keeps a spreadsheet from running the text as a formula.
fn text(field: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(field.strip_prefix(b"'").unwrap_or(field))
}

fn word<T: Copy>(fields: &Fields, column: Column, words: &[(&str, T)]) -> Result<T> {
    let found = words.iter().find(|(word, _)| fields[column].eq_ignore_ascii_case(word.as_bytes()));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = words.iter().map(|&(word, _)| word).collect();
        invalid(column, fields[column], &format!("one of: {}", words.join(", ")))
    })
}

/// Without its 0x, a number could be in either base, or rounded by a spreadsheet; a single digit is safe from both.
fn address(fields: &Fields, column: Column) -> Result<u64> {
    let value = match fields[column] {
        b"(nil)" => Some(0),
        [b'0', b'x' | b'X', digits @ ..] => number(digits, 16),
        digit @ [_] => number(digit, 10),
        _ => None,
    };
    value.ok_or_else(|| invalid_number(column, fields[column], "a hexadecimal address such as 0x7f00a000"))
}

fn bytes(fields: &Fields, column: Column) -> Result<u64> {
    number(fields[column], 10).ok_or_else(|| invalid_number(column, fields[column], "a whole number of bytes"))
}

fn device(fields: &Fields) -> Result<u8> {
    let field = fields[Column::Device];
    let device = number(field, 10).filter(|&device| device < MAX_DEVICES.into());
    let invalid = || invalid_number(Column::Device, field, &format!("a number from 0 to {}", MAX_DEVICES - 1));
    device.map(|device| device as u8).ok_or_else(invalid)
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn invalid(column: Column, field: &[u8], expected: &str) -> Error {
    let shown = String::from_utf8_lossy(&field[..field.len().min(60)]);
    anyhow!("{column:?} {shown:?} is not {expected}")
}

fn invalid_number(column: Column, field: &[u8], expected: &str) -> Error {
    let error = invalid(column, field, expected);
    let reformatted = field.first().is_some_and(u8::is_ascii_digit)
        && field.iter().all(|byte| byte.is_ascii_digit() || b".,' eE+".contains(byte));
    if reformatted { anyhow!("{error}; a spreadsheet may have rewritten it, so use the original file") } else { error }
}
