//! The general allocation: any kind, with any feature.

use super::binding::{current_pool, device_or_current, enter_device};
use super::block::{Block, Need, Origin};
use super::budget::{Account, Budget, budgets};
use super::context::Context;
use super::order::{self, Order};
use super::records::{self, Record};
use super::users::Users;
use super::{Pool, debug, fast, local, registry, rescue};
use crate::base::{ALIGNMENT, Address, Bytes, Code, Device, Error, GIB, Kind, MAX_SIZE, Result, invalid};
use crate::driver::{ArrayShape, StreamHandle, driver};
use crate::observe::{self, Action, Event, Tag, callbacks, labels};
use crate::options::{self, Backing};
use crate::ranges::block_size;
use crate::source::{ATTACH_GLOBAL, Source, WRITE_COMBINED};

const LARGEST_ALIGNMENT: Bytes = GIB;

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
    /// `cudaHostAlloc`'s flags for the pinned kinds, and `cudaMallocManaged`'s for managed memory.
    pub driver_flags: u32,
}

impl Context {
    /// Each call gets memory that can do what its CUDA twin's can, unless `BACKING` says otherwise.
    pub(super) fn device_source(&self, stream_ordered: bool) -> Source {
        let wants_pages = match options::backing() {
            Backing::Auto => stream_ordered,
            backing => backing == Backing::Pages,
        };
        if wants_pages && self.can_map { Source::Pages } else { Source::Segments }
    }
}

impl Request<'_> {
    /// Device memory is given as segments here; its backing is chosen once the context is known.
    fn source(&self) -> Result<Source> {
        match (self.kind, self.driver_flags) {
            (Kind::Device, 0) => Ok(Source::Segments),
            (Kind::System, 0) => Ok(Source::System),
            (Kind::Managed, flags @ 0..=2) => Ok(Source::Managed(flags.max(ATTACH_GLOBAL))),
            (Kind::Pinned, flags @ 0..=7) => Ok(Source::Pinned(flags)),
            (Kind::WriteCombined, flags @ 0..=7) => Ok(Source::Pinned(flags | WRITE_COMBINED)),
            (Kind::Array, _) => Err(invalid("an array is allocated by its shape, with the array calls")),
            (kind, flags) => Err(invalid(format!("{flags:#x} is not a set of flags for {} memory", kind.name()))),
        }
    }

    /// Bytes to add so that an aligned address lies within.
    fn padding(&self) -> Result<Bytes> {
        match self.alignment {
            0 => Ok(0),
            alignment @ ..=LARGEST_ALIGNMENT if alignment.is_power_of_two() => Ok(alignment.saturating_sub(ALIGNMENT)),
            other => Err(invalid(format!("an alignment is a power of two up to 1 GiB, not {other}"))),
        }
    }

    /// The pool that serves it, and the stream that it names there.
    fn place(&self) -> Result<(&'static Pool, Option<Order>)> {
        match self.stream {
            _ if self.kind == Kind::System => Ok((registry::system_pool()?, None)),
            Some(handle) => {
                let ((pool, _), order) = order::resolve(handle)?;
                match self.device.zip(pool.device) {
                    Some((asked, actual)) if asked != actual => {
                        Err(invalid(format!("the stream belongs to {actual}, not {}", device_or_current(Some(asked))?)))
                    }
                    _ => Ok((pool, Some(order))),
                }
            }
            None => Ok((local::slot(current_pool()?, None).pool, None)),
        }
    }

    /// The device whose context must be current: a default stream is then that device's.
    fn device_to_enter(&self) -> Option<Device> {
        self.device.filter(|_| self.kind != Kind::System && self.stream.is_none_or(StreamHandle::is_default))
    }

    /// Its name and scope, for reporting a refusal. A bad name is left out.
    pub(super) fn tag_of_refusal(&self) -> Tag {
        Tag { name: labels::name(self.name).ok().flatten(), scope: local::scope() }
    }

    /// Tells observers of a failure that came before a pool was found.
    pub(super) fn tell_unplaced(&self, tag: Tag) {
        registry::start();
        if observe::is_watched() {
            let Request { size, stream, kind, .. } = *self;
            let device = (!kind.is_host()).then(|| device_or_current(self.device).ok()).flatten();
            let account = Account::of(kind, device.or(Some(Device(0))));
            let held_bytes = budgets().find(|budget| budget.account == account).map_or(0, Budget::held);
            observe::emit(&Event { action: Action::Failure, address: 0, size, stream, kind, device, tag, held_bytes });
        }
    }

    fn need<'a>(&self, pool: &Pool, source: Source, order: &'a Option<Order>) -> Result<Need<'a>> {
        let watched = options::DEBUG.is_on();
        let guard = debug::guard_for(source).filter(|_| watched);
        let whole = self.exclusive || guard.is_some() || !source.splits() || options::EXCLUSIVE.is_on();
        let source = match pool.context() {
            Some(context) if source == Source::Segments && !whole => context.device_source(self.stream.is_some()),
            _ => source,
        };
        let size = self.size.min(MAX_SIZE + 1) + self.padding()? + guard.unwrap_or(0);
        // Stream order does not hold back the host, so what it can touch must be finished already.
        let stream = match order {
            Some(Order::Running(stream)) if !source.kind().host_can_touch() && guard.is_none() => {
                self.stream.map(|handle| (stream, handle))
            }
            _ => None,
        };
        let capturing = matches!(order, Some(Order::Capturing(_)));
        Ok(Need { source, size: if whole { size } else { block_size(size) }, whole, stream, capturing, watched })
    }
}

