//! Mapping another process's block.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use super::handle::Reference;
use super::link::Lease;
use super::message::{Message, Place};
use super::server::this_process;
use crate::base::{Addr, Code, Device, Error, Result, Size, invalid};
use crate::driver::{Driver, IpcHandle, OrCount};

const RELEASE_TRIES: u32 = 3;

/// The memory around an imported block.
pub struct Mapping {
    driver: &'static Driver,
    pub base: Addr,
    pub span: Size,
    /// The block's start.
    pub start: Addr,
    pub size: Size,
    /// Some of it is the host's memory.
    pub is_spilled: bool,
    /// The pages that are mapped so far. `None` for a segment, which the driver has opened.
    pages: Option<Vec<(Addr, Size)>>,
    _lease: Option<Lease>,
}

fn exporter_gone() -> Error {
    let other_cause = "runs as another user or in another network namespace, where it needs CUDAPOOL_EXCLUSIVE=1";
    Error::new(Code::INVALID_HANDLE, format!("the handle's exporter has exited, or {other_cause}"))
}

fn unreachable_exporter(error: io::Error) -> Error {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, PermissionDenied, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionRefused | ConnectionReset | PermissionDenied | UnexpectedEof => exporter_gone(),
        _ => Error::new(Code::OPERATING_SYSTEM, format!("cannot reach the handle's exporter: {error}")),
    }
}

/// These numbers come from another process.
fn check_place(Place { offset, size }: Place, span: Size) -> Result<()> {
    let fits = size != Size::ZERO && size <= span.saturating_sub(offset) && span.is_possible();
    fits.then_some(()).ok_or_else(|| invalid("the handle's exporter names bytes outside its memory"))
}

impl Mapping {
    /// Maps a block into the current context. If it is made of pages, `devices` can reach it.
    ///
    /// `fallback` is the driver's handle of its segment, which is opened whole if the exporter cannot be asked.
    pub fn open(
        driver: &'static Driver,
        handle: IpcHandle,
        mut fallback: Option<IpcHandle>,
        devices: impl Iterator<Item = Device>,
    ) -> Result<Self> {
        let port = match Reference::of(&handle) {
            Reference::Plain => return Self::of_segment(driver, &handle, None),
            Reference::Named(name) if Some(name.exporter) == this_process() => {
                return Err(Error::new(Code::INVALID_CONTEXT, "a handle cannot be opened in the process that made it"));
            }
            Reference::Named(name) => name.exporter.port,
            Reference::Marked(port) => {
                fallback = Some(handle);
                port
            }
        };
        let failure = match Lease::take(port, handle) {
            Ok((lease, Message::Segment(place, segment))) => {
                return Self::of_segment(driver, &segment, Some((lease, place)));
            }
            Ok((lease, Message::Pages(place, span))) => {
                return Self::of_pages(driver, lease, place, span, devices);
            }
            Ok((_, Message::Freed)) => return Err(invalid("the handle's block has been freed by its exporter")),
            Ok(_) => exporter_gone(),
            Err(error) => unreachable_exporter(error),
        };
        Self::of_segment(driver, &fallback.ok_or(failure)?, None)
    }

    fn of_segment(driver: &'static Driver, segment: &IpcHandle, block: Option<(Lease, Place)>) -> Result<Self> {
        let base = driver.ipc_open(segment)?;
        let (_, span) = driver.allocation_around(base).inspect_err(|_| _ = driver.ipc_close(base).or_count())?;
        let (_lease, place) = block.unzip();
        let Place { offset, size } = place.unwrap_or(Place { offset: Size::ZERO, size: span });
        check_place(Place { offset, size }, span).inspect_err(|_| _ = driver.ipc_close(base).or_count())?;
        Ok(Self { driver, base, span, start: base + offset, size, is_spilled: false, pages: None, _lease })
    }

    fn of_pages(
        driver: &'static Driver,
        lease: Lease,
        Place { offset, size }: Place,
        span: Size,
        devices: impl Iterator<Item = Device>,
    ) -> Result<Self> {
        check_place(Place { offset, size }, span)?;
        let base = driver.reserve_addresses(span)?;
        let (mut pages, mut end, mut is_spilled) = (Vec::new(), base, false);
        let mut map_all = || {
            while end < base + span {
                let (size, is_on_host) = map_page(driver, &lease, pages.len() as u64, end, base + span - end)?;
                pages.push((end, size));
                is_spilled |= is_on_host;
                end = end + size;
            }
            Ok(())
        };
        let mapped = map_all().and_then(|()| driver.grant(base, span, devices));
        let mut mapping = Self {
            driver,
            base,
            span,
            start: base + offset,
            size,
            is_spilled,
            pages: Some(pages),
            _lease: Some(lease),
        };
        mapped.inspect_err(|_| _ = mapping.unmap().or_count()).map(|()| mapping)
    }

    pub fn is_pages(&self) -> bool {
        self.pages.is_some()
    }

    /// For a segment the driver waits for the context, which must be current and alive. For pages, the caller must know
    /// that no work uses them. After a failure it can be called again.
    pub fn unmap(&mut self) -> Result<()> {
        let Some(pages) = &mut self.pages else { return self.driver.ipc_close(self.base) };
        while let Some(&(start, size)) = pages.last() {
            self.driver.unmap(start, size)?;
            pages.pop();
        }
        self.driver.free_addresses(self.base, self.span)
    }
}

/// One page at a time, so that a block of any size takes one descriptor. Gives its size, and whether it is the host's.
fn map_page(driver: &Driver, lease: &Lease, number: u64, start: Addr, room: Size) -> Result<(Size, bool)> {
    match lease.ask_for_page(number).map_err(unreachable_exporter)? {
        (Message::Page(size), Some(descriptor)) => {
            check_place(Place { offset: Size::ZERO, size }, room)?;
            let page = driver.import_page(descriptor.as_fd())?;
            let mapped = driver.is_host_page(page).and_then(|it| driver.map(start, size, page).map(|()| (size, it)));
            // The mapping alone keeps it alive. A handle that stayed would keep the exporter's memory for good.
            (0..RELEASE_TRIES).find_map(|_| driver.destroy_page(page).or_count());
            mapped
        }
        (Message::Failed(code), _) => {
            Err(Error::new(code, format!("the exporter cannot send a page (error {})", code.0)))
        }
        _ => Err(Error::new(Code::OPERATING_SYSTEM, "a page's descriptor did not arrive: are too many files open?")),
    }
}
