//! What `cuMemCreate` makes. An export moves its bytes into a file in memory, which any holder keeps alive.

use std::fs::File;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use super::{Charge, HostBytes, Physical, new_file};
use crate::context::device;
use crate::driver::new_id;
use crate::status::{Error, Status, valid};

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
pub const FILE_DESCRIPTOR: u32 = 1;
/// The device's number follows, so that an importer learns it from the file's name.
const FILE_NAME: &str = "cudapool-sim-chunk-";
/// Stands for the device's number in the file of a host page.
const HOST: &str = "host";

#[derive(Default)]
pub struct Chunk {
    pub id: u64,
    pub size: u64,
    pub device: usize,
    /// It is pinned host memory, on NUMA node 0.
    pub is_on_host: bool,
    pub handle_types: u32,
    pub rdma: bool,
    pub physical: Arc<Physical>,
    file: OnceLock<File>,
    _charge: Option<Charge>,
}

impl Chunk {
    pub fn new(device: usize, size: u64, handle_types: u32, rdma: bool) -> Status<Chunk> {
        let _charge = Some(Charge::on_device(device, size)?);
        Ok(Chunk { id: new_id(), size, device, handle_types, rdma, _charge, ..Chunk::default() })
    }

    pub fn on_host(size: u64, handle_types: u32) -> Status<Chunk> {
        let _charge = Some(Charge::pinned(size)?);
        Ok(Chunk { id: new_id(), size, is_on_host: true, handle_types, _charge, ..Chunk::default() })
    }

    /// A new descriptor for it. The caller holds the driver's lock.
    pub fn export(&self) -> Status<File> {
        valid(self.handle_types & FILE_DESCRIPTOR != 0)?;
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let place = if self.is_on_host { HOST.into() } else { self.device.to_string() };
                let file = new_file(&format!("{FILE_NAME}{place}"), self.size)?;
                self.physical.contents.lock().move_to(HostBytes::of_file(&file, self.size)?, self.size);
                self.file.get_or_init(|| file)
            }
        };
        file.try_clone().map_err(|_| Error::OPERATING_SYSTEM)
    }

    /// As in the real driver, the result cannot be exported again, and does not report RDMA.
    pub fn import(descriptor: RawFd) -> Status<Chunk> {
        let (file, device, size) = open_exported(descriptor).ok_or(Error::UNKNOWN)?;
        let physical = Physical::on_host(HostBytes::of_file(&file, size)?);
        Ok(Chunk {
            id: new_id(),
            size,
            device: device.unwrap_or(0),
            is_on_host: device.is_none(),
            physical,
            ..Chunk::default()
        })
    }
}

/// The file with its device, unless it is the host's, and its size, if an export made it.
fn open_exported(descriptor: RawFd) -> Option<(File, Option<usize>, u64)> {
    let path = format!("/proc/self/fd/{descriptor}");
    let target = std::fs::read_link(&path).ok()?;
    let place = target.to_str()?.split_once(FILE_NAME)?.1.split(' ').next()?;
    let device = if place == HOST { None } else { Some(device(place.parse().ok()?).ok()?) };
    let file = File::options().read(true).write(true).open(path).ok()?;
    let size = file.metadata().ok()?.len();
    Some((file, device, size))
}
