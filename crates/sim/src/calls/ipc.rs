//! Sharing an allocation with another process. Its bytes move into a file in memory, opened through /proc.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use crate::context::Context;
use crate::driver::lock;
use crate::export::exports;
use crate::memory::{BLOCK, HostBytes, Kind, Physical, Region, round_up};
use crate::status::{Error, Out, Status, ensure, need, put_with, valid};

const MAGIC: [u8; 12] = *b"cudapool-sim";

/// `CUipcMemHandle`: 64 bytes with no alignment.
#[repr(C, packed)]
#[derive(Clone, Copy)]
struct IpcHandle {
    magic: [u8; 12],
    process: u32,
    descriptor: i32,
    /// Tells the file from a later one with the same descriptor.
    inode: u64,
    size: u64,
    unused: [u8; 28],
}

fn new_file(size: u64) -> Status<File> {
    // SAFETY: the name ends in NUL.
    let descriptor = unsafe { libc::memfd_create(c"cudapool-sim".as_ptr(), libc::MFD_CLOEXEC) };
    ensure(descriptor >= 0, Error::OPERATING_SYSTEM)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(size).map_err(|_| Error::OPERATING_SYSTEM)?;
    Ok(file)
}

/// Like the real driver, it answers for the whole allocation when given an interior pointer.
fn share(address: u64) -> Status<IpcHandle> {
    Context::current()?;
    let mut driver = lock();
    let Region { kind: Kind::Device { shared }, size, physical, .. } = need(driver.memory.find_mut(address))? else {
        return Err(Error::INVALID_VALUE);
    };
    let file = match shared {
        Some(file) => file,
        None => {
            let file = new_file(*size)?;
            physical.contents.lock().move_to(HostBytes::map(*size, Some(&file))?, *size);
            shared.insert(file)
        }
    };
    let inode = file.metadata().map_err(|_| Error::OPERATING_SYSTEM)?.ino();
    let (process, descriptor) = (std::process::id(), file.as_raw_fd());
    Ok(IpcHandle { magic: MAGIC, process, descriptor, inode, size: *size, unused: [0; 28] })
}

fn open(handle: IpcHandle, flags: u32) -> Status<u64> {
    let context = Context::current()?;
    let IpcHandle { magic, process, descriptor, inode, size, .. } = handle;
    valid(magic == MAGIC && flags <= 1)?;
    ensure(process != std::process::id(), Error::INVALID_CONTEXT)?;
    let memory = &mut lock().memory;
    for region in memory.regions.values_mut().filter(|region| region.owner == Some(context)) {
        match &mut region.kind {
            Kind::Imported { file, opens } if *file == inode => {
                *opens += 1;
                return Ok(region.start);
            }
            _ => {}
        }
    }
    let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"));
    let is_the_same = |file: &File| file.metadata().is_ok_and(|found| (found.ino(), found.len()) == (inode, size));
    let file = file.ok().filter(is_the_same).ok_or(Error::INVALID_HANDLE)?;
    let physical = Physical::on_host(HostBytes::map(size, Some(&file))?);
    let start = memory.addresses.take(round_up(size, BLOCK)?, BLOCK).ok_or(Error::OUT_OF_MEMORY)?;
    let kind = Kind::Imported { file: inode, opens: 1 };
    Ok(memory.insert(Region { physical, ..Region::owned_by(context, start, size, kind) }))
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
        let mut driver = lock();
        let Kind::Imported { opens, .. } = &mut need(driver.memory.regions.get_mut(&address))?.kind else {
            return Err(Error::INVALID_VALUE);
        };
        *opens -= 1;
        if let Some(region) =
            driver.memory.take(address, |region| matches!(region.kind, Kind::Imported { opens: 0, .. }))
        {
            driver.wait(&region.users);
            driver.memory.release(region);
        }
        Ok(())
    }
);
