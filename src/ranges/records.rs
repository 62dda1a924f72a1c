//! Where the records of ranges are kept, and the links between them.
//!
//! A split or a merge follows half a dozen links, and each bounds check would add four instructions. So a
//! `NodeId`, which comes from outside, is checked, and a `Link` is not. Links are made only here, from the records that
//! they point to; those never shrink, and `ranges` lets no link come back in from outside.
#![allow(unsafe_code)]

use std::ops::{Index, IndexMut};

use super::node::{Lane, Node, NodeId};

/// A record's offset in words, which the processor can scale within a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link(u32);

const WORDS: usize = size_of::<Node>() / size_of::<u64>();

impl Link {
    /// Stands for "no neighbour". Its record exists and may be written, which spares a branch at every link.
    pub const NONE: Link = Link(0);

    #[inline(always)]
    pub fn id(self) -> NodeId {
        NodeId(self.0 / WORDS as u32)
    }
}

pub(super) struct Records {
    all: Vec<Node>,
    /// Unused records, chained through `next`.
    unused: Link,
}

impl Default for Records {
    fn default() -> Self {
        Self { all: vec![Node::UNUSED], unused: Link::NONE }
    }
}

impl Records {
    #[inline(always)]
    pub fn all(&self) -> &[Node] {
        &self.all
    }

    #[inline(always)]
    pub fn link(&self, id: NodeId) -> Link {
        assert!((id.0 as usize) < self.all.len(), "the range is of another heap");
        Link(id.0 * WORDS as u32)
    }

    /// A record for the caller to fill in.
    #[inline(always)]
    pub fn add(&mut self) -> Link {
        let link = if self.unused == Link::NONE { self.extend() } else { self.unused };
        self.unused = self[link].next;
        link
    }

    #[cold]
    fn extend(&mut self) -> Link {
        let link = Link((self.all.len() * WORDS).try_into().expect("fewer than 2^29 ranges"));
        self.all.push(Node::UNUSED);
        link
    }

    #[inline(always)]
    pub fn remove(&mut self, link: Link) {
        let next = std::mem::replace(&mut self.unused, link);
        let node = &mut self[link];
        (node.lane, node.next) = (Lane::UNUSED, next);
    }
}

impl Index<Link> for Records {
    type Output = Node;

    #[inline(always)]
    fn index(&self, link: Link) -> &Node {
        debug_assert!((link.id().0 as usize) < self.all.len());
        // SAFETY: a link is the offset of one of these records, as the top of this file says.
        unsafe { &*self.all.as_ptr().cast::<u64>().add(link.0 as usize).cast() }
    }
}

impl IndexMut<Link> for Records {
    #[inline(always)]
    fn index_mut(&mut self, link: Link) -> &mut Node {
        debug_assert!((link.id().0 as usize) < self.all.len());
        // SAFETY: as for reading.
        unsafe { &mut *self.all.as_mut_ptr().cast::<u64>().add(link.0 as usize).cast() }
    }
}
