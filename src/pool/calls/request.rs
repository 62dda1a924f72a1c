//! What a caller asks for, and its translation into the pool's terms.

use super::process::start;
use crate::base::{ALIGNMENT, Addr, Bytes, Device, Error, Kind, MAX_SIZE, Result, Size, invalid};
use crate::driver::StreamHandle;
use crate::observe::{self, Action, Event, Tag, labels};
use crate::options;
use crate::pool::contexts::binding::{current_pool, device_or_current, enter_device};
use crate::pool::contexts::resolve::resolve;
use crate::pool::live::debug;
use crate::pool::order::context::Entered;
use crate::pool::order::ticket::Order;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::system_pool;
use crate::pool::store::block::Need;
use crate::pool::store::budget::{Account, budgets};
use crate::pool::thread::local;
use crate::ranges::Alignment;
use crate::source::{ATTACH_GLOBAL, PINNED_FLAG_SETS, Source, WRITE_COMBINED};

const LARGEST_ALIGNMENT: Size = Size::gib(1);

/// What to allocate. Start from `Request::default()`: device memory on the current device, in no stream's order.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Request<'a> {
    /// In bytes. Zero gives the address 0.
    pub size: Bytes,
    /// Zero or a power of two, up to 1 GiB. Blocks are never aligned to less than 512.
    pub alignment: Bytes,
    /// Empty for none.
    pub name: &'a str,
    /// Anything but an array.
    pub kind: Kind,
    /// `None` is the stream's device, or the current one.
    pub device: Option<Device>,
    /// The block is usable in this stream's order. With `None`, it is usable anywhere at once.
    pub stream: Option<StreamHandle>,
    /// Fill it with zeros, in stream order.
    pub zero: bool,
    /// Give it a driver allocation of its own.
    pub exclusive: bool,
    /// Fail rather than spill to host memory.
    pub no_spill: bool,
    /// Where it would spill, refuse it without a trace: the caller has its own ways to make room, and asks again.
    pub spill_later: bool,
    /// `cudaHostAlloc`'s flags for the pinned kinds, and `cudaMallocManaged`'s for managed memory.
    pub driver_flags: u32,
}

/// Where a request is served. While this lives, the device that the request names is current.
pub struct Placed {
    pub pool: &'static Pool,
    pub order: Option<Order>,
    _entered: Option<Entered>,
}

