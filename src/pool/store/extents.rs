//! The driver allocations behind one heap.

use std::collections::BTreeMap;
use std::ops::Deref;

use crate::base::{Addr, Size};
use crate::driver::PageHandle;

/// One driver allocation: a segment, or a page at its home address.
#[derive(Clone, Copy)]
pub struct Extent {
    pub size: Size,
    pub page: Option<PageHandle>,
    /// How much of it a far smaller block could keep from the driver. `gaps` bounds the sum.
    pub risk: Size,
}

/// By start.
#[derive(Default)]
pub struct Extents {
    all: BTreeMap<Addr, Extent>,
    size: Size,
    risk: Size,
    smallest: Option<Size>,
}

impl Extents {
    pub fn insert(&mut self, start: Addr, extent: Extent) {
        self.all.insert(start, extent);
        self.smallest = Some(self.smallest.map_or(extent.size, |size| size.min(extent.size)));
        (self.size, self.risk) = (self.size + extent.size, self.risk + extent.risk);
    }

    pub fn remove(&mut self, start: Addr) {
        if let Some(extent) = self.all.remove(&start) {
            (self.size, self.risk) = (self.size - extent.size, self.risk - extent.risk);
        }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Of all that there have been.
    pub fn smallest(&self) -> Size {
        self.smallest.unwrap_or_default()
    }

    pub fn risk(&self) -> Size {
        self.risk
    }

    /// From the top down.
    pub fn overlapping(&self, start: Addr, size: Size) -> impl Iterator<Item = (Addr, Extent)> {
        let below_end = self.all.range(..start + size).rev().map(|(&at, &extent)| (at, extent));
        below_end.take_while(move |&(at, extent)| at + extent.size > start)
    }
}

impl Deref for Extents {
    type Target = BTreeMap<Addr, Extent>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}
