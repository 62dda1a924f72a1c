//! Blocks with one owner, who frees them together.
//!
//! Membership is kept in the block's record, so it ends with the block however that happens: a free behind the group's
//! back, a detach, or a device reset. A later block at the same address is never mistaken for the member.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::free::{Release, free_for};
use super::records::{self, Record};
use super::{Pool, Request, allocate};
use crate::base::{Address, Bytes, Code, Error, Readable, Result, SpinLock, invalid, warn};
use crate::driver::StreamHandle;
use crate::observe::Usage;
use crate::source::Source;

/// Its lock is taken last of all, since a record may be dropped under any other.
#[derive(Default)]
struct Roll {
    /// By serial number, since an address may be back in the group before its old record is dropped.
    members: BTreeMap<u64, Address>,
    last_serial: u64,
    /// The members' bytes, and those of requests in flight.
    promised: Bytes,
    usage: Usage,
}

/// A share of a group's limit, held by a request and then by its block's record.
pub(super) struct Membership {
    roll: Arc<SpinLock<Roll>>,
    serial: u64,
    size: Bytes,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut roll = self.roll.lock();
        roll.promised -= self.size;
        if roll.members.remove(&self.serial).is_some() {
            roll.usage.change(self.size, -1);
        }
    }
}

/// One call that frees members.
pub(super) struct Sweep<'a> {
    group: &'a Group,
    /// The waits (`true`) and fences made so far. Each covers all members of that pool and source.
    ordered: Vec<(&'static Pool, Source, bool)>,
}

impl Sweep<'_> {
    /// Runs `order`, unless an earlier member's wait or fence will do.
    pub fn order(
        &mut self,
        pool: &'static Pool,
        source: Source,
        order: impl FnOnce() -> Result<Release>,
    ) -> Result<Release> {
        if let Some(&(.., waited)) = self.ordered.iter().find(|done| done.0 == pool && done.1 == source) {
            return Ok(if waited { Release::Waited } else { Release::Fenced });
        }
        let release = order()?;
        if matches!(release, Release::Waited | Release::Fenced) {
            self.ordered.push((pool, source, matches!(release, Release::Waited)));
        }
        Ok(release)
    }

    /// Ends a block's membership, and says whether it had one.
    pub fn expel(&self, record: &mut Record) -> bool {
        record.membership.take_if(|membership| self.group.issued(membership)).is_some()
    }
}

/// Holds one reference to each of its blocks.
pub struct Group {
    limit: Bytes,
    roll: Arc<SpinLock<Roll>>,
}

impl Group {
    /// The limit is on the sizes asked for.
    pub fn new(limit: Bytes) -> Self {
        Self { limit, roll: Arc::default() }
    }

    pub fn usage(&self) -> Usage {
        self.roll.lock().usage
    }

    /// Whether a block is still a member, after checking for a reset that nobody reported.
    pub fn still_has(&self, address: Address) -> Result<bool> {
        records::owner(address).map_or(Ok(()), |(pool, _)| pool.catch_up()).map(|()| self.has(address))
    }

    fn issued(&self, membership: &Membership) -> bool {
        Arc::ptr_eq(&membership.roll, &self.roll)
    }

    fn has(&self, address: Address) -> bool {
        records::lock().get(&address).and_then(|record| record.membership.as_ref()).is_some_and(|m| self.issued(m))
    }

    fn admit(&self, request: &Request) -> Result<Membership> {
        let mut roll = self.roll.lock();
        if request.size > self.limit - roll.promised {
            let [size, held, limit] = [request.size, roll.promised, self.limit].map(Readable);
            drop(roll);
            let tag = request.tag_of_refusal();
            request.tell_unplaced(tag);
            let message = format!("out of memory: {size}{tag} would pass the group's limit of {limit}; it has {held}");
            return Err(Error::new(Code::OUT_OF_MEMORY, message));
        }
        roll.promised += request.size;
        roll.last_serial += 1;
        Ok(Membership { roll: self.roll.clone(), serial: roll.last_serial, size: request.size })
    }

    pub fn allocate(&self, request: &Request) -> Result<Address> {
        let membership = self.admit(request)?;
        let address = allocate(request)?;
        if address != 0 {
            records::update(address, |record| {
                let mut roll = self.roll.lock();
                roll.members.insert(membership.serial, address);
                roll.usage.change(membership.size, 1);
                drop(roll);
                record.membership = Some(membership);
            })?;
        }
        Ok(address)
    }

    /// Frees one member early.
    pub fn free(&self, address: Address, stream: Option<StreamHandle>) -> Result<()> {
        if address != 0 && !self.has(address) {
            return Err(invalid(format!("{address:#x} is not a block of this group")));
        }
        free_for(address, stream, Some(&mut Sweep { group: self, ordered: Vec::new() }))
    }

    /// Frees all members. With no stream, those of one kind and device share one wait. What cannot be freed stays.
    pub fn clear(&self, stream: Option<StreamHandle>) -> Result<()> {
        let members: Vec<_> = self.roll.lock().members.values().copied().collect();
        let mut sweep = Sweep { group: self, ordered: Vec::new() };
        let free = |address| match free_for(address, stream, Some(&mut sweep)) {
            Err(_) if !self.has(address) => Ok(()),
            freed => freed,
        };
        members.into_iter().rev().map(free).fold(Ok(()), Result::and)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.clear(None).unwrap_or_else(|error| warn(format_args!("a group's memory was not freed: {error}")));
    }
}

/// Waits for all work in the context that owns a block, without harming any graph capture.
pub fn wait_for_owner(address: Address) -> Result<()> {
    records::owner(address).ok_or_else(|| records::not_a_block(address))?.0.wait()
}
