//! The blocks that this process has exported, and how many importers hold each.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::handle::{Exporter, Name};
use crate::base::{PerProcess, Size, SpinLock, rank};
use crate::driver::{IpcHandle, PageHandle};

/// The memory around a block.
#[derive(Clone)]
pub enum Layout {
    Segment(IpcHandle),
    /// In the order of their addresses.
    Pages(Vec<(PageHandle, Size)>),
}

/// What an importer can learn of a block.
pub struct Offer {
    pub layout: Layout,
    pub offset: Size,
    pub size: Size,
    /// The number of holds, and `WITHDRAWN`. They share a word so that no hold can begin after the free.
    holds: AtomicU64,
}

const WITHDRAWN: u64 = 1 << 63;

static OFFERS: PerProcess<SpinLock<HashMap<IpcHandle, Arc<Offer>>, rank::Leaf>> = PerProcess::new();

/// The offer under a handle, withdrawn or not.
pub fn offer(handle: &IpcHandle) -> Option<Arc<Offer>> {
    OFFERS.get().lock().get(handle).cloned()
}

/// One importer's hold on a block.
pub struct Hold(pub Arc<Offer>);

impl Hold {
    /// `None` if the block has been freed.
    pub fn on(offer: Arc<Offer>) -> Option<Self> {
        let add = |holds| (holds < WITHDRAWN).then_some(holds + 1);
        offer.holds.fetch_update(SeqCst, SeqCst, add).is_ok().then(|| Self(offer))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, SeqCst);
    }
}

/// The owner's side of an export. It stays with the block until that is used again, or gone.
pub struct Export {
    name: Name,
    offer: Arc<Offer>,
    /// The driver's handle with our mark, if that has been given out.
    marked: Option<IpcHandle>,
}

impl Export {
    pub fn new(exporter: Exporter, layout: Layout, offset: Size, size: Size) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let name = Name { exporter, serial: SERIAL.fetch_add(1, Relaxed) };
        let offer = Arc::new(Offer { layout, offset, size, holds: AtomicU64::new(0) });
        OFFERS.get().lock().insert(name.handle(), offer.clone());
        Self { name, offer, marked: None }
    }

    pub fn name(&self) -> Name {
        self.name
    }

    /// The driver's handle of the segment around the block, and the block's offset there.
    pub fn segment(&self) -> Option<(IpcHandle, Size)> {
        if let Layout::Segment(handle) = self.offer.layout { Some((handle, self.offer.offset)) } else { None }
    }

    /// A handle that opens to the block by itself. If the block starts its segment, the driver takes it too.
    pub fn handle(&mut self) -> IpcHandle {
        let Some((handle, Size::ZERO)) = self.segment() else { return self.name.handle() };
        let marked = *self.marked.insert(self.name.exporter.mark(handle));
        OFFERS.get().lock().insert(marked, self.offer.clone());
        marked
    }

    /// Whether a process can have opened it through the driver alone, unseen.
    pub fn is_public(&self) -> bool {
        self.marked.is_some()
    }

    pub fn is_held(&self) -> bool {
        self.offer.holds.load(SeqCst) & !WITHDRAWN != 0
    }

    /// The block has been freed: it can no longer be opened.
    pub fn withdraw(&self) {
        self.offer.holds.fetch_or(WITHDRAWN, SeqCst);
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.withdraw();
        let mut offers = OFFERS.get().lock();
        for handle in self.marked.into_iter().chain([self.name.handle()]) {
            // The driver may have given its handle to a later segment.
            if offers.get(&handle).is_some_and(|offer| Arc::ptr_eq(offer, &self.offer)) {
                offers.remove(&handle);
            }
        }
    }
}