/// A new block.
pub fn allocate(request: &Request) -> Result<Address> {
    let source = request.source()?;
    if matches!(source, Source::Pinned(_))
        && let Request { alignment: 0, name: "", device: None, stream: None, zero: false, exclusive: false, .. } =
            request
        && let Some(address) = fast::allocate_pinned(request.size, source)
    {
        return Ok(address);
    }
    allocate_from(source, request)
}

/// A CUDA array's handle. The request gives the name, device and stream.
pub fn allocate_array(shape: ArrayShape, request: &Request) -> Result<Address> {
    let Request { name, device, stream, .. } = *request;
    let (source, size) = (Source::Array(shape), shape.size()?);
    if let ("", None, None) = (name, device, stream)
        && let Some(address) = fast::allocate_array(source, size)
    {
        return Ok(address);
    }
    allocate_from(source, &Request { size, kind: Kind::Array, name, device, stream, ..Request::default() })
}

/// `height` rows of `request.size` bytes, each starting at a multiple of 512. It returns the block and the pitch.
pub fn allocate_pitched(request: &Request, height: u64) -> Result<(Address, Bytes)> {
    let pitch = request.size.checked_next_multiple_of(ALIGNMENT);
    let (pitch, size) = pitch.and_then(|pitch| Some((pitch, pitch.checked_mul(height)?))).ok_or_else(|| {
        Request { size: Bytes::MAX, ..*request }.tell_unplaced(request.tag_of_refusal());
        Error::new(Code::OUT_OF_MEMORY, format!("{height} rows of {} bytes overflow a size", request.size))
    })?;
    Ok((allocate(&Request { size, ..*request })?, pitch))
}

fn allocate_from(source: Source, request: &Request) -> Result<Address> {
    registry::start();
    request.padding()?;
    let tag = Tag { name: labels::name(request.name)?, scope: local::scope() };
    if request.size == 0 {
        return Ok(0);
    }
    let entered = request.device_to_enter().map(|device| enter_device(Some(device))).transpose();
    let placed = entered.and_then(|entered| Ok((entered, request.place()?)));
    let (entered, (pool, order)) = placed.inspect_err(|_| request.tell_unplaced(tag))?;
    let need = request.need(pool, source, &order)?;
    let (kind, account) = (need.kind(), pool.account(need.kind()));
    let tell = |action, address| {
        if !observe::is_watched() {
            return;
        }
        let (device, held_bytes) = (account.device(), account.budget().held());
        observe::emit(&Event {
            action,
            address,
            size: request.size,
            stream: request.stream,
            kind,
            device,
            tag,
            held_bytes,
        });
    };
    let obtained = obtain_or_ask(pool, account, &need, request, &order, tag);
    let allocated = obtained.and_then(|(block, is_miss)| hand_out(block, is_miss, need.watched, request, &order, tag));
    drop(entered);
    match allocated {
        Ok(address) => tell(Action::Allocate, address),
        Err(_) => {
            pool.lock().ledger(kind).failures += 1;
            tell(Action::Failure, 0);
        }
    }
    allocated
}

