//! Managed memory. It lives on the host; advice is remembered and changes nothing.

use std::ops::Range;

use super::Location;
use crate::command::Command;
use crate::context::device;
use crate::driver::{Driver, lock, lock_outside_capture};
use crate::export::exports;
use crate::memory::{Advice, HOST_PAGE, Kind, Region};
use crate::range_map::RangeMap;
use crate::status::{Error, Out, Status, need, put_with, valid};
use crate::stream::{Stream, StreamHandle};

const CPU: i32 = -1;
const NOWHERE: i32 = -2;
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;

/// The advice of an allocation, and the whole pages in it that a range touches.
fn pages(driver: &mut Driver, address: u64, size: u64) -> Status<(&mut RangeMap<Advice>, Range<u64>)> {
    let region = need(driver.memory.find_mut(address))?;
    valid(size > 0 && size <= region.end() - address)?;
    let Kind::Managed { advice, .. } = &mut region.kind else { return Err(Error::INVALID_VALUE) };
    Ok((advice, address - address % HOST_PAGE..(address + size).next_multiple_of(HOST_PAGE)))
}

fn numbered(number: i32) -> Status<i32> {
    if number == CPU { Ok(CPU) } else { device(number).and(Ok(number)) }
}

fn located(location: Location) -> Status<i32> {
    match location.kind {
        Location::DEVICE => device(location.id).and(Ok(location.id)),
        // The host, one of its NUMA nodes, or the nearest of them.
        Location::HOST..=4 => Ok(CPU),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// `which` is a `CUmem_advise`. Only some look at `place`.
fn advise(address: u64, size: u64, which: u32, place: Status<i32>) -> Status {
    valid((1..=6).contains(&which))?;
    let place = if matches!(which, 3 | 5 | 6) { place? } else { NOWHERE };
    let mut driver = lock();
    let (advice, range) = pages(&mut driver, address, size)?;
    advice.update(range, |page| match which {
        1 | 2 => page.read_mostly = which == 1,
        3 | 4 => page.preferred = (which == 3).then_some(place),
        _ => {
            page.accessed_by.retain(|other| *other != place);
            page.accessed_by.extend((which == 5).then_some(place));
        }
    });
    Ok(())
}

fn prefetch(address: u64, size: u64, place: i32, stream: StreamHandle) -> Status {
    let mut driver = lock();
    pages(&mut driver, address, size)?;
    driver.submit(Stream::from_handle(stream)?, Command::Marker)?;
    let (advice, range) = pages(&mut driver, address, size)?;
    advice.update(range, |page| page.last_prefetch = Some(place));
    Ok(())
}

/// Answers a `CUmem_range_attribute` with what holds for all the pages.
fn range_attribute(pages: &[Advice], which: u32, out: &mut [i32]) -> Status {
    valid(which == 3 || out.len() == 1)?;
    let shared = |place: fn(&Advice) -> Option<i32>| {
        place(&pages[0]).filter(|first| pages.iter().all(|page| place(page) == Some(*first))).unwrap_or(NOWHERE)
    };
    let kind = |place| match place {
        NOWHERE => 0,
        CPU => Location::HOST as i32,
        _ => Location::DEVICE as i32,
    };
    match which {
        1 => out[0] = i32::from(pages.iter().all(|page| page.read_mostly)),
        2 | 6 => out[0] = shared(|page| page.preferred),
        4 | 8 => out[0] = shared(|page| page.last_prefetch),
        5 => out[0] = kind(shared(|page| page.preferred)),
        7 => out[0] = kind(shared(|page| page.last_prefetch)),
        3 => {
            let on_all = |place: &&i32| pages.iter().all(|page| page.accessed_by.contains(place));
            let mut places = pages[0].accessed_by.iter().filter(on_all);
            out.fill_with(|| places.next().copied().unwrap_or(NOWHERE));
        }
        _ => return Err(Error::INVALID_VALUE),
    }
    Ok(())
}

exports!(
    #[export(6000)]
    fn cuMemAllocManaged(out: Out<u64>, size: u64, flags: u32) -> Status {
        let (mut driver, context) = lock_outside_capture()?;
        valid(size > 0 && matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
        let kind = Kind::Managed { advice: RangeMap::default(), attached: None };
        put_with(out, || driver.memory.allocate(Region::owned_by(context, 0, size, kind)))
    }

    #[export(8000)]
    fn cuMemAdvise(address: u64, size: u64, which: u32, number: i32) -> Status {
        advise(address, size, which, numbered(number))
    }

    #[export(12020)]
    fn cuMemAdvise_v2(address: u64, size: u64, which: u32, location: Location) -> Status {
        advise(address, size, which, located(location))
    }

    #[export(8000, per_thread = cuMemPrefetchAsync_ptsz)]
    fn cuMemPrefetchAsync(address: u64, size: u64, number: i32, stream: StreamHandle) -> Status {
        prefetch(address, size, numbered(number)?, stream)
    }

    #[export(12020, per_thread = cuMemPrefetchAsync_v2_ptsz)]
    fn cuMemPrefetchAsync_v2(address: u64, size: u64, location: Location, flags: u32, stream: StreamHandle) -> Status {
        valid(flags == 0)?;
        prefetch(address, size, located(location)?, stream)
    }

    #[export(8000)]
    fn cuMemRangeGetAttribute(out: *mut i32, out_bytes: usize, which: u32, address: u64, size: u64) -> Status {
        valid(!out.is_null() && out_bytes > 0 && out_bytes.is_multiple_of(4))?;
        let mut driver = lock();
        let (advice, range) = pages(&mut driver, address, size)?;
        let pages: Vec<_> = advice.parts(range).map(|(_, page)| page.cloned().unwrap_or_default()).collect();
        // SAFETY: cuda.h asks for `out_bytes` bytes of 32-bit integers.
        range_attribute(&pages, which, unsafe { std::slice::from_raw_parts_mut(out, out_bytes / 4) })
    }

    #[export(6000, per_thread = cuStreamAttachMemAsync_ptsz)]
    fn cuStreamAttachMemAsync(stream: StreamHandle, address: u64, size: u64, flags: u32) -> Status {
        let (stream, mut driver) = (Stream::from_handle(stream)?, lock());
        valid(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST) || (flags == ATTACH_SINGLE && !stream.is_legacy()))?;
        driver.captures.check_stream_call(stream)?;
        let region = need(driver.memory.regions.get_mut(&address))?;
        valid(size == 0 || size == region.size)?;
        let Kind::Managed { attached, .. } = &mut region.kind else { return Err(Error::INVALID_VALUE) };
        *attached = (flags == ATTACH_SINGLE).then_some(stream);
        driver.submit(stream, Command::Marker)
    }
);
