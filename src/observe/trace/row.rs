//! One event as a line of CSV. It avoids `format!`, which alone would take longer than the allocation.

use std::cell::Cell;
use std::time::Duration;

use once_cell::race::OnceBox;

use crate::base::{Bytes, ForeignLock, fork_count};
use crate::observe::{Action, Event, Tag, Unpooled};

pub const HEADER: &[u8] =
    b"Thread,Time,Action,Pointer,Size,Stream,Device,Kind,Name,Scope,Held,Stack,Unpooled,Reason,Spilled\n";

/// The columns that most rows leave empty.
#[derive(Clone, Copy, Default)]
pub struct Notes<'a> {
    pub stack: &'a str,
    pub unpooled: Option<Unpooled>,
    /// Why a request failed.
    pub reason: &'a str,
}

/// The columns of bounded length, made before the queue is locked.
pub struct Figures {
    bytes: [u8; 208],
    length: usize,
    /// Where Name and Scope go.
    gap: usize,
    /// Where the notes go.
    second_gap: usize,
}

impl Default for Figures {
    fn default() -> Self {
        Self { bytes: [0; 208], length: 0, gap: 0, second_gap: 0 }
    }
}

impl Figures {
    pub fn fill(&mut self, event: &Event, since_epoch: Duration) {
        let second = since_epoch.as_secs().wrapping_add_signed(utc_offset());
        self.number::<10>(thread_id(), 1).text(",");
        self.number::<10>(second / 3600 % 24, 2).text(":").number::<10>(second / 60 % 60, 2).text(":");
        self.number::<10>(second % 60, 2).text(".").number::<10>(since_epoch.subsec_micros().into(), 6);
        match event.action {
            Action::Allocate => self.text(",allocate,0x").number::<16>(event.address, 1),
            Action::Free => self.text(",free,0x").number::<16>(event.address, 1),
            Action::Home => self.text(",home,0x").number::<16>(event.address, 1),
            Action::Failure => self.text(",allocate failure,(nil)"),
        };
        self.text(",").size(event.size);
        match event.stream.filter(|stream| !stream.is_legacy()) {
            Some(stream) => self.text("0x").number::<16>(stream.raw().addr() as u64, 1),
            None => self.text("0"),
        };
        self.text(",");
        if let Some(device) = event.device {
            self.number::<10>(device.0 as u64, 1);
        }
        self.gap = self.text(",").text(event.kind.name()).text(",").length;
        self.text(",").size(event.held_bytes);
        self.second_gap = self.length;
        self.text(",");
        if event.spilled_bytes > 0 {
            self.number::<10>(event.spilled_bytes, 1);
        }
    }

    pub fn append_row(&self, rows: &mut Vec<u8>, tag: &Tag, Notes { stack, unpooled, reason }: Notes) {
        rows.extend_from_slice(&self.bytes[..self.gap]);
        append_text(rows, tag.name());
        rows.push(b',');
        append_text(rows, tag.scope());
        rows.extend_from_slice(&self.bytes[self.gap..self.second_gap]);
        append_text(rows, stack);
        rows.push(b',');
        rows.extend_from_slice(unpooled.map_or("", Unpooled::name).as_bytes());
        rows.push(b',');
        append_text(rows, reason);
        rows.extend_from_slice(&self.bytes[self.second_gap..self.length]);
        rows.push(b'\n');
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
        self
    }

    fn size(&mut self, size: Bytes) {
        self.number::<10>(size, 1).text(",");
    }

    fn number<const BASE: u64>(&mut self, mut value: u64, least_digits: u32) -> &mut Self {
        let highest = if BASE == 16 { value.checked_ilog2().map(|bit| bit / 4) } else { value.checked_ilog10() };
        let digits = least_digits.max(highest.unwrap_or(0) + 1) as usize;
        for digit in self.bytes[self.length..][..digits].iter_mut().rev() {
            *digit = b"0123456789abcdef"[(value % BASE) as usize];
            value /= BASE;
        }
        self.length += digits;
        self
    }
}

/// Keeps text on one line, in one field, and from being run by a spreadsheet.
fn append_text(rows: &mut Vec<u8>, text: &str) {
    if text.is_empty() {
        return;
    }
    // A stack takes kilobytes, and a search that cannot end early is vectorised.
    let has = |is_wanted: fn(u8) -> bool| text.bytes().fold(false, |found, byte| found | is_wanted(byte));
    let has_quote = has(|byte| byte == b'"');
    let is_quoted = has_quote || has(|byte| byte == b',');
    let first = text.bytes().find(|&byte| byte > b' ');
    rows.extend(is_quoted.then_some(b'"'));
    rows.extend(matches!(first, Some(b'=' | b'+' | b'-' | b'@' | b'\'')).then_some(b'\''));
    let text = if has_quote { &text.replace('"', "\"\"") } else { text };
    rows.extend(text.bytes().map(|byte| byte.max(b' ')));
    rows.extend(is_quoted.then_some(b'"'));
}

fn thread_id() -> u64 {
    thread_local!(static KNOWN: Cell<Option<(u32, u64)>> = const { Cell::new(None) });
    // SAFETY: the call has no arguments and cannot fail.
    let ask = || (fork_count(), unsafe { libc::syscall(libc::SYS_gettid) } as u64);
    let known = KNOWN.get().filter(|&(forks, _)| forks == fork_count()).unwrap_or_else(ask);
    KNOWN.set(Some(known));
    known.1
}

/// In seconds. It is read once, so that a trace does not jump when the clocks change.
fn utc_offset() -> i64 {
    static OFFSET: OnceBox<i64> = OnceBox::new();
    /// libc's. A child that may have inherited it keeps UTC.
    static TIME_ZONE: ForeignLock = ForeignLock::new();
    // SAFETY: zeros are a valid `tm`, and both pointers are to locals.
    *OFFSET.get_or_init(|| unsafe {
        let Some(_turn) = TIME_ZONE.turn() else { return Box::new(0) };
        let mut local = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut local);
        Box::new(local.tm_gmtoff)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Device, Kind};
    use crate::driver::StreamHandle;

    #[test]
    fn text_stays_text() {
        let cases = [
            ("plain", "plain"),
            ("a,\"b\"", "\"a,\"\"b\"\"\""),
            ("=1+1", "'=1+1"),
            ("\t@x,", "\"' @x,\""),
            ("'", "''"),
            ("é\r\nb", "é  b"),
        ];
        for (text, expected) in cases {
            let mut field = Vec::new();
            append_text(&mut field, text);
            assert_eq!(String::from_utf8(field).unwrap(), expected);
        }
    }

    #[test]
    fn the_widest_figures_fit() {
        let most = u64::MAX;
        let event = Event {
            action: Action::Allocate,
            address: most,
            size: most,
            // SAFETY: the handle is only printed.
            stream: Some(unsafe { StreamHandle::from_raw(most as _) }),
            kind: Kind::WriteCombined,
            device: Some(Device(63)),
            tag: Default::default(),
            held_bytes: most,
            spilled_bytes: most,
        };
        let (mut figures, mut row) = (Figures::default(), Vec::new());
        figures.fill(&event, Duration::from_micros(7_000_042));
        figures.append_row(&mut row, &Tag::default(), Notes { stack: "f < main", ..Notes::default() });
        let end =
            format!("07.000042,allocate,{most:#x},{most},{most:#x},63,write-combined,,,{most},f < main,,,{most}\n");
        assert!(String::from_utf8(row).unwrap().ends_with(&end));
    }
}
