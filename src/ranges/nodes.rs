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

    /// A node for the caller to fill in.
    #[inline(always)]
    pub fn add(&mut self) -> NodeId {
        let id = if self.unused == NodeId::NONE { self.extend() } else { self.unused };
        self.unused = self[id].next;
        id
    }

    #[cold]
    fn extend(&mut self) -> NodeId {
        let id = NodeId(self.all.len().try_into().expect("fewer than 2^32 ranges"));
        self.all.push(Node::UNUSED);
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: NodeId) {
        let next = std::mem::replace(&mut self.unused, id);
        let node = &mut self[id];
        (node.lane, node.next) = (Lane::UNUSED, next);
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
