//! The table in which one heap's nodes are kept.

use std::ops::{Index, IndexMut};

use super::node::{Lane, Node, NodeId};
use crate::base::AlignedVec;

pub(super) struct Nodes {
    all: AlignedVec<Node>,
    /// Unused nodes, chained through `next`.
    unused: NodeId,
}

impl Default for Nodes {
    fn default() -> Self {
        Self { all: AlignedVec::of(Node::UNUSED), unused: NodeId::NONE }
    }
}

impl Nodes {
    /// The nodes that describe a range.
    pub fn used(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(self.all.iter()).filter(|(_, node)| node.lane != Lane::UNUSED)
    }

    /// Used or not.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub fn table(&mut self) -> Table<'_> {
        Table { all: &mut self.all, unused: &mut self.unused }
    }

    /// A table to which one node can be added.
    #[inline(always)]
    pub fn roomy_table(&mut self) -> Table<'_> {
        if self.unused == NodeId::NONE {
            self.extend();
        }
        self.table()
    }

    #[cold]
    #[inline(never)]
    fn extend(&mut self) {
        self.unused = NodeId(self.all.len().try_into().expect("fewer than 2^32 ranges"));
        self.all.push(Node::UNUSED);
    }
}

/// The nodes, borrowed for one change. Their address and number then stay in registers, across writes to any of them.
pub(super) struct Table<'a> {
    all: &'a mut [Node],
    unused: &'a mut NodeId,
}

impl Table<'_> {
    /// A node for the caller to fill in.
    #[inline(always)]
    pub fn add(&mut self) -> NodeId {
        let id = *self.unused;
        debug_assert!(id != NodeId::NONE);
        *self.unused = self[id].next;
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: NodeId) {
        let next = std::mem::replace(self.unused, id);
        let node = &mut self[id];
        (node.lane, node.next) = (Lane::UNUSED, next);
    }
}

impl Index<NodeId> for Table<'_> {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Table<'_> {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.all[id.0 as usize]
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.all[id.0 as usize]
    }
}
