//! Vector clocks.

use crate::stream::StreamId;

/// The place of an operation among all that were ever queued. The first is 1.
pub type Ticket = u64;

/// A set of operations: for some streams, everything up to a ticket. Sorted by stream.
#[derive(Clone, Default)]
pub struct Clock(Vec<(StreamId, Ticket)>);

impl Clock {
    pub fn entries(&self) -> impl Iterator<Item = (StreamId, Ticket)> {
        self.0.iter().copied()
    }

    pub fn contains(&self, stream: StreamId, ticket: Ticket) -> bool {
        self.find(stream).is_ok_and(|index| self.0[index].1 >= ticket)
    }

    pub fn add(&mut self, stream: StreamId, ticket: Ticket) {
        match self.find(stream) {
            Ok(index) => self.0[index].1 = self.0[index].1.max(ticket),
            Err(index) => self.0.insert(index, (stream, ticket)),
        }
    }

    pub fn join(&mut self, other: &Clock) {
        // Both are sorted, so one pass finds the streams that they share.
        let (known, mut index) = (self.0.len(), 0);
        for (stream, ticket) in other.entries() {
            index += self.0[index..known].iter().take_while(|entry| entry.0 < stream).count();
            match self.0[..known].get_mut(index).filter(|entry| entry.0 == stream) {
                Some(entry) => entry.1 = entry.1.max(ticket),
                None => self.0.push((stream, ticket)),
            }
        }
        if self.0.len() > known {
            self.0.sort();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(StreamId, Ticket) -> bool) {
        self.0.retain(|(stream, ticket)| keep(*stream, *ticket));
    }

    fn find(&self, stream: StreamId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&stream, |entry| entry.0)
    }
}
