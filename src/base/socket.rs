//! Unix sockets between the processes of one user. They carry whole messages, and each end checks the other's user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Instant;

use once_cell::race::OnceBox;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;

const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

/// The open sockets, in a list that a fork's child can walk with no lock. It closes them: were they to outlive their
/// process, callers would wait for a server that is gone, and exporters keep blocks for an importer that is.
struct Slot {
    descriptor: AtomicI32,
    next: OnceBox<Slot>,
}

const VACANT: i32 = -1;
static SLOTS: Slot = Slot::new();

impl Slot {
    const fn new() -> Self {
        Self { descriptor: AtomicI32::new(VACANT), next: OnceBox::new() }
    }

    fn take(descriptor: i32) -> &'static Self {
        extern "C" fn in_child() {
            let slots = std::iter::successors(Some(&SLOTS), |slot| slot.next.get());
            for descriptor in slots.map(|slot| slot.descriptor.swap(VACANT, SeqCst)).filter(|&it| it != VACANT) {
                // SAFETY: its owner is the parent's state, which a child neither uses nor drops.
                unsafe { libc::close(descriptor) };
            }
        }
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handler takes no lock, and the library is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        let mut slot = &SLOTS;
        while slot.descriptor.compare_exchange(VACANT, descriptor, SeqCst, SeqCst).is_err() {
            slot = slot.next.get_or_init(|| Box::new(Slot::new()));
        }
        slot
    }
}

pub struct Socket {
    descriptor: OwnedFd,
    slot: &'static Slot,
}

impl Socket {
    fn of(descriptor: OwnedFd) -> Self {
        Self { slot: Slot::take(descriptor.as_raw_fd()), descriptor }
    }

    fn new(flags: SocketFlags) -> io::Result<Self> {
        Ok(Self::of(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?))
    }

    fn of_this_user(self) -> io::Result<Self> {
        let is_ours = net::sockopt::socket_peercred(&self)?.uid == geteuid();
        is_ours.then_some(self).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    pub fn listen(address: &SocketAddrUnix) -> io::Result<Self> {
        let socket = Self::new(SocketFlags::NONBLOCK)?;
        net::bind(&socket, address)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok(socket)
    }

    /// The result never blocks, so that no caller can hold up the others.
    pub fn accept(&self) -> io::Result<Self> {
        Self::of(net::accept_with(self, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?).of_this_user()
    }

    pub fn connect(address: &SocketAddrUnix, flags: SocketFlags) -> io::Result<Self> {
        let socket = Self::new(flags)?;
        retry_on_intr(|| net::connect(&socket, address))?;
        socket.of_this_user()
    }

    pub fn send(&self, bytes: &[u8], descriptor: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            attached.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        retry_on_intr(|| net::sendmsg(self, &[IoSlice::new(bytes)], &mut attached, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Fills `bytes` with one message, and returns the descriptor that came with it.
    pub fn receive(&self, bytes: &mut [u8]) -> io::Result<Option<OwnedFd>> {
        let (length, descriptor) = self.receive_up_to(bytes)?;
        if length == bytes.len() { Ok(descriptor) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Likewise, with the length. That is zero once the other end has closed. What does not fit is dropped.
    pub fn receive_up_to(&self, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut attached, RecvFlags::CMSG_CLOEXEC)
        })?;
        let descriptor = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((received.bytes, descriptor))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.slot.descriptor.store(VACANT, SeqCst);
    }
}

/// What has happened on each socket, once something has on any or the deadline has passed.
pub fn wait_for_any<'a>(sockets: impl IntoIterator<Item = &'a Socket>, deadline: Instant) -> Vec<PollFlags> {
    let mut polled: Vec<_> = sockets.into_iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
    let left = || deadline.saturating_duration_since(Instant::now());
    if retry_on_intr(|| poll(&mut polled, Timespec::try_from(left()).ok().as_ref())).is_err() {
        std::thread::sleep(left());
    }
    polled.iter().map(PollFd::revents).collect()
}
