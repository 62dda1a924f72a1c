//! Sharing a block, and passing memory into and out of the pool.

use super::process::start;
use crate::base::{Addr, Address, Bytes, Code, Error, Kind, Result, Size, invalid};
use crate::driver::driver;
use crate::observe::Tag;
use crate::pool::backing::whole;
use crate::pool::contexts::binding::current_pool;
use crate::pool::live::debug;
use crate::pool::live::details::{self, Details};
use crate::pool::live::find::{self, BlockInfo};
use crate::pool::registry::pools::system_pool;
use crate::pool::store::arenas::ArenaId;
use crate::pool::store::block::{Block, Deleter, Origin};
use crate::pool::thread::local;
use crate::source::{ATTACH_GLOBAL, Source, WRITE_COMBINED};

/// Adds a reference to a block. Each free drops one.
pub fn retain(address: Address) -> Result<()> {
    start();
    let add = |details: &mut Details| details.references.checked_add(1).map(|more| details.references = more);
    let added = details::update(Addr(address), add).ok_or_else(|| find::not_a_block(Addr(address)))?;
    added.ok_or_else(|| invalid("the block has too many references"))
}

/// Under the preload, what a program got from CUDA is a block already, and adopting it has nothing left to do.
fn came_through_preload(address: Addr, size: Size, kind: Kind) -> bool {
    let is_it = |block: BlockInfo| block.address == address.0 && block.size >= size.0 && block.kind == kind;
    // SAFETY: the name ends in NUL, and nothing is loaded.
    let preload = || unsafe { libc::dlopen(c"libcudapool_preload.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    kind != Kind::System && find::live_block(address).is_ok_and(is_it) && !preload().is_null()
}

/// Makes memory from elsewhere a block of the pool. It is never cached: its last free orders it like any block, and
/// then calls `deleter`, or else the usual free of its kind.
///
/// # Safety
/// The caller must own `size` bytes of that kind at `address`. With no deleter they must be a whole allocation of
/// `cudaMalloc`, `cudaMallocHost`, `cudaMallocManaged` or `malloc`.
pub unsafe fn adopt(address: Address, size: Bytes, kind: Kind, deleter: Option<Deleter>) -> Result<()> {
    start();
    let (address, size) = (Addr(address), Size(size));
    let source = match kind {
        _ if address == Addr(0) || !size.is_possible() => {
            return Err(invalid(format!("cannot adopt {} bytes at {address}", size.0)));
        }
        _ if deleter.is_none() && came_through_preload(address, size, kind) => return Ok(()),
        _ if find::kind_at(address).is_some() => return Err(invalid(format!("{address} is already the pool's"))),
        Kind::Device => Source::Segments,
        Kind::Managed => Source::Managed(ATTACH_GLOBAL),
        Kind::Pinned => Source::Pinned(0),
        Kind::WriteCombined => Source::Pinned(WRITE_COMBINED),
        Kind::System => Source::System,
        Kind::Array => return Err(invalid("an array cannot be adopted")),
    };
    let pool = if kind == Kind::System {
        system_pool()?
    } else {
        let driver = driver()?;
        let _entered = driver.context_of(address)?.map(|context| driver.enter(context)).transpose()?;
        let (pool, _) = current_pool()?;
        driver
            .buffer_id(address)?
            .ok_or_else(|| invalid(format!("the driver knows no {} memory at {address}", kind.name())))?;
        pool
    };
    let origin = match deleter {
        Some(deleter) => Origin::Adopted(deleter),
        // SAFETY: the caller vouches that it came from `malloc`.
        None if kind == Kind::System => Origin::Adopted(Box::new(|address| unsafe { libc::free(address as _) })),
        None => Origin::Direct,
    };
    let block = Block { pool: pool.id, source, address, size, origin };
    let charge = pool.budget(kind).charge(size);
    Details::new(block, size, Tag { scope: local::scope(), ..Tag::default() }).begin(address, None, Some(charge));
    Ok(())
}

/// Takes a block out of the pool. The caller then owns it, and frees it with the driver.
/// Only a block that is a driver allocation of its own, or was adopted, can leave.
pub fn detach(address: Address) -> Result<()> {
    start();
    let address = Addr(address);
    let mut all = details::lock();
    let obstacle = match all.get(&address) {
        Some(details) if details.references > 1 => Some("other references to it remain"),
        Some(Details { arena: Some(ArenaId::Shared(_)), .. }) => {
            Some("other graphs of its arena may use it as scratch")
        }
        Some(Details { block: Block { origin: Origin::Adopted(_), .. }, .. }) => None,
        Some(details) if details.block.is_spilled() => Some("it has spilled to host memory (CUDAPOOL_SPILL)"),
        Some(details) if details.block.kind() == Kind::System => Some("system memory is not the driver's to free"),
        Some(details) if details.block.address != address => Some("its alignment put it inside its driver allocation"),
        Some(Details { block: Block { origin: Origin::Whole | Origin::Direct, .. }, .. }) => None,
        _ => Some("it shares its driver allocation; allocate it with POOL_EXCLUSIVE, or set CUDAPOOL_EXCLUSIVE=1"),
    };
    let details = obstacle.is_none().then(|| all.remove(&address)).flatten();
    drop(all);
    let Some(details) = details else {
        find::owner(address).ok_or_else(|| find::not_a_block(address))?;
        return Err(Error::new(
            Code::NOT_SUPPORTED,
            format!("{address} cannot be detached: {}", obstacle.unwrap_or_default()),
        ));
    };
    details.end(address, None);
    debug::forget(&details.block);
    whole::disown(&details.block);
    Ok(())
}
