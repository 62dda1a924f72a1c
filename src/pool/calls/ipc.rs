//! Exporting blocks to other processes, and the forms in which their handles travel.

use super::describe::{Pointee, describe};
use super::imports::{self, Wanted};
use super::inspect::query;
use super::process::start;
use crate::base::{Addr, Address, Bytes, Code, Error, Kind, Result, Size, invalid};
use crate::driver::{Driver, IpcHandle, driver};
use crate::pool::contexts::binding::inside;
use crate::pool::live::details;
use crate::pool::live::find::{self, BlockInfo};
use crate::pool::registry::mode;
use crate::pool::registry::pools::pools;
use crate::sharing::{self, Export, Layout, Name};

/// A block as another process can open it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shared {
    /// The driver's handle of the segment around the block; for pages, our own handle of the block.
    pub handle: IpcHandle,
    /// Where the exported address lies in what `handle` stands for.
    pub offset: Bytes,
    /// The bytes from there to the block's end.
    pub size: Bytes,
    /// The block's name beside a driver's handle, or else zeros.
    pub name: [u64; 3],
}

fn refusal(address: Address, cause: &str) -> Error {
    if pools().any(|pool| pool.lock().spills().around(Addr(address)).is_some()) {
        let text = format!(
            "{address:#x} cannot be exported by IPC: it has spilled to host memory (CUDAPOOL_SPILL), so {cause}"
        );
        return Error::new(Code::NOT_SUPPORTED, text);
    }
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
    work(driver, driver.allocation_around(Addr(block.address))?.0)
}

/// The memory around a block, and the block's offset in it.
fn layout(address: Address, block: &BlockInfo) -> Result<(Layout, Size)> {
    let start = Addr(block.address);
    if block.segment.is_some() {
        return with_allocation(address, block, |driver, base| {
            Ok((Layout::Segment(driver.ipc_export(base)?), start - base))
        });
    }
    let (pool, _) = find::owner(start).ok_or_else(|| find::not_a_block(start))?;
    let mut state = pool.lock();
    state.spills_mut().note_export(start);
    let pages = state.pages_under(start, Size(block.size));
    drop(state);
    let (base, pages) = pages.ok_or_else(|| refusal(address, "it is cudaMallocAsync's own memory"))?;
    // A spilled block's pages are of two kinds.
    if !(driver()?.can_export_page(start)? && driver()?.can_export_page(start + Size(block.size - 1))?) {
        return Err(refusal(address, "it is made of pages, which this device cannot share"));
    }
    Ok((Layout::Pages(pages), start - base))
}

/// Looks at the export of the device block around `address`, which is made if there is none.
fn with_export<T>(address: Address, look: impl Fn(&mut Export, &BlockInfo) -> T) -> Result<T> {
    let block = query(address)?;
    if block.kind != Kind::Device {
        return Err(invalid(format!("only device memory can be exported, and {address:#x} is {}", block.kind.name())));
    }
    let start = Addr(block.address);
    let known = details::update(start, |it| it.export.as_mut().map(|export| look(export, &block)));
    if let Some(seen) = known.flatten() {
        return Ok(seen);
    }
    let ((layout, offset), exporter) = (layout(address, &block)?, sharing::exporter()?);
    begin_sharing()?;
    details::update(start, |it| {
        look(it.export.get_or_insert_with(|| Box::new(Export::new(exporter, layout, offset, it.requested))), &block)
    })
    .ok_or_else(|| find::not_a_block(start))
}

/// Names the device block around `address`, from there on, for other processes.
pub fn ipc_export(address: Address) -> Result<Shared> {
    with_export(address, |export, block| {
        let (offset, size) = (address - block.address, block.address + block.size - address);
        match export.segment() {
            Some((handle, at)) => Shared { handle, offset: at.0 + offset, size, name: export.name().words() },
            None => Shared { handle: export.name().handle(), offset, size, name: [0; 3] },
        }
    })
}

/// Maps another process's block into the current context.
pub fn ipc_open(shared: &Shared) -> Result<Address> {
    let (name, offset) = (Name::of_words(shared.name), Size(shared.offset));
    imports::open(&Wanted {
        handle: name.map_or(shared.handle, Name::handle),
        segment: name.and(Some(shared.handle)),
        offset,
    })
}

/// `cuIpcGetMemHandle` for a block: the handle opens to its start.
pub fn ipc_get_handle(address: Address) -> Result<IpcHandle> {
    if matches!(describe(address), Pointee::Vacant) {
        return Err(invalid(format!("{address:#x} is not inside a live block of this pool")));
    }
    with_export(address, |export, _| export.handle())
}

/// `cuIpcOpenMemHandle` for such a handle, or for one of the driver's.
pub fn ipc_open_handle(handle: IpcHandle) -> Result<Address> {
    imports::open(&Wanted { handle, segment: None, offset: Size::ZERO })
}
