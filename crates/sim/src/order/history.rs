//! Who last used each byte of a piece of physical memory.

use std::ops::Range;

use super::Ticket;
use crate::range_map::RangeMap;
use crate::stream::StreamId;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// One operation's access.
#[derive(Clone, Copy)]
pub struct Use {
    pub stream: StreamId,
    pub ticket: Ticket,
    pub access: Access,
    pub operation: &'static str,
}

/// For each byte: the last write, and the reads since then that no later use is known to follow.
#[derive(Default)]
pub struct History(RangeMap<Vec<Use>>);

impl Access {
    pub fn verb(self) -> &'static str {
        match self {
            Access::Read => "reads",
            Access::Write => "writes",
        }
    }
}

impl History {
    /// An earlier use that clashes with this access and is not `ordered` before it, with the bytes that they share.
    pub fn conflict(
        &self,
        range: Range<u64>,
        access: Access,
        ordered: impl Fn(&Use) -> bool,
    ) -> Option<(Range<u64>, Use)> {
        let clashes =
            |earlier: &&Use| (access == Access::Write || earlier.access == Access::Write) && !ordered(earlier);
        self.0.parts(range).find_map(|(part, uses)| Some((part, *uses?.iter().find(clashes)?)))
    }

    pub fn record(&mut self, range: Range<u64>, new: Use, ordered: impl Fn(&Use) -> bool) {
        match new.access {
            Access::Write => self.0.set(range, Some(vec![new])),
            Access::Read => self.0.update(range, |uses| {
                uses.retain(|earlier| earlier.access == Access::Write || !ordered(earlier));
                uses.push(new);
            }),
        }
    }
}
