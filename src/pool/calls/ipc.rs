//! Sharing blocks with other processes. The driver exports only whole allocations, so a handle here carries an offset.

use std::collections::HashMap;
use std::sync::Arc;

use super::contexts::with_context;
use super::inspect::query;
use super::process::start;
use crate::base::{Addr, Address, Bytes, Code, Error, Kind, PerProcess, Result, SpinLock, invalid, rank};
use crate::driver::{Driver, IpcHandle, driver};
use crate::pool::contexts::binding::{current_pool, inside};
use crate::pool::live::find::{self, BlockInfo};
use crate::pool::order::context::Context;
use crate::pool::registry::mode;
use crate::pool::registry::pools::pools;

/// A block as another process can open it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shared {
    /// The driver's handle of the allocation around the block.
    pub handle: IpcHandle,
    /// Where the exported address lies in that allocation.
    pub offset: Bytes,
    /// The bytes from there to the block's end.
    pub size: Bytes,
}

/// For each address handed out: the start of its allocation, and its context, once for each open.
type Opened = HashMap<Address, Vec<(Addr, Arc<Context>)>>;
static OPENED: PerProcess<SpinLock<Opened, rank::Leaf>> = PerProcess::new();

fn refusal(address: Address, cause: &str) -> Error {
    let advice = "Set CUDAPOOL_EXCLUSIVE=1 to give every block an allocation of its own";
    Error::new(Code::NOT_SUPPORTED, format!("{address:#x} cannot be exported by IPC: {cause}. {advice}"))
}

const NO_LEGACY_IPC: &str = "it is made of mapped pages, like cudaMallocAsync memory";

/// A fence holds back no other process, so from the first export on every free waits.
fn begin_sharing() -> Result<()> {
    mode::note_export();
    pools().filter(|pool| pool.progress.has_open_fences()).try_for_each(|pool| pool.progress.wait())
}

/// Succeeds if the driver's own export of `address` would open to the bytes that the caller means.
pub fn ipc_check(address: Address) -> Result<()> {
    start();
    // MPI exports a segment's start, and passes the offset itself.
    if find::kind_at(Addr(address)) != Some(Kind::Device) || find::starts_segment(Addr(address)) {
        return begin_sharing();
    }
    let block = query(address)?;
    if with_allocation(address, &block, |_, start| Ok(start.0))? != block.address {
        return Err(refusal(address, "it shares a driver allocation, whose handle would open to another block"));
    }
    begin_sharing()
}

/// Runs `work` in a block's context, with the start of its driver allocation. The driver is asked for that, since an
/// adopted block may lie anywhere in one.
fn with_allocation<T>(address: Address, block: &BlockInfo, work: impl FnOnce(&Driver, Addr) -> Result<T>) -> Result<T> {
    block.segment.ok_or_else(|| refusal(address, NO_LEGACY_IPC))?;
    let (pool, _) = find::owner(Addr(block.address)).ok_or_else(|| find::not_a_block(Addr(block.address)))?;
    let (_inside, driver) = (inside(pool)?, driver()?);
    work(driver, driver.allocation_start(Addr(block.address))?)
}

/// Names the device block around `address`, from there on, for other processes.
pub fn ipc_export(address: Address) -> Result<Shared> {
    let block = query(address)?;
    if block.kind != Kind::Device {
        return Err(invalid(format!("only device memory can be exported, and {address:#x} is {}", block.kind.name())));
    }
    with_allocation(address, &block, |driver, start| {
        begin_sharing()?;
        let handle = driver.ipc_export(start)?;
        Ok(Shared { handle, offset: address - start.0, size: block.address + block.size - address })
    })
}

/// Maps another process's block into the current context. The driver counts the opens of one allocation.
pub fn ipc_open(shared: &Shared) -> Result<Address> {
    let base = with_context(None, |driver| driver.ipc_open(&shared.handle))?;
    let address = base.0.wrapping_add(shared.offset);
    let (_, context) = current_pool()?;
    OPENED.get().lock().entry(address).or_default().push((base, context));
    Ok(address)
}

/// Undoes one [`ipc_open`].
pub fn ipc_close(address: Address) -> Result<()> {
    let mut opened = OPENED.get().lock();
    let opens = opened.get_mut(&address);
    let (base, context) =
        opens.and_then(Vec::pop).ok_or_else(|| invalid(format!("{address:#x} is not an open IPC block")))?;
    opened.retain(|_, opens| !opens.is_empty());
    drop(opened);
    context.enter()?.map_or(Ok(()), |_entered| context.driver.ipc_close(base))
}
