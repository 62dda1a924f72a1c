//! What the debug mode knows of one block, and the checks at each step of its life.
//!
//! A check that the driver refuses, as after a kernel's fault or inside a stream's callback, is left out.

use std::sync::Arc;

use super::bytes::{Access, Span};
use super::findings::{self, Owner};
use crate::base::{ALIGNMENT, Addr, Kind, Result, Size};
use crate::driver::{OrCount, StreamHandle};
use crate::observe::Tag;
use crate::observe::stack::Stack;
use crate::pool::order::context::Context;
use crate::pool::registry::accounts::device_of;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::store::block::{Block, Origin};
use crate::source::{ATTACH_GLOBAL, Source};

pub const GUARD: Size = Size(512);
const GUARD_BYTE: u8 = 0xFD;
const POISON_BYTE: u8 = 0xCC;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Live,
    /// Its work may still be running.
    Freed,
    /// Its work may still be running, and the poison is queued behind that.
    Poisoning,
    Poisoned,
    /// Cached with unknown contents, since the driver refused the poison.
    Unpoisoned,
    /// Freed behind the pool's back, and reported.
    Lost,
    /// No longer watched. The check at exit may still have it in hand, while another thread reuses or frees the memory.
    Ended,
}

/// Whether a block is still the pool's.
#[derive(Clone, Copy, PartialEq)]
pub enum Custody {
    Kept,
    /// The program freed it through the driver, so the pool must neither use it nor free it.
    Lost,
}

pub struct Watch {
    pool: &'static Pool,
    source: Source,
    /// The driver allocation.
    base: Addr,
    capacity: Size,
    pub context: Option<Arc<Context>>,
    buffer_id: Option<u64>,
    /// The last to allocate it.
    pub owner: Owner,
    pub phase: Phase,
    /// If not, it is only listed when it leaks.
    pub checks_bytes: bool,
    /// How many guard bytes were written.
    guard: Size,
}

impl Watch {
    pub fn begin(block: &Block, address: Addr, size: Size, tag: &Tag) -> Self {
        let Block { source, address: base, size: capacity, .. } = *block;
        let pool = pool_by_id(block.pool);
        let owner = Owner {
            address,
            size,
            kind: block.kind(),
            device: device_of(block),
            tag: tag.clone(),
            stack: Stack::capture(),
        };
        let checks_bytes = matches!(block.origin, Origin::Whole) && block.kind() != Kind::Array;
        let (context, phase) = (pool.context(), Phase::Live);
        let mut watch = Self {
            pool,
            source,
            base,
            capacity,
            context,
            buffer_id: None,
            owner,
            phase,
            checks_bytes,
            guard: Size::ZERO,
        };
        if checks_bytes {
            watch.buffer_id = watch.context.as_ref().and_then(|context| context.driver.buffer_id(base).or_count()?);
            // No other allocation starts before the next multiple of 512, which gives managed memory its guard.
            let end = if block.kind() == Kind::Managed { capacity.round_up(ALIGNMENT) } else { capacity };
            let guard = Span { start: address + size, size: GUARD.min(base + end - (address + size)) };
            watch.guard = watch.access(|access| access.fill(guard, GUARD_BYTE)).map_or(Size::ZERO, |()| guard.size);
        }
        watch
    }

    /// Queues the poison, so that it overwrites what came before the free and is overwritten by what comes after.
    pub fn poison_behind(&mut self, stream: StreamHandle) {
        let queue = |context: &Context| -> Result<bool> {
            let Some(_inside) = context.enter_relaxed()? else { return Ok(false) };
            // The legacy stream fails this question while a blocking stream captures, and must then be left alone.
            context.driver.is_capturing(stream)?;
            if self.source.kind() == Kind::Managed {
                context.driver.reset_managed(self.base, self.capacity, ATTACH_GLOBAL, stream)?;
            }
            // SAFETY: the block is freed in this stream's order, and is parked until the stream has passed here.
            unsafe { context.driver.fill(self.owner.address, self.owner.size, POISON_BYTE, stream) }.map(|()| true)
        };
        if self.phase == Phase::Freed
            && self.is_present() == Some(true)
            && self.context.as_deref().is_some_and(|context| queue(context).or_count() == Some(true))
        {
            self.phase = Phase::Poisoning;
        }
    }

    /// The block's work has finished: checks its guard, and poisons it.
    pub fn settle(&mut self) -> Custody {
        if self.inspect() == Custody::Lost {
            return Custody::Lost;
        }
        let poison = || self.access(|access| access.fill(self.contents(), POISON_BYTE)).is_some();
        self.phase = match self.phase {
            Phase::Live | Phase::Freed if !poison() => Phase::Unpoisoned,
            Phase::Live | Phase::Freed | Phase::Poisoning => Phase::Poisoned,
            settled => settled,
        };
        Custody::Kept
    }

    /// Reports what is wrong with the block, each thing once.
    pub fn inspect(&mut self) -> Custody {
        if self.phase == Phase::Ended {
            return Custody::Kept;
        }
        if self.is_present() == Some(false) {
            self.lose();
        }
        if self.phase == Phase::Lost {
            return Custody::Lost;
        }
        let guard = Span { start: self.owner.address + self.owner.size, size: self.guard };
        let poison = (self.phase == Phase::Poisoned).then(|| (self.contents(), POISON_BYTE, "write after free"));
        self.access(|access| {
            for (span, byte, fault) in [(guard, GUARD_BYTE, "overrun")].into_iter().chain(poison) {
                if let Some((count, first)) = access.differences(span, byte)? {
                    let (bytes, offset) = (findings::counted(count, "byte"), (first - self.owner.address).0);
                    findings::report(format_args!("{fault}: {bytes} changed from offset {offset} of {}", self.owner));
                    access.fill(span, byte)?;
                }
            }
            Ok(())
        });
        Custody::Kept
    }

    /// The driver has given the block's address to another. Unless a reset explains that, this reports it, and returns
    /// the block with the address that its owner got.
    pub fn supersede(&mut self) -> Option<(Block, Addr)> {
        self.is_in_pools_context().then(|| {
            self.lose();
            (Block::whole(self.pool.id, self.source, self.base, self.capacity), self.owner.address)
        })
    }

    pub fn is_in_pools_context(&self) -> bool {
        self.pool.context().map(|context| context.id) == self.context.as_ref().map(|context| context.id)
    }

    fn lose(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Lost) != Phase::Lost {
            findings::report(format_args!("freed behind the pool's back: the driver no longer has {}", self.owner));
        }
    }

    fn contents(&self) -> Span {
        Span { start: self.owner.address, size: self.owner.size }
    }

    /// Whether the driver still has this very allocation; `None` if that cannot be told.
    fn is_present(&self) -> Option<bool> {
        let (context, id) = self.context.as_ref().zip(self.buffer_id)?;
        let _entered = context.enter().or_count()??;
        let is_present = context.driver.buffer_id(self.base).or_count()? == Some(id);
        // At exit the runtime ends the context under the threads that still run, and its memory goes with it.
        (is_present || context.is_alive().or_count()?).then_some(is_present)
    }

    fn access(&self, work: impl FnOnce(&Access) -> Result<()>) -> Option<()> {
        let allocation = Span { start: self.base, size: self.capacity };
        self.checks_bytes
            .then(|| Access::with(self.context.as_deref(), self.source, allocation, work).or_count())
            .flatten()
    }
}
