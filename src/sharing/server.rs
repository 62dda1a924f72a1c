//! The thread that answers importers. It starts at the first export, and keeps one descriptor for each importer.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use once_cell::sync::OnceCell;
use rustix::event::{PollFd, PollFlags, poll};

use super::address::address;
use super::export::{self, Hold, Layout};
use super::handle::{Exporter, Reference};
use super::message::{Message, Place};
use crate::base::socket::Socket;
use crate::base::sync::Mutex;
use crate::base::{Code, Error, PerProcess, Result, Size, invalid, rank, spawn_quietly};
use crate::driver::{IpcHandle, driver};

/// How many random ports are tried.
const TRIES: usize = 64;
/// The pause after a failure that may pass, such as a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(10);

static THIS_PROCESS: PerProcess<OnceCell<Exporter>> = PerProcess::new();
/// Held in the thread's driver calls, so that an exit does not tear CUDA down under one.
static IS_EXITING: PerProcess<Mutex<bool, rank::Link>> = PerProcess::new();

/// This process as importers know it. The first call starts the thread, and must come after CUDA has started.
pub fn exporter() -> Result<Exporter> {
    let failure = |error| Error::new(Code::OPERATING_SYSTEM, format!("cannot serve importers on a socket: {error}"));
    THIS_PROCESS.get().get_or_try_init(start).copied().map_err(failure)
}

/// `None` until the first export.
pub fn this_process() -> Option<Exporter> {
    THIS_PROCESS.get().get().copied()
}

fn start() -> io::Result<Exporter> {
    extern "C" fn at_exit() {
        *IS_EXITING.get().lock() = true;
    }
    for _ in 0..TRIES {
        let mut random = [0; 10];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let [low, high, token @ ..] = random;
        let exporter = Exporter { port: u16::from_le_bytes([low, high]).max(1), token: u64::from_le_bytes(token) };
        let listener = match Socket::listen(&address(exporter.port)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
            listener => listener?,
        };
        spawn_quietly("cudapool-ipc", move || serve(exporter, &listener))?;
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
        return Ok(exporter);
    }
    Err(ErrorKind::AddrInUse.into())
}

fn serve(exporter: Exporter, listener: &Socket) {
    let mut importers = Vec::<Importer>::new();
    loop {
        let sockets = importers.iter().map(|importer| &importer.socket).chain([listener]);
        let mut polled: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        if poll(&mut polled, None).is_err() {
            std::thread::sleep(PAUSE);
            continue;
        }
        let mut ready = polled.iter().map(|it| !it.revents().is_empty()).collect::<Vec<_>>().into_iter();
        // An importer that is dropped lets go of all that it holds.
        importers.retain_mut(|importer| {
            ready.next() == Some(false)
                || matches!(catch_unwind(AssertUnwindSafe(|| importer.answer(exporter))), Ok(Ok(())))
        });
        if ready.next() == Some(true) {
            match listener.accept() {
                Ok(socket) => importers.push(Importer { socket, holds: HashMap::new() }),
                Err(_) => std::thread::sleep(PAUSE),
            }
        }
    }
}

struct Importer {
    socket: Socket,
    holds: HashMap<IpcHandle, Vec<Hold>>,
}

impl Importer {
    fn answer(&mut self, exporter: Exporter) -> io::Result<()> {
        let (reply, descriptor) = match Message::receive(&self.socket)?.0 {
            Message::Open(handle) => (self.open(handle, exporter), None),
            Message::SendPage(handle, number) => match self.page(&handle, number) {
                Ok((size, descriptor)) => (Message::Page(size), Some(descriptor)),
                Err(error) => (Message::Failed(error.code()), None),
            },
            Message::Close(handle) => (self.close(&handle), None),
            _ => return Err(ErrorKind::InvalidData.into()),
        };
        reply.send(&self.socket, descriptor.as_ref().map(AsFd::as_fd))
    }

    fn open(&mut self, handle: IpcHandle, exporter: Exporter) -> Message {
        let Some(offer) = export::offer(&handle) else {
            let was_ours = matches!(Reference::of(&handle), Reference::Named(name) if name.exporter == exporter);
            return if was_ours { Message::Freed } else { Message::Unknown };
        };
        let Some(hold) = Hold::on(offer.clone()) else { return Message::Freed };
        self.holds.entry(handle).or_default().push(hold);
        let place = Place { offset: offer.offset, size: offer.size };
        match &offer.layout {
            Layout::Segment(segment) => Message::Segment(place, *segment),
            Layout::Pages(pages) => Message::Pages(place, pages.iter().map(|page| page.1).sum()),
        }
    }

    /// The hold keeps the page alive. Its descriptor lasts only until it is sent.
    fn page(&self, handle: &IpcHandle, number: u64) -> Result<(Size, OwnedFd)> {
        let layout = self.holds.get(handle).and_then(|holds| holds.first()).map(|hold| &hold.0.layout);
        let page = if let Some(Layout::Pages(pages)) = layout { pages.get(number as usize) } else { None };
        let &(page, size) = page.ok_or_else(|| invalid("the importer holds no such page"))?;
        let is_exiting = IS_EXITING.get().lock();
        if *is_exiting {
            return Err(Error::new(Code::INVALID_HANDLE, "the exporter is exiting"));
        }
        let driver = driver()?;
        let _relaxed = driver.relax()?;
        Ok((size, driver.export_page(page)?))
    }

    fn close(&mut self, handle: &IpcHandle) -> Message {
        if self.holds.get_mut(handle).is_some_and(|holds| holds.pop().is_some() && holds.is_empty()) {
            self.holds.remove(handle);
        }
        Message::Closed
    }
}
