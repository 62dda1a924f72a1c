//! Sharing an allocation with another process. Its backing becomes a file in memory, opened through /proc.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use crate::context::Context;
use crate::driver::lock;
use crate::export::exports;
use crate::memory::{HOST_PAGE, HostBytes, Kind, Memory, Region, Sharing, new_file};
use crate::status::{Error, Out, Status, ensure, need, put_with, valid};

const TAG: u32 = 6;

/// `CUipcMemHandle`: 64 bytes with no alignment. The fields lie where the real driver has theirs, and it too ignores
/// the first and last bytes, so a handle that is merely marked there still opens.
#[repr(C, packed)]
#[derive(Clone, Copy, Default)]
struct IpcHandle {
    ignored_start: [u8; 16],
    size: u64,
    backing_pages: u32,
    offset: u32,
    tag: u32,
    ignored_middle: u32,
    /// Tells the file from a later one with the same descriptor.
    inode: u64,
    process: u32,
    descriptor: i32,
    ignored_end: u64,
}

impl IpcHandle {
    fn backing_size(self) -> u64 {
        u64::from(self.backing_pages) * HOST_PAGE
    }

    fn open_file(self) -> Status<File> {
        let IpcHandle { process, descriptor, inode, .. } = self;
        // The link is gone once the process has exited, whether or not its parent has collected it.
        std::fs::read_link(format!("/proc/{process}/exe")).map_err(|_| Error::INVALID_HANDLE)?;
        let path = format!("/proc/{process}/fd/{descriptor}");
        // The descriptor may by now be any other file of the exporter's, which must not be opened.
        valid(std::fs::metadata(&path).is_ok_and(|file| (file.ino(), file.len()) == (inode, self.backing_size())))?;
        need(File::options().read(true).write(true).open(path).ok())
    }
}

/// Like the real driver, it answers for the whole allocation when given an interior pointer.
fn share(address: u64) -> Status<IpcHandle> {
    Context::current()?;
    let memory = &mut lock().memory;
    let Region { start, size, .. } = *need(memory.find(address).filter(|region| matches!(region.kind, Kind::Device)))?;
    let backing = need(memory.backings.around_mut(start))?;
    let (range, backing_size) = (backing.range.clone(), backing.range.end - backing.range.start);
    if backing.bytes.is_none() {
        let file = new_file("cudapool-sim", backing_size)?;
        backing.bytes = Some(HostBytes::of_file(&file, backing_size)?);
        backing.sharing = Sharing::Exported(file);
        for region in memory.regions.range(range.clone()).map(|(_, region)| region) {
            region.physical.contents.lock().move_to(need(backing.bytes_of(region))?, region.size);
        }
    }
    let Sharing::Exported(file) = &backing.sharing else { return Err(Error::INVALID_VALUE) };
    Ok(IpcHandle {
        size,
        backing_pages: (backing_size / HOST_PAGE) as u32,
        offset: (start - range.start) as u32,
        tag: TAG,
        inode: file.metadata().map_err(|_| Error::OPERATING_SYSTEM)?.ino(),
        process: std::process::id(),
        descriptor: file.as_raw_fd(),
        ..IpcHandle::default()
    })
}

/// The start of the handle's backing here. It is mapped once, and for one context only.
fn map_backing(memory: &mut Memory, handle: IpcHandle, opener: Context) -> Status<u64> {
    for backing in memory.backings.iter() {
        match backing.sharing {
            Sharing::Imported { inode, context } if inode == { handle.inode } => {
                ensure(context == opener.id, Error::INVALID_HANDLE)?;
                return valid(backing.range.end - backing.range.start == handle.backing_size())
                    .and(Ok(backing.range.start));
            }
            _ => {}
        }
    }
    let sharing = Sharing::Imported { inode: handle.inode, context: opener.id };
    memory.import_backing(&handle.open_file()?, handle.backing_size(), sharing)
}

fn open(handle: IpcHandle, flags: u32) -> Status<u64> {
    const LAZY_PEER_ACCESS: u32 = 1;
    let context = Context::current()?.owner();
    let (size, offset) = (handle.size, u64::from(handle.offset));
    valid(flags & LAZY_PEER_ACCESS != 0 && handle.tag == TAG)?;
    valid((1..=handle.backing_size().saturating_sub(offset)).contains(&size))?;
    ensure(handle.process != std::process::id(), Error::INVALID_CONTEXT)?;
    let memory = &mut lock().memory;
    let start = map_backing(memory, handle, context)? + offset;
    if let Some(Region { kind: Kind::Imported { opens }, .. }) = memory.regions.get_mut(&start) {
        *opens += 1;
        return Ok(start);
    }
    // Only an exporter that freed a block while it was open here can cause an overlap.
    valid(memory.overlapping(start..start + size).is_none())?;
    Ok(memory.settle(Region::owned_by(context, start, size, Kind::Imported { opens: 1 })))
}

/// Every close waits for the context that opened the block.
fn close(address: u64) -> Status {
    Context::current()?;
    let mut driver = lock();
    let Some(Region { kind: Kind::Imported { opens }, owner: Some(owner), users, .. }) =
        driver.memory.regions.get_mut(&address)
    else {
        return Err(Error::INVALID_VALUE);
    };
    *opens -= 1;
    let (is_last, owner, mut clock) = (*opens == 0, *owner, users.clone());
    clock.join(&driver.timelines.context_clock(owner));
    if let Some(region) = driver.memory.take(address, |_| is_last) {
        // At once, since a backing goes with the last region that is still in it.
        driver.memory.release(region);
    }
    driver.wait(&clock);
    Ok(())
}

exports!(
    #[export(4010)]
    fn cuIpcGetMemHandle(out: Out<IpcHandle>, address: u64) -> Status {
        put_with(out, || share(address))
    }

    #[export(4010)]
    fn cuIpcOpenMemHandle(out: Out<u64>, handle: IpcHandle, flags: u32) -> Status {
        put_with(out, || open(handle, flags))
    }

    #[export(11000)]
    fn cuIpcOpenMemHandle_v2(out: Out<u64>, handle: IpcHandle, flags: u32) -> Status {
        put_with(out, || open(handle, flags))
    }

    #[export(4010)]
    fn cuIpcCloseMemHandle(address: u64) -> Status {
        close(address)
    }
);
