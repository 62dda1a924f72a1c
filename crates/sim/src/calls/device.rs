//! Devices, and their primary contexts.

use std::ffi::c_char;
use std::sync::atomic::Ordering::SeqCst;

use crate::context::{Context, ContextHandle, SLOTS, device};
use crate::driver::lock;
use crate::export::exports;
use crate::settings::SETTINGS;
use crate::status::{Error, Out, Status, put, put_with, valid};

pub const MULTIPROCESSORS: u32 = 132;

/// By `CUdevice_attribute`, as an H100 answers. What the simulator does not model is 0.
fn attribute(number: i32, device: usize) -> Status<i32> {
    Ok(match number {
        1..=3 => 1024,  // threads in a block, and its first two dimensions
        10 | 51 => 32,  // warp size, texture pitch alignment
        11 => i32::MAX, // largest pitch
        14 => 512,      // texture alignment
        16 => MULTIPROCESSORS as i32,
        22 => 131_072,                                              // width of a 2D texture
        23 => 65_536,                                               // its height
        33 => device as i32 + 1,                                    // PCI bus
        75 => 9,                                                    // compute capability
        19 | 31 | 41 | 83 | 89 | 99 | 115 => 1, // mapped, unified, managed, registered and pooled memory
        102 | 103 => i32::from(SETTINGS.virtual_memory), // mapped memory, and its export by file descriptor
        110 => i32::from(SETTINGS.virtual_memory && SETTINGS.rdma), // RDMA on mapped memory
        116 => i32::from(SETTINGS.rdma),
        134 => valid(SETTINGS.version >= 12020).map(|()| 0)?, // the nearest NUMA node
        4..200 => 0,
        _ => return Err(Error::INVALID_VALUE),
    })
}

/// # Safety
/// `out` is NULL or has room for `room` bytes.
unsafe fn put_string(out: *mut c_char, room: i32, text: &str) -> Status {
    valid(!out.is_null() && room > 0)?;
    let length = text.len().min(room as usize - 1);
    // SAFETY: `length + 1` bytes fit.
    unsafe {
        out.copy_from(text.as_ptr().cast(), length);
        out.add(length).write(0);
    }
    Ok(())
}

fn uuid(number: i32) -> Status<[u8; 16]> {
    device(number).map(crate::memory::uuid)
}

fn set_primary_flags(number: i32, flags: u32) -> Status {
    SLOTS[device(number)?].flags.store(flags, SeqCst);
    Ok(())
}

exports!(
    #[export(2000)]
    fn cuDeviceGetCount(out: Out<i32>) -> Status {
        put(out, SETTINGS.devices as i32)
    }

    #[export(2000)]
    fn cuDeviceGet(out: Out<i32>, number: i32) -> Status {
        put(out, device(number)? as i32)
    }

    #[export(2000)]
    fn cuDeviceGetName(out: *mut c_char, room: i32, number: i32) -> Status {
        device(number)?;
        // SAFETY: cuda.h asks for `room` bytes.
        unsafe { put_string(out, room, "cudapool simulated GPU") }
    }

    #[export(4010)]
    fn cuDeviceGetPCIBusId(out: *mut c_char, room: i32, number: i32) -> Status {
        // SAFETY: cuda.h asks for `room` bytes.
        unsafe { put_string(out, room, &format!("0000:{:02X}:00.0", device(number)? + 1)) }
    }

    #[export(9020)]
    fn cuDeviceGetUuid(out: Out<[u8; 16]>, number: i32) -> Status {
        put(out, uuid(number)?)
    }

    #[export(11040)]
    fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, number: i32) -> Status {
        put(out, uuid(number)?)
    }

    #[export(3020)]
    fn cuDeviceTotalMem_v2(out: Out<u64>, number: i32) -> Status {
        device(number)?;
        put(out, SETTINGS.memory)
    }

    #[export(2000)]
    fn cuDeviceGetAttribute(out: Out<i32>, which: i32, number: i32) -> Status {
        put(out, attribute(which, device(number)?)?)
    }

    #[export(4000)]
    fn cuDeviceCanAccessPeer(out: Out<i32>, number: i32, peer: i32) -> Status {
        put(out, i32::from(device(number)? != device(peer)?))
    }

    #[export(7000)]
    fn cuDevicePrimaryCtxRetain(out: Out<ContextHandle>, number: i32) -> Status {
        put_with(out, || Ok(lock().retain_primary(device(number)?)))
    }

    #[export(7000)]
    fn cuDevicePrimaryCtxRelease(number: i32) -> Status {
        lock().release_primary(device(number)?)
    }

    #[export(11000)]
    fn cuDevicePrimaryCtxRelease_v2(number: i32) -> Status {
        lock().release_primary(device(number)?)
    }

    #[export(7000)]
    fn cuDevicePrimaryCtxReset(number: i32) -> Status {
        lock().reset_primary(device(number)?)
    }

    #[export(11000)]
    fn cuDevicePrimaryCtxReset_v2(number: i32) -> Status {
        lock().reset_primary(device(number)?)
    }

    #[export(7000)]
    fn cuDevicePrimaryCtxSetFlags(number: i32, flags: u32) -> Status {
        set_primary_flags(number, flags)
    }

    #[export(11000)]
    fn cuDevicePrimaryCtxSetFlags_v2(number: i32, flags: u32) -> Status {
        set_primary_flags(number, flags)
    }

    #[export(7000)]
    fn cuDevicePrimaryCtxGetState(number: i32, flags: Out<u32>, active: Out<i32>) -> Status {
        let device = device(number)?;
        put(flags, SLOTS[device].flags.load(SeqCst))?;
        put(active, i32::from(Context::in_slot(device).is_ok()))
    }
);