impl Request<'_> {
    /// Device memory is given as segments here; its backing is chosen once the context is known.
    pub(super) fn source(&self) -> Result<Source> {
        match (self.kind, self.driver_flags) {
            (Kind::Device, 0) => Ok(Source::Segments),
            (Kind::System, 0) => Ok(Source::System),
            (Kind::Managed, flags @ 0..=2) => Ok(Source::Managed(flags.max(ATTACH_GLOBAL))),
            (Kind::Pinned, flags @ ..PINNED_FLAG_SETS) => Ok(Source::Pinned(flags)),
            (Kind::WriteCombined, flags @ ..PINNED_FLAG_SETS) => Ok(Source::Pinned(flags | WRITE_COMBINED)),
            (Kind::Array, _) => Err(invalid("an array is allocated by its shape, with the array calls")),
            (kind, flags) => Err(invalid(format!("{flags:#x} is not a set of flags for {} memory", kind.name()))),
        }
    }

    /// Bytes to add so that an aligned address lies within.
    pub(super) fn padding(&self) -> Result<Size> {
        let alignment = Size(self.alignment);
        if alignment > LARGEST_ALIGNMENT || self.alignment.count_ones() > 1 {
            return Err(invalid(format!("an alignment is a power of two up to 1 GiB, not {}", self.alignment)));
        }
        Ok(alignment.saturating_sub(ALIGNMENT))
    }

    /// The first address from `start` on that has the alignment asked for.
    pub(super) fn align(&self, start: Addr) -> Addr {
        if Size(self.alignment) > ALIGNMENT { start.round_up(Size(self.alignment)) } else { start }
    }

    pub(super) fn place(&self) -> Result<Placed> {
        // With a device named, a default stream is that device's.
        let device = self.device.filter(|_| self.kind != Kind::System && self.stream.is_none_or(|it| it.is_default()));
        let _entered = device.map(|device| enter_device(Some(device))).transpose()?.flatten();
        let (pool, order) = match self.stream {
            _ if self.kind == Kind::System => (system_pool()?, None),
            Some(handle) => {
                let ((pool, _), order) = resolve(handle)?;
                if let Some((asked, actual)) = self.device.zip(pool.device).filter(|(asked, actual)| asked != actual) {
                    let asked = device_or_current(Some(asked))?;
                    return Err(invalid(format!("the stream belongs to {actual}, not {asked}")));
                }
                (pool, Some(order))
            }
            None => {
                let (pool, context) = current_pool()?;
                local::unordered_cache(pool, context)?;
                (pool, None)
            }
        };
        Ok(Placed { pool, order, _entered })
    }

    pub(super) fn need<'a>(&self, source: Source, Placed { pool, order, .. }: &'a Placed) -> Result<Need<'a>> {
        let watched = options::DEBUG.is_on();
        let guard = debug::guard_for(source).filter(|_| watched);
        let whole = self.exclusive || guard.is_some() || !source.splits() || options::EXCLUSIVE.is_on();
        let source = match pool.context() {
            Some(context) if source == Source::Segments && !whole => context.device_source(self.stream.is_some()),
            _ => source,
        };
        let size = Size(self.size).min(MAX_SIZE + Size(1)) + self.padding()? + guard.unwrap_or_default();
        // Stream order does not hold back the host, so what it can touch must be finished already.
        let stream = match order {
            Some(Order::Running(stream)) if !source.kind().host_can_touch() && guard.is_none() => {
                self.stream.map(|handle| (stream, handle))
            }
            _ => None,
        };
        let capturing = matches!(order, Some(Order::Capturing(_)));
        let has_aligned_twin = source != Source::System && (self.stream.is_none() || source.kind().is_host());
        let alignment = if has_aligned_twin { Alignment::as_the_driver(size) } else { Alignment::Any };
        Ok(Need {
            source,
            size: if whole { size } else { alignment.block_size(size) },
            alignment,
            whole,
            stream,
            capturing,
            watched,
        })
    }

    /// Its name and scope, for reporting a refusal. A bad name is left out.
    pub(super) fn tag_of_refusal(&self) -> Tag {
        Tag { name: labels::name(self.name).unwrap_or_default(), scope: local::scope() }
    }

    /// Tells observers what became of it: its address and spilled bytes, or its error.
    pub(super) fn emit(&self, outcome: std::result::Result<(Addr, Size), &Error>, device: Option<Device>, tag: &Tag) {
        let (action, (address, spilled), reason) = match outcome {
            Ok(block) => (Action::Allocate, block, ""),
            Err(error) => (Action::Failure, (Addr(0), Size::ZERO), error.message()),
        };
        let Request { size, stream, kind, .. } = *self;
        let account = Account::of(kind, device.or(Some(Device(0))));
        let held_bytes = budgets().find(|budget| budget.account == account).map_or(0, |budget| budget.held().0);
        let event = Event::new(action, address.0, size, (kind, device), held_bytes);
        observe::emit_with_reason(Event { stream, spilled_bytes: spilled.0.min(size), ..event }, tag, reason);
    }

    /// Tells observers of a failure that came before a pool was found.
    pub(super) fn emit_unplaced(&self, tag: &Tag, error: &Error) {
        start();
        if observe::is_observed() {
            let device = (!self.kind.is_host()).then(|| device_or_current(self.device).ok()).flatten();
            self.emit(Err(error), device, tag);
        }
    }
}
