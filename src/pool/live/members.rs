//! The blocks that belong to one group.
//!
//! A block's membership is kept in its details, so it ends with the block however that happens: a free behind the
//! group's back, a detach, or a device reset. A later block at the same address is never mistaken for the member.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{Addr, Size, SpinLock, rank};
use crate::observe::{Change, Usage};

#[derive(Default)]
struct List {
    /// By serial number, since an address may be back in the group before its old details are dropped.
    addresses: BTreeMap<u64, Addr>,
    last_serial: u64,
    /// The members' bytes, and those of requests in flight.
    promised: Size,
    usage: Usage,
}

#[derive(Clone, Default)]
pub struct Members(Arc<SpinLock<List, rank::Leaf>>);

impl Members {
    pub fn usage(&self) -> Usage {
        self.0.lock().usage
    }

    /// Oldest first.
    pub fn addresses(&self) -> Vec<Addr> {
        self.0.lock().addresses.values().copied().collect()
    }

    /// Promises `size` bytes of `limit` to a request, or else gives how much is promised already.
    pub fn admit(&self, size: Size, limit: Size) -> Result<Membership, Size> {
        let mut list = self.0.lock();
        if size > limit - list.promised {
            return Err(list.promised);
        }
        list.promised += size;
        list.last_serial += 1;
        Ok(Membership { members: self.clone(), serial: list.last_serial, size })
    }
}

/// A share of a group's limit, held by a request and then by its block's details.
pub struct Membership {
    members: Members,
    serial: u64,
    size: Size,
}

impl Membership {
    pub fn is_of(&self, members: &Members) -> bool {
        Arc::ptr_eq(&self.members.0, &members.0)
    }

    /// The request has got the block at `address`.
    pub fn fulfil(&self, address: Addr) {
        let mut list = self.members.0.lock();
        list.addresses.insert(self.serial, address);
        list.usage.change(self.size, Change::Add);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut list = self.members.0.lock();
        list.promised -= self.size;
        if list.addresses.remove(&self.serial).is_some() {
            list.usage.change(self.size, Change::Remove);
        }
    }
}
