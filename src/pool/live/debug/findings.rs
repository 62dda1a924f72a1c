//! What the debug mode prints, and the exit status that it leads to.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::atomic::Ordering::Relaxed;

use crate::base::sync::AtomicU64;
use crate::base::{Addr, Device, Kind, PerProcess, Size, warn};
use crate::observe::Tag;
use crate::observe::stack::Stack;
use crate::options::DEBUG_FAIL;

/// `EX_SOFTWARE`.
const FAILED: i32 = 70;
/// Findings printed while the program runs, and lines in the leak list. The rest are counted.
const MOST_SHOWN: usize = 100;

static FINDINGS: PerProcess<AtomicU64> = PerProcess::new();

/// A block as the program knows it.
#[derive(Clone)]
pub struct Owner {
    pub address: Addr,
    pub size: Size,
    pub kind: Kind,
    pub device: Option<Device>,
    pub tag: Tag,
    pub stack: &'static Stack,
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {}-byte {} block at {}", self.size.0, self.kind.name(), self.address)?;
        self.device.map_or(Ok(()), |device| write!(f, " on {device}"))?;
        write!(f, "{}, allocated in {}", self.tag, self.stack.text())
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn report(finding: impl Display) {
    if FINDINGS.get().fetch_add(1, Relaxed) < MOST_SHOWN as u64 {
        warn(finding);
    }
}

/// One line for the blocks of each call site, kind, name and scope, largest first.
pub fn list_leaks(leaks: &[Owner]) {
    let mut groups: HashMap<_, (&Owner, u64, Size)> = HashMap::new();
    for leak in leaks {
        let key = (std::ptr::from_ref(leak.stack), leak.kind, leak.device, leak.tag.name(), leak.tag.scope());
        let (_, blocks, bytes) = groups.entry(key).or_insert((leak, 0, Size::ZERO));
        (*blocks, *bytes) = (*blocks + 1, *bytes + leak.size);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(first, _, bytes)| (std::cmp::Reverse(bytes), first.address));
    for &(first, blocks, bytes) in groups.iter().take(MOST_SHOWN) {
        match blocks {
            1 => warn(format_args!("leak: {first}")),
            _ => warn(format_args!("leak: {bytes} in {blocks} blocks like {first}")),
        }
    }
    if !leaks.is_empty() {
        let (bytes, blocks) = (leaks.iter().map(|leak| leak.size).sum::<Size>(), counted(leaks.len() as u64, "block"));
        warn(format_args!("never freed: {bytes} in {blocks}"));
    }
    FINDINGS.get().fetch_add(leaks.len() as u64, Relaxed);
}

pub fn conclude() {
    let findings = FINDINGS.get().load(Relaxed);
    if findings == 0 {
        return;
    }
    warn(format_args!("the debug mode made {}", counted(findings, "finding")));
    if DEBUG_FAIL.is_on() {
        // SAFETY: the process is exiting anyway, and only `_exit` can still change its status.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(FAILED);
        }
    }
}