/// Gets a block, giving the user's callback the last word before memory runs out.
fn obtain_or_ask(
    pool: &'static Pool,
    account: Account,
    need: &Need,
    request: &Request,
    order: &Option<Order>,
    tag: Tag,
) -> Result<(Block, bool)> {
    if let (Some(Order::Capturing(graph)), Some(handle)) = (order, request.stream)
        && !need.watched
        && let Some(block) = pool.reuse_scratch(graph, handle, need)?
    {
        return Ok((block, false));
    }
    loop {
        let obtained = match options::DISABLE.is_on() {
            true => pool.obtain_direct(need, request).map(|block| (block, true)),
            false => pool.obtain(need),
        };
        match obtained {
            Err(refusal) if refusal.is_out_of_memory() => {
                let retry =
                    callbacks::OUT_OF_MEMORY.get().is_some_and(|ask| ask(request.size, need.kind(), account.device()));
                if !retry {
                    return Err(rescue::explain(pool, need.kind(), request.size, tag, &refusal));
                }
            }
            Ok((block, is_miss)) if !debug::obtained(&block, is_miss) => {}
            obtained => return obtained,
        }
    }
}

/// Makes a block ready and live.
fn hand_out(
    block: Block,
    is_miss: bool,
    watched: bool,
    request: &Request,
    order: &Option<Order>,
    tag: Tag,
) -> Result<Address> {
    let address =
        if request.alignment > ALIGNMENT { block.address.next_multiple_of(request.alignment) } else { block.address };
    if watched {
        debug::allocated(&block, address, request.size, tag);
    }
    if let Err(error) = prepare(&block, address, is_miss, request) {
        block.abandon(order.as_ref());
        return Err(error);
    }
    let mut state = block.pool.lock_to_count();
    state.ledger(block.kind()).allocated(block.size);
    state.ledger(block.kind()).misses += u64::from(is_miss);
    drop(state);
    let graph = order.iter().find_map(|order| if let Order::Capturing(graph) = order { Some(graph) } else { None });
    let is_plain =
        address == block.address && graph.is_none() && tag.labels().next().is_none() && !observe::is_watched();
    match block.listing() {
        Some(listing) if is_plain => listing.publish(),
        _ => {
            let mut record = Record::new(block, request.size, tag);
            record.born_in = graph.map(|graph| graph.capture);
            record.users = graph.cloned().map(Order::Capturing).map(Users::starting_with).unwrap_or_default();
            records::insert(address, record);
        }
    }
    Ok(address)
}

/// Leaves no trace of the block's last owner, and zeroes it if asked to.
fn prepare(block: &Block, address: Address, is_miss: bool, request: &Request) -> Result<()> {
    let context = block.pool.context();
    if let (Source::Managed(flags), Origin::Whole, Some(context), false) =
        (block.source, &block.origin, &context, is_miss)
    {
        context.run_now(|stream| context.driver.reset_managed(block.address, block.size, flags, stream))?;
    }
    // SAFETY: the block is not yet the caller's, and its last owner's work is finished or ordered before `stream`.
    let fill = |stream| unsafe { driver()?.fill(address, request.size, 0, stream) };
    match (request.stream, context) {
        _ if !request.zero => Ok(()),
        (Some(stream), _) if !block.kind().is_host() => fill(stream),
        (None, Some(context)) if !block.kind().is_host() => context.run_now(fill),
        _ => {
            // SAFETY: it is host memory of at least this size, with no work pending.
            unsafe { (address as *mut u8).write_bytes(0, request.size as usize) };
            Ok(())
        }
    }
}

/// Grows the pool now, so that requests like this one need no driver call until `request.size` is in use.
/// The memory stays until a trim, a limit or a refusal takes it.
pub fn reserve(request: &Request) -> Result<()> {
    registry::start();
    let source = request.source()?;
    if request.size == 0 || options::DISABLE.is_on() {
        return Ok(());
    }
    let _entered = request.device_to_enter().map(|device| enter_device(Some(device))).transpose()?;
    let (pool, order) = request.place()?;
    let need = Need { stream: None, ..request.need(pool, source, &order)? };
    let (block, _) = pool.obtain(&need).map_err(|error| match error.is_out_of_memory() {
        true => rescue::explain(pool, need.kind(), request.size, Tag::default(), &error),
        false => error,
    })?;
    let mut state = pool.lock();
    state.allowances[need.kind() as usize].reserved = state.ledger(need.kind()).held;
    if let Origin::Heap(heap, node) = block.origin {
        state.heap(heap).reserved = true;
        state.heap(heap).ranges.admit_any_size(node);
    }
    drop(state);
    block.dispose(None);
    Ok(())
}
