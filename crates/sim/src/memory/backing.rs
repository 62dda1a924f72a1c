//! Backings: the runs of whole blocks that allocations lie in. Allocations smaller than a block share one.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use super::{ALIGNMENT, BLOCK, Charge, HostBytes, Kind, Memory, Physical, Region, Space, round_up};
use crate::driver::{Handle, new_id};
use crate::status::{Error, Status};

const WRITE_COMBINED: u32 = 4;

pub struct Backing {
    pub id: u64,
    pub range: Range<u64>,
    /// Its contents, if they are real: on the host, or shared with another process.
    pub bytes: Option<HostBytes>,
    pub sharing: Sharing,
    /// The flags of the pinned allocation that it was made for.
    pub first_flags: u32,
    _charge: Option<Charge>,
}

pub enum Sharing {
    Private,
    Exported(File),
    /// By the inode of the exporter's file, and the id of the context that opened it.
    Imported {
        inode: u64,
        context: u64,
    },
}

/// Small allocations share a backing only if they agree in all of this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    owner: Option<u64>,
    pool: Option<Handle>,
    device: usize,
    on_host: bool,
    managed: bool,
    write_combined: bool,
}

#[derive(Default)]
pub struct Backings {
    by_start: BTreeMap<u64, Backing>,
    /// What is left in the shared ones.
    room: BTreeMap<Family, Space>,
}

fn pinned_flags(region: &Region) -> u32 {
    if let Kind::Pinned { flags } = region.kind { flags } else { 0 }
}

impl Family {
    /// `None` for a region that has a backing to itself, or whose place another process chose.
    fn of(region: &Region) -> Option<Family> {
        (region.size <= BLOCK - ALIGNMENT && !matches!(region.kind, Kind::Imported { .. })).then(|| Family {
            owner: region.owner.map(|owner| owner.id),
            pool: region.pool(),
            device: region.device,
            on_host: region.is_on_host(),
            managed: region.is_managed(),
            write_combined: pinned_flags(region) & WRITE_COMBINED != 0,
        })
    }
}

impl Backing {
    fn new(start: u64, size: u64, bytes: Option<HostBytes>) -> Backing {
        let range = start..start + size;
        Backing { id: new_id(), range, bytes, sharing: Sharing::Private, first_flags: 0, _charge: None }
    }

    /// The real bytes behind a region in it.
    pub fn bytes_of(&self, region: &Region) -> Option<HostBytes> {
        Some(self.bytes.as_ref()?.part(region.start - self.range.start, region.size))
    }
}

impl Backings {
    pub fn around(&self, address: u64) -> Option<&Backing> {
        let (_, backing) = self.by_start.range(..=address).next_back()?;
        backing.range.contains(&address).then_some(backing)
    }

    pub fn around_mut(&mut self, address: u64) -> Option<&mut Backing> {
        let start = self.around(address)?.range.start;
        self.by_start.get_mut(&start)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Backing> {
        self.by_start.values()
    }

    fn add(&mut self, backing: Backing) -> u64 {
        let start = backing.range.start;
        self.by_start.insert(start, backing);
        start
    }

    fn room_of(&mut self, family: Family) -> &mut Space {
        self.room.entry(family).or_insert_with(|| Space::new(BLOCK))
    }

    /// Returns a small region's room, and says whether that left its backing empty and so out of use.
    fn give_back(&mut self, family: Family, region: &Region) -> bool {
        let room = self.room_of(family);
        room.give(region.start..region.end().next_multiple_of(ALIGNMENT));
        let emptied = room.take_at(region.start - region.start % BLOCK, BLOCK).is_some();
        if room.is_empty() {
            self.room.remove(&family);
        }
        emptied
    }
}

impl Memory {
    /// Finds memory and an address for `region`, and adds it.
    pub fn allocate(&mut self, mut region: Region) -> Status<u64> {
        let (family, size) = (Family::of(&region), round_up(region.size, ALIGNMENT)?);
        let shared = family.and_then(|family| self.backings.room.get_mut(&family)?.take(size, ALIGNMENT));
        region.start = match shared {
            Some(start) => start,
            None => {
                let start = self.new_backing(&region)?;
                if let Some(family) = family {
                    self.backings.room_of(family).give(start + size..start + BLOCK);
                }
                start
            }
        };
        Ok(self.settle(region))
    }

    /// Adds a region whose start lies in a backing.
    pub fn settle(&mut self, mut region: Region) -> u64 {
        if let Some(bytes) = self.backings.around(region.start).and_then(|backing| backing.bytes_of(&region)) {
            region.physical = Physical::on_host(bytes);
        }
        self.insert(region)
    }

    fn new_backing(&mut self, region: &Region) -> Status<u64> {
        let size = round_up(region.size, BLOCK)?;
        let backing = if region.is_on_host() {
            let bytes = HostBytes::aligned(size)?;
            Backing { first_flags: pinned_flags(region), ..Backing::new(bytes.address(), size, Some(bytes)) }
        } else {
            // A pool takes its share of the device by itself.
            let _charge = region.pool().is_none().then(|| Charge::on_device(region.device, size)).transpose()?;
            Backing { _charge, ..Backing::new(self.take_addresses(size)?, size, None) }
        };
        Ok(self.backings.add(backing))
    }

    /// Gives another process's backing an address here.
    pub fn import_backing(&mut self, file: &File, size: u64, sharing: Sharing) -> Status<u64> {
        let bytes = HostBytes::of_file(file, size)?;
        let start = self.take_addresses(size)?;
        Ok(self.backings.add(Backing { sharing, ..Backing::new(start, size, Some(bytes)) }))
    }

    fn take_addresses(&mut self, size: u64) -> Status<u64> {
        self.addresses.take(size, BLOCK).ok_or(Error::OUT_OF_MEMORY)
    }

    /// Makes a removed region's addresses free again, and drops its backing with the last region in it.
    pub fn release(&mut self, region: Region) {
        region.pool().inspect(|&pool| self.pools.give_back(pool, region.size));
        let Some(range) = self.backings.around(region.start).map(|backing| backing.range.clone()) else { return };
        let is_last = match Family::of(&region) {
            Some(family) => self.backings.give_back(family, &region),
            None => self.overlapping(range.clone()).is_none(),
        };
        if is_last {
            self.backings.by_start.remove(&range.start);
            if !region.is_on_host() {
                self.addresses.give(range);
            }
        }
    }
}
