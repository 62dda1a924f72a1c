//! Blocks with one owner, who frees them together.

use super::allocate::allocate;
use super::free::GroupFree;
use super::request::Request;
use crate::base::{Addr, Address, Bytes, Code, Error, Result, Size, invalid, warn};
use crate::driver::StreamHandle;
use crate::observe::Usage;
use crate::pool::contexts::binding::catch_up;
use crate::pool::live::members::Members;
use crate::pool::live::{details, find};

/// Holds one reference to each of its blocks.
pub struct Group {
    limit: Size,
    members: Members,
}

impl Group {
    /// The limit is on the sizes asked for.
    pub fn new(limit: Bytes) -> Self {
        Self { limit: Size(limit), members: Members::default() }
    }

    pub fn usage(&self) -> Usage {
        self.members.usage()
    }

    /// Whether a block is still a member, after checking for a reset that nobody reported.
    pub fn still_has(&self, address: Address) -> Result<bool> {
        find::owner(Addr(address)).map_or(Ok(()), |(pool, _)| catch_up(pool)).map(|()| self.has(Addr(address)))
    }

    fn has(&self, address: Addr) -> bool {
        let table = details::lock();
        table.get(&address).and_then(|details| details.membership.as_ref()).is_some_and(|it| it.is_of(&self.members))
    }

    pub fn allocate(&self, request: &Request) -> Result<Address> {
        let (size, limit) = (Size(request.size), self.limit);
        let membership = self.members.admit(size, limit).map_err(|held| {
            let tag = request.tag_of_refusal();
            let message = format!("out of memory: {size}{tag} would pass the group's limit of {limit}; it has {held}");
            let error = Error::new(Code::OUT_OF_MEMORY, message);
            request.emit_unplaced(&tag, &error);
            error
        })?;
        let address = Addr(allocate(request)?);
        if address != Addr(0) {
            let joined = details::update(address, |details| details.membership.insert(membership).fulfil(address));
            joined.ok_or_else(|| find::not_a_block(address))?;
        }
        Ok(address.0)
    }

    /// Frees one member early.
    pub fn free(&self, address: Address, stream: Option<StreamHandle>) -> Result<()> {
        if address != 0 && !self.has(Addr(address)) {
            return Err(invalid(format!("{address:#x} is not a block of this group")));
        }
        GroupFree::of(&self.members).free(Addr(address), stream)
    }

    /// Frees all members. With no stream, those of one kind and device share one wait. What cannot be freed stays.
    pub fn clear(&self, stream: Option<StreamHandle>) -> Result<()> {
        let mut call = GroupFree::of(&self.members);
        let free = |address| match call.free(address, stream) {
            Err(_) if !self.has(address) => Ok(()),
            freed => freed,
        };
        self.members.addresses().into_iter().rev().map(free).fold(Ok(()), Result::and)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.clear(None).unwrap_or_else(|error| warn(format_args!("a group's memory was not freed: {error}")));
    }
}
