//! Operations as a program gives them, and their way through the order checker into a queue.

use std::sync::Arc;

use crate::driver::{Driver, Handle, Locked};
use crate::memory::{DEVICE_ADDRESSES, HostBytes, Kind, Physical, Region, Span, snapshot};
use crate::order::{Access, Clock, Gate, HostCall, Use, Work};
use crate::status::{Error, Status, need, valid};
use crate::stream::Stream;
use crate::violation;

/// Rows of bytes, at an address or in an array.
#[derive(Clone, Copy)]
pub struct Area {
    /// If set, `start` is an offset into this array.
    pub array: Option<Handle>,
    pub start: u64,
    pub width: u64,
    pub rows: u64,
    pub pitch: u64,
}

/// It holds addresses, not memory: each launch of a graph looks them up anew.
#[derive(Clone)]
pub enum Command {
    /// Takes its turn, and touches nothing.
    Marker,
    Kernel(Area, Access),
    Fill(Area, Arc<[u8]>),
    Copy {
        to: Area,
        from: Area,
    },
    Wait(u64, Gate),
    Call(HostCall),
}

/// The operation that is being checked.
struct Turn {
    stream: Stream,
    after: Clock,
    operation: &'static str,
}

const COPY: &str = "copy";

impl Area {
    pub fn linear(start: u64, size: u64) -> Area {
        Area { array: None, start, width: size, rows: 1, pitch: size }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.rows == 0
    }

    /// The start and size of each stretch of adjacent bytes.
    fn stretches(self) -> Status<impl Iterator<Item = (u64, u64)>> {
        let last_row = self.rows.saturating_sub(1).checked_mul(self.pitch);
        need(last_row.and_then(|offset| offset.checked_add(self.width)?.checked_add(self.start)))?;
        valid(self.rows <= 1 || self.pitch >= self.width)?;
        let (count, size) =
            if self.pitch == self.width { (1, self.width * self.rows) } else { (self.rows, self.width) };
        Ok((0..count).map(move |row| (self.start + row * self.pitch, size)))
    }
}

impl Turn {
    fn refuse(&self, access: Access, address: u64, reason: &str) -> Error {
        let Turn { operation, stream, .. } = self;
        violation::report(format!("a {operation} on stream {} {} {address:#x}, {reason}", stream.id, access.verb()));
        Error::INVALID_VALUE
    }
}

impl Driver {
    /// Captures the command if the stream is capturing, and otherwise queues it.
    pub fn submit(&mut self, stream: Stream, command: Command) -> Status {
        match self.captures.joined_by(stream)? {
            Some(capture) => {
                capture.add(stream, command);
                Ok(())
            }
            None => self.enqueue(stream, &command),
        }
    }

    pub fn enqueue(&mut self, stream: Stream, command: &Command) -> Status {
        let operation = match command {
            Command::Fill(..) => "memset",
            Command::Copy { .. } => COPY,
            Command::Wait(..) => "wait",
            Command::Kernel(..) | Command::Marker | Command::Call(_) => "kernel",
        };
        let turn = Turn { stream, after: self.timelines.predecessors(stream), operation };
        let work = match command {
            Command::Marker => Work::Nothing,
            Command::Call(call) => Work::Call(*call),
            Command::Kernel(area, access) => {
                let spans = self.resolve(&turn, *area, *access)?;
                self.check(&turn, &spans, *access);
                Work::Nothing
            }
            Command::Fill(area, pattern) => {
                let to = self.resolve(&turn, *area, Access::Write)?;
                self.check(&turn, &to, Access::Write);
                Work::Fill { to, pattern: pattern.clone() }
            }
            Command::Copy { to, from } => {
                let staged = self.is_pageable(*from);
                let (to, from) = (self.resolve(&turn, *to, Access::Write)?, self.resolve(&turn, *from, Access::Read)?);
                self.check(&turn, &from, Access::Read);
                self.check(&turn, &to, Access::Write);
                // The caller may reuse a pageable source as soon as the call returns.
                Work::Copy { to, from: if staged { vec![snapshot(&from)] } else { from } }
            }
            // A gate's word is meant to be written meanwhile, so its order is not checked.
            Command::Wait(address, gate) => {
                let word = self.resolve(&turn, Area::linear(*address, 4), Access::Read)?.pop();
                Work::Wait(need(word)?, *gate)
            }
        };
        self.timelines.submit(stream, turn.after, work);
        Ok(())
    }

    /// Whether this is host memory that the driver does not know.
    pub fn is_pageable(&self, area: Area) -> bool {
        area.array.is_none() && !DEVICE_ADDRESSES.contains(&area.start) && self.memory.find(area.start).is_none()
    }

