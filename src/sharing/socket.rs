//! Unix sockets between the processes of one user.
//!
//! Their names are abstract, so they need no folder and vanish with their process. Such a name has no permissions, so
//! each end checks the other's user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use once_cell::race::OnceBox;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;

/// The number is the protocol's version.
const PREFIX: &str = "cudapool-ipc-1";
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

/// The open sockets, in a list that a fork's child can walk with no lock. It closes them: were they to outlive their
/// process, importers would wait for an exporter that is gone, and exporters keep blocks for an importer that is.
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

fn address(port: u16) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{PREFIX}.{}.{port}", geteuid().as_raw()).as_bytes())?)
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

    pub fn listen(port: u16) -> io::Result<Self> {
        let socket = Self::new(SocketFlags::NONBLOCK)?;
        net::bind(&socket, &address(port)?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok(socket)
    }

    /// The result never blocks, so that no importer can hold up the others.
    pub fn accept(&self) -> io::Result<Self> {
        Self::of(net::accept_with(self, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?).of_this_user()
    }

    pub fn connect(port: u16) -> io::Result<Self> {
        let (socket, address) = (Self::new(SocketFlags::empty())?, address(port)?);
        retry_on_intr(|| net::connect(&socket, &address))?;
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
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut attached, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes != bytes.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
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
