//! The record of one range. Records live on the host, never inside the memory that they describe.

use super::records::Link;
use crate::base::{Address, Bytes};

/// A point on a pool's clock, which advances with every free.
pub type Tick = u64;

/// Who may use a free range at once. Only ranges of the same lane merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub u32);

impl Lane {
    /// Addresses with no memory behind them.
    pub const HOLE: Lane = Lane(0);
    /// Memory with no pending work: anyone may use it.
    pub const CLEAN: Lane = Lane(1);
    /// From here on, each lane holds what one stream has freed.
    pub const FIRST_STREAM: Lane = Lane(2);
    /// Handed out.
    pub(super) const TAKEN: Lane = Lane(u32::MAX);
    /// A record that describes nothing.
    pub(super) const UNUSED: Lane = Lane(u32::MAX - 1);

    /// The lanes that a request of this one may use, each once.
    pub fn and_clean(self) -> impl Iterator<Item = Lane> {
        std::iter::once(self).chain((self != Lane::CLEAN).then_some(Lane::CLEAN))
    }

    /// Whether ranges here are memory that no caller holds.
    pub(super) fn is_idle(self) -> bool {
        (Lane::CLEAN.0..Lane::UNUSED.0).contains(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct Node {
    pub start: Address,
    pub size: Bytes,
    /// When the last of these bytes was freed.
    pub tick: Tick,
    /// Smaller requests are not placed here, so that they cannot pin a huge segment.
    pub least: Bytes,
    pub lane: Lane,
    /// Neighbours by address, within one span.
    pub(super) before: Link,
    pub(super) after: Link,
    /// Neighbours in a bin's list.
    pub(super) previous: Link,
    pub(super) next: Link,
    pub(super) bin: u16,
}

impl Node {
    pub(super) const UNUSED: Node = Node { lane: Lane::UNUSED, ..Node::taken(0, 0, 0) };

    pub(super) const fn taken(start: Address, size: Bytes, least: Bytes) -> Self {
        let none = Link::NONE;
        Self {
            start,
            size,
            tick: 0,
            least,
            lane: Lane::TAKEN,
            before: none,
            after: none,
            previous: none,
            next: none,
            bin: 0,
        }
    }

    pub fn end(&self) -> Address {
        self.start + self.size
    }

    /// With no neighbour, it names a record that is in no lane.
    pub fn before(&self) -> NodeId {
        self.before.id()
    }

    pub fn after(&self) -> NodeId {
        self.after.id()
    }
}
