//! A program's own `cuMemCreate` memory. It lasts until its handle is released and its last mapping is gone.
//!
//! The driver may give a handle or an address to another thread the moment that it is free. So each leaves the table
//! before the driver is called, and comes back if that refuses.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Counted, What, reserve};
use crate::cuda::{AllocationProperties, LOCATION_DEVICE, Ptr, SUCCESS, Status};
use crate::{fork, pressure};

struct Table {
    /// One copy for each reference that the program has to the handle.
    handles: BTreeMap<u64, Vec<Arc<Counted>>>,
    /// By their start, with their size.
    mappings: BTreeMap<usize, (usize, Arc<Counted>)>,
}

/// `action` must drop no last copy, since that calls the pool.
fn with_table<T>(action: impl FnOnce(&mut Table) -> T) -> T {
    static TABLE: Mutex<Table> = Mutex::new(Table { handles: BTreeMap::new(), mappings: BTreeMap::new() });
    fork::while_none_starts(|| action(&mut TABLE.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn add_reference(handle: u64, memory: Arc<Counted>) {
    with_table(|table| table.handles.entry(handle).or_default().push(memory));
}

/// # Safety
/// `out` is where `driver` puts the handle.
pub unsafe fn create(
    driver: impl Fn() -> Status,
    out: *mut u64,
    size: usize,
    properties: Option<AllocationProperties>,
) -> Status {
    let Some(properties) =
        properties.filter(|it| it.location_type == LOCATION_DEVICE && it.device >= 0 && !out.is_null())
    else {
        return pressure::retry(driver);
    };
    let room = match reserve(What::MAPPING, properties.device, size) {
        Ok(room) => room,
        Err(refusal) => return refusal,
    };
    let status = pressure::retry_on(properties.device, driver);
    if status == SUCCESS {
        // SAFETY: the driver has just written it.
        add_reference(unsafe { *out }, Arc::new(Counted::new(room, size)));
    }
    status
}

/// `cuMemRetainAllocationHandle`.
///
/// # Safety
/// `out` is where `driver` puts the handle.
pub unsafe fn retain(driver: impl Fn(Ptr) -> Status, out: *mut u64, ptr: Ptr) -> Status {
    let status = crate::pointer::about_kind(driver, ptr);
    let around = |table: &mut Table| {
        let (start, (size, memory)) = table.mappings.range(..=ptr.addr()).next_back()?;
        (ptr.addr() - start < *size).then(|| memory.clone())
    };
    // SAFETY: the driver has just written it, if it is not null.
    if let (SUCCESS, Some(&handle)) = (status, unsafe { out.as_ref() })
        && let Some(memory) = with_table(around)
    {
        add_reference(handle, memory);
    }
    status
}

pub fn release(driver: impl Fn() -> Status, handle: u64) -> Status {
    let reference = with_table(|table| {
        let references = table.handles.get_mut(&handle)?;
        let last = references.pop();
        if references.is_empty() {
            table.handles.remove(&handle);
        }
        last
    });
    let status = driver();
    if let Some(memory) = reference.filter(|_| status != SUCCESS) {
        add_reference(handle, memory);
    }
    status
}

pub fn map(driver: impl Fn() -> Status, start: Ptr, size: usize, handle: u64) -> Status {
    let memory = with_table(|table| table.handles.get(&handle)?.last().cloned());
    let status = pressure::retry(driver);
    if let Some(memory) = memory.filter(|_| status == SUCCESS) {
        drop(with_table(|table| table.mappings.insert(start.addr(), (size, memory))));
    }
    status
}

/// One call may cover several mappings, but no part of one.
pub fn unmap(driver: impl Fn() -> Status, start: Ptr, size: usize) -> Status {
    let range = start.addr()..start.addr().saturating_add(size);
    let covered: Vec<_> = with_table(|table| {
        let starts: Vec<_> = table.mappings.range(range).map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| table.mappings.remove_entry(start)).collect()
    });
    let status = pressure::retry(driver);
    if status != SUCCESS {
        with_table(|table| table.mappings.extend(covered));
    }
    status
}
