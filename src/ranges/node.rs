//! The record of one range. Records live on the host, never inside the memory that they describe.

use std::ops::{Index, IndexMut};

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

    /// Whether ranges here are memory that no caller holds.
    pub(super) fn is_idle(self) -> bool {
        (Lane::CLEAN.0..Lane::UNUSED.0).contains(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeId(pub u32);

impl NodeId {
    /// Stands for "no neighbour". Its record exists and may be written, which spares a branch at every link.
    pub const NONE: NodeId = NodeId(0);
}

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
    pub before: NodeId,
    pub after: NodeId,
    /// Neighbours in a bin's list.
    pub(super) previous: NodeId,
    pub(super) next: NodeId,
    pub(super) bin: u16,
}

impl Node {
    const UNUSED: Node = Node { lane: Lane::UNUSED, ..Node::taken(0, 0, 0) };

    pub(super) const fn taken(start: Address, size: Bytes, least: Bytes) -> Self {
        let none = NodeId::NONE;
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
}

pub struct Nodes {
    records: Vec<Node>,
    /// Unused records, chained through `next`. There is always one, so that taking it never moves the others.
    unused: NodeId,
}

impl Default for Nodes {
    fn default() -> Self {
        Self { records: vec![Node::UNUSED; 2], unused: NodeId(1) }
    }
}

impl Nodes {
    /// A record for the caller to fill in.
    #[inline(always)]
    pub fn add(&mut self) -> NodeId {
        let id = self.unused;
        self.unused = self.all()[id].next;
        if self.unused == NodeId::NONE {
            self.extend();
        }
        id
    }

    #[cold]
    fn extend(&mut self) {
        self.unused = NodeId(self.records.len().try_into().expect("fewer than 2^32 ranges"));
        self.records.push(Node::UNUSED);
    }

    /// The records as a plain slice, which the compiler keeps in registers, and the way to give one up.
    #[inline(always)]
    pub fn split(&mut self) -> (&mut [Node], Unused<'_>) {
        (&mut self.records, Unused(&mut self.unused))
    }

    #[inline(always)]
    pub fn all(&self) -> &[Node] {
        &self.records
    }
}

pub struct Unused<'a>(&'a mut NodeId);

impl Unused<'_> {
    #[inline(always)]
    pub fn push(&mut self, nodes: &mut [Node], id: NodeId) {
        (nodes[id].lane, nodes[id].next) = (Lane::UNUSED, std::mem::replace(self.0, id));
    }
}

impl Index<NodeId> for [Node] {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self[id.0 as usize]
    }
}

impl IndexMut<NodeId> for [Node] {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self[id.0 as usize]
    }
}