    /// Finds the physical bytes of an area.
    fn resolve(&self, turn: &Turn, area: Area, access: Access) -> Status<Vec<Span>> {
        let mut spans = Vec::new();
        for (start, size) in area.stretches()? {
            if let Some(handle) = area.array {
                let array = self.memory.arrays.get(&handle);
                let array = array.ok_or_else(|| turn.refuse(access, handle, "an array that is destroyed"))?;
                spans.push(Span { physical: array.physical.clone(), range: start..start + size, base: handle });
            } else if turn.operation == COPY && self.is_pageable(area) {
                valid(area.start != 0)?;
                // SAFETY: the program named these bytes in a copy. The call reads them at once, or waits for the write.
                let bytes = unsafe { HostBytes::borrow(start, size) };
                spans.push(Span { physical: Physical::on_host(bytes), range: 0..size, base: start });
            } else {
                self.resolve_stretch(turn, start, start + size, access, &mut spans)?;
            }
        }
        Ok(spans)
    }

    fn resolve_stretch(&self, turn: &Turn, mut at: u64, end: u64, access: Access, spans: &mut Vec<Span>) -> Status {
        while at < end {
            let region = self.memory.find(at).ok_or_else(|| turn.refuse(access, at, "where nothing is mapped"))?;
            if end > region.end() && !region.is_mapped() {
                return Err(turn.refuse(access, region.end(), "past the end of its allocation"));
            }
            if let Some(reason) = self.obstacle(turn, region, access) {
                return Err(turn.refuse(access, at, reason));
            }
            let range = at - region.start..end.min(region.end()) - region.start;
            spans.push(Span { physical: region.physical.clone(), range, base: region.start });
            at = region.end();
        }
        Ok(())
    }

    fn obstacle(&self, turn: &Turn, region: &Region, access: Access) -> Option<&'static str> {
        match region.kind {
            Kind::Managed { attached: Some(stream), .. } if stream != turn.stream && !stream.is_destroyed() => {
                Some("which is attached to another stream")
            }
            _ if self.memory.reaches(turn.stream.context, region, access) => None,
            // Copies cross between devices without peer access.
            Kind::Mapped { access, .. } if turn.operation == COPY && access[region.device] == 3 => None,
            Kind::Mapped { access, .. } if turn.operation == COPY && region.is_host_page() && access.contains(&3) => {
                None
            }
            _ if turn.operation == COPY && !region.is_mapped() => None,
            _ => Some("which its context cannot reach"),
        }
    }

    /// Reports an access that is not ordered after the last user of its bytes, and makes it the last user.
    fn check(&mut self, turn: &Turn, spans: &[Span], access: Access) {
        let Turn { stream, operation, .. } = *turn;
        let (timelines, ticket) = (&self.timelines, self.timelines.next_ticket());
        let ordered = |earlier: &Use| {
            earlier.stream == stream.id
                || turn.after.contains(earlier.stream, earlier.ticket)
                || timelines.is_observed(earlier.stream, earlier.ticket)
        };
        if let Some(clash) = spans.iter().find_map(|span| describe_clash(span, access, ordered)) {
            violation::report(format!("a {operation} on stream {} {clash}", stream.id));
        }
        for span in spans {
            let new = Use { stream: stream.id, ticket, access, operation };
            span.physical.history.lock().record(span.range.clone(), new, ordered);
            if let Some(region) = self.memory.regions.get_mut(&span.base) {
                timelines.prune(&mut region.users);
                region.users.add(stream.id, ticket);
            }
        }
    }

    /// Reports it if work on a region that is given up may outlast both the call and the work in `after`.
    pub fn check_idle(&self, region: &Region, call: &str, after: &Clock) {
        let mut users = region.users.clone();
        users.retain(|stream, ticket| !after.contains(stream, ticket) && !self.timelines.is_observed(stream, ticket));
        if let Some((stream, _)) = users.entries().next() {
            violation::report(format!(
                "{call} of {:#x}, which work on stream {stream} may still be using",
                region.start
            ));
        }
    }
}

impl Locked {
    /// Blocks until all work on the stream has finished.
    pub fn wait_for_stream(&mut self, stream: Stream) {
        let clock = self.timelines.stream_clock(stream);
        self.wait(&clock);
    }
}

/// Says how an access clashes with an earlier one that is not `ordered` before it.
pub fn describe_clash(span: &Span, access: Access, ordered: impl Fn(&Use) -> bool) -> Option<String> {
    let (shared, earlier) = span.physical.history.lock().conflict(span.range.clone(), access, ordered)?;
    Some(format!(
        "{} {} bytes at {:#x}, but is not ordered after the {} on stream {} that {} them",
        access.verb(),
        shared.end - shared.start,
        span.base + shared.start,
        earlier.operation,
        earlier.stream,
        earlier.access.verb(),
    ))
}
