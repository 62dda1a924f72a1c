//! Sharing a block, and passing memory into and out of the pool.

use super::binding::current_pool;
use super::block::{Block, Deleter, Origin};
use super::records::{self, Record};
use super::{debug, local, registry};
use crate::base::{Address, Bytes, Code, Error, Kind, MAX_SIZE, Result, invalid};
use crate::driver::driver;
use crate::observe::{self, Action, Event, Tag};
use crate::source::{ATTACH_GLOBAL, Source, WRITE_COMBINED};

/// Adds a reference to a block. Each free drops one.
pub fn retain(address: Address) -> Result<()> {
    registry::start();
    let counted =
        records::update(address, |record| record.references.checked_add(1).map(|more| record.references = more))?;
    counted.ok_or_else(|| invalid("the block has too many references"))
}

/// Under the preload, what a program got from CUDA is a block already, and adopting it has nothing left to do.
fn came_through_preload(address: Address, size: Bytes, kind: Kind) -> bool {
    let is_it = |block: records::BlockInfo| block.address == address && block.size >= size && block.kind == kind;
    // SAFETY: the name ends in NUL, and nothing is loaded.
    let preload = || unsafe { libc::dlopen(c"libcudapool_preload.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    kind != Kind::System && records::query(address).is_ok_and(is_it) && !preload().is_null()
}

/// Makes memory from elsewhere a block of the pool. It is never cached: its last free orders it like any block, and
/// then calls `deleter`, or else the usual free of its kind.
///
/// # Safety
/// The caller must own `size` bytes of that kind at `address`. With no deleter they must be a whole allocation of
/// `cudaMalloc`, `cudaMallocHost`, `cudaMallocManaged` or `malloc`.
pub unsafe fn adopt(address: Address, size: Bytes, kind: Kind, deleter: Option<Deleter>) -> Result<()> {
    registry::start();
    let source = match kind {
        _ if address == 0 || !(1..=MAX_SIZE).contains(&size) => {
            return Err(invalid(format!("cannot adopt {size} bytes at {address:#x}")));
        }
        _ if deleter.is_none() && came_through_preload(address, size, kind) => return Ok(()),
        _ if records::kind_of(address).is_some() => return Err(invalid(format!("{address:#x} is already the pool's"))),
        Kind::Device => Source::Segments,
        Kind::Managed => Source::Managed(ATTACH_GLOBAL),
        Kind::Pinned => Source::Pinned(0),
        Kind::WriteCombined => Source::Pinned(WRITE_COMBINED),
        Kind::System => Source::System,
        Kind::Array => return Err(invalid("an array cannot be adopted")),
    };
    let pool = if kind == Kind::System {
        registry::system_pool()?
    } else {
        let driver = driver()?;
        let _entered = driver.context_of(address)?.map(|context| driver.enter(context)).transpose()?;
        let (pool, _) = current_pool()?;
        driver
            .buffer_id(address)?
            .ok_or_else(|| invalid(format!("the driver knows no {} memory at {address:#x}", kind.name())))?;
        pool
    };
    let origin = match deleter {
        Some(deleter) => Origin::Adopted(deleter),
        // SAFETY: the caller vouches that it came from `malloc`.
        None if kind == Kind::System => Origin::Adopted(Box::new(|address| unsafe { libc::free(address as _) })),
        None => Origin::Direct,
    };
    let (block, tag) = (Block { pool, source, address, size, origin }, Tag { scope: local::scope(), ..Tag::default() });
    let (budget, device) = (pool.budget(kind), block.device());
    budget.charge(size);
    let mut state = pool.lock_to_count();
    state.ledger(kind).grew(size, 0);
    state.ledger(kind).allocated(size);
    drop(state);
    records::insert(address, Record::new(block, size, tag));
    observe::emit(&Event {
        action: Action::Allocate,
        address,
        size,
        stream: None,
        kind,
        device,
        tag,
        held_bytes: budget.held(),
    });
    Ok(())
}

/// Takes a block out of the pool. The caller then owns it, and frees it with the driver.
/// Only a block that is a driver allocation of its own, or was adopted, can leave.
pub fn detach(address: Address) -> Result<()> {
    registry::start();
    let mut all = records::lock();
    let obstacle = match all.get(&address) {
        Some(record) if record.references > 1 => Some("other references to it remain"),
        Some(Record { block: Block { origin: Origin::Adopted(_), .. }, .. }) => None,
        Some(record) if record.block.kind() == Kind::System => Some("system memory is not the driver's to free"),
        Some(record) if record.block.address != address => Some("its alignment put it inside its driver allocation"),
        Some(Record { block: Block { origin: Origin::Whole | Origin::Direct, .. }, .. }) => None,
        _ => Some("it shares its driver allocation; allocate it with POOL_EXCLUSIVE, or set CUDAPOOL_EXCLUSIVE=1"),
    };
    let record = obstacle.is_none().then(|| all.remove(&address)).flatten();
    drop(all);
    let Some(record) = record else {
        records::owner(address).ok_or_else(|| records::not_a_block(address))?;
        return Err(Error::new(
            Code::NOT_SUPPORTED,
            format!("{address:#x} cannot be detached: {}", obstacle.unwrap_or_default()),
        ));
    };
    record.end(address, None);
    debug::forget(&record.block);
    record.block.pool.lock().shelf.all.remove(&address);
    record.block.leave(0);
    Ok(())
}
