//! Arrays that the pool does not serve. Each lasts until it is destroyed, or its context ends.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Mutex, PoisonError};

use super::array_size::array_size;
use super::{Counted, What, reserve};
use crate::cuda::{Array3dDescriptor, Ptr, SUCCESS, Status};
use crate::pool::CURRENT_DEVICE;
use crate::{context, fork, pressure};

/// By handle, each with the id of the context that owns it.
type Table = BTreeMap<usize, (u64, Counted)>;

/// `action` must drop no entry, since that calls the pool.
fn with_table<T>(action: impl FnOnce(&mut Table) -> T) -> T {
    static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
    fork::while_none_starts(|| action(&mut TABLE.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Makes an array, or a mipmapped one of so many `levels`.
///
/// # Safety
/// `out` is where `driver` puts the handle.
pub unsafe fn create(
    driver: impl Fn() -> Status,
    out: *mut Ptr,
    descriptor: Option<Array3dDescriptor>,
    levels: c_uint,
) -> Status {
    let size = descriptor.and_then(|descriptor| array_size(&descriptor, levels)).filter(|_| !out.is_null());
    let (Some(size), Ok(context)) = (size, context::current_owner_id()) else { return pressure::retry(driver) };
    let room = match reserve(What::ARRAY, CURRENT_DEVICE, size) {
        Ok(room) => room,
        Err(refusal) => return refusal,
    };
    let status = pressure::retry(driver);
    if status == SUCCESS {
        // SAFETY: the driver has just written it.
        let (handle, counted) = (unsafe { *out }, Counted::new(room, size));
        drop(with_table(|table| table.insert(handle.addr(), (context, counted))));
    }
    status
}

/// The handle leaves the table first, since the driver may give it to another thread at once.
pub fn destroy(driver: impl Fn() -> Status, array: Ptr) -> Status {
    let entry = with_table(|table| table.remove(&array.addr()));
    let status = driver();
    if let Some(entry) = entry.filter(|_| status != SUCCESS) {
        drop(with_table(|table| table.insert(array.addr(), entry)));
    }
    status
}

/// The context of this id has ended.
pub fn forget_context(id: u64) {
    drop(with_table(|table| {
        let (dead, live): (Table, _) = std::mem::take(table).into_iter().partition(|(_, (owner, _))| *owner == id);
        *table = live;
        dead
    }));
}
