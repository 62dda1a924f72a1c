//! A node describes one range. Nodes live on the host, never inside the memory that they describe.

use crate::base::{Addr, Size};

/// A point on a pool's clock, which advances with every free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

impl Tick {
    /// Before the first free.
    pub const START: Tick = Tick(0);
    pub const END: Tick = Tick(u64::MAX);
}

/// Who may use a free range at once. Only ranges of the same lane merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub u32);

impl Lane {
    /// Addresses with no memory behind them.
    pub const HOLE: Lane = Lane(0);
    /// Memory with no pending work: anyone may use it.
    pub const CLEAN: Lane = Lane(1);
    /// A graph's scratch memory, while it is being cut or joined. It is empty whenever the heap's lock is free.
    pub const SCRATCH: Lane = Lane(2);
    /// From here on, each lane holds what one stream has freed.
    pub const FIRST_STREAM: Lane = Lane(3);
    /// Handed out.
    pub(super) const TAKEN: Lane = Lane(u32::MAX);
    /// A node that describes nothing.
    pub(super) const UNUSED: Lane = Lane(u32::MAX - 1);

    /// The lanes that a request of this one may use, each once.
    pub fn and_clean(self) -> impl Iterator<Item = Lane> {
        std::iter::once(self).chain((self != Lane::CLEAN).then_some(Lane::CLEAN))
    }

    /// Whether ranges here are memory that no caller holds.
    pub fn is_idle(self) -> bool {
        (Lane::CLEAN..Lane::UNUSED).contains(&self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    /// Stands for "no neighbour". Its node is in no lane, and may be written, which spares a branch at every link.
    pub(super) const NONE: NodeId = NodeId(0);
}

/// A stretch of a free range, by the numbers of its first and last steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Core {
    first: u32,
    end: u32,
}

impl Core {
    pub const NONE: Self = Self { first: u32::MAX, end: u32::MAX };
    /// With this, 32 bits reach every address.
    const STEP: u64 = 1 << 16;

    pub fn within(start: Addr, end: Addr) -> Self {
        let (first, end) = (start.0.div_ceil(Self::STEP) as u32, (end.0 / Self::STEP) as u32);
        if first < end { Self { first, end } } else { Self::NONE }
    }

    #[inline(always)]
    pub fn start(self) -> Addr {
        Addr(u64::from(self.first) * Self::STEP)
    }

    #[inline(always)]
    pub fn size(self) -> Size {
        Size(u64::from(self.end - self.first) * Self::STEP)
    }

    /// What is left of it from `address` on, which lies above its start.
    #[inline(always)]
    pub fn from(self, address: Addr) -> Self {
        Self::within(address, Addr(u64::from(self.end) * Self::STEP))
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct Node {
    pub start: Addr,
    pub size: Size,
    /// When the last of these bytes was freed.
    pub tick: Tick,
    /// Smaller requests are not placed here, so that they cannot pin a huge segment.
    pub least: Size,
    pub lane: Lane,
    /// Neighbours by address, within one span.
    pub before: NodeId,
    pub after: NodeId,
    /// Neighbours in a bin's list.
    pub(super) previous: NodeId,
    pub(super) next: NodeId,
    pub(super) bin: u16,
    /// It counts only while no event covers the whole range.
    pub(super) core: Core,
}

const _: () = assert!(size_of::<Node>() == 64, "a node fills one cache line");

impl Node {
    pub(super) const UNUSED: Node = Node { lane: Lane::UNUSED, ..Node::taken(Addr(0), Size::ZERO, Size::ZERO) };

    pub(super) const fn taken(start: Addr, size: Size, least: Size) -> Self {
        let (tick, lane, none) = (Tick::START, Lane::TAKEN, NodeId::NONE);
        Self {
            start,
            size,
            tick,
            least,
            lane,
            before: none,
            after: none,
            previous: none,
            next: none,
            bin: 0,
            core: Core::NONE,
        }
    }

    pub fn end(&self) -> Addr {
        self.start + self.size
    }
}
