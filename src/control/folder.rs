//! The folder, which only its user may enter.
//!
//! A process has the socket `PID.TOKEN.sock` there, and an empty file `PID.TOKEN.UUID` for each card that it uses. The
//! token is random, so no name is used twice, and anyone may remove the files of a socket that nobody listens on.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, SocketFlags};
use rustix::process::{Pid, geteuid, test_kill_process};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::base::socket::Socket;
use crate::options::names_a_file;

pub(super) const SOCKET: &str = "sock";
/// A socket's name until it listens. Under its own it would look stale meanwhile.
pub(super) const UNREADY: &str = "new";

/// A folder that has been found to be this user's alone.
#[derive(Clone, PartialEq)]
pub struct Folder(PathBuf);

/// A process that has, or had, a socket in the folder.
#[derive(Clone, PartialEq)]
pub struct Peer {
    /// As that process sees it.
    pub pid: u32,
    token: u32,
    folder: Folder,
}

impl Folder {
    /// Where it is, given the value of `CONTROL_DIR`. The default is the same in every session and batch job.
    pub fn path(chosen: &str) -> PathBuf {
        if names_a_file(chosen) { chosen.into() } else { format!("/tmp/cudapool-{}", geteuid().as_raw()).into() }
    }

    /// Checks its owner and mode.
    pub fn open(path: &Path) -> io::Result<Self> {
        let refuse = |reason: String| Err(io::Error::new(ErrorKind::PermissionDenied, reason));
        if !path.is_absolute() {
            return refuse("its path is not absolute".into());
        }
        // With a slash at its end, a link would be followed.
        let found = fs::symlink_metadata(path.components().as_path())?;
        if !found.is_dir() {
            refuse("it is a file or a link, and not a folder".into())
        } else if found.uid() != geteuid().as_raw() {
            refuse(format!("it belongs to user {}", found.uid()))
        } else if found.mode() & 0o077 != 0 {
            refuse(format!("its mode is {:o}, which lets other users in; it must be 700", found.mode() & 0o777))
        } else {
            Ok(Self(path.into()))
        }
    }

    pub(super) fn make(path: &Path) -> io::Result<Self> {
        match Self::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| Self::open(path))
            }
            opened => opened,
        }
    }

    /// Each file's process, and the last part of its name.
    fn files(&self) -> impl Iterator<Item = (Peer, String)> {
        fs::read_dir(&self.0).into_iter().flatten().filter_map(|entry| {
            let name = entry.ok()?.file_name();
            let mut parts = name.to_str()?.splitn(3, '.');
            let (pid, token) = (parts.next()?.parse().ok()?, u32::from_str_radix(parts.next()?, 16).ok()?);
            Some((Peer { pid, token, folder: self.clone() }, parts.next()?.to_owned()))
        })
    }

    /// The processes that have a socket.
    pub fn peers(&self) -> Vec<Peer> {
        self.peers_with(SOCKET)
    }

    /// Those that have a file with this ending, such as a card's UUID.
    pub(crate) fn peers_with(&self, ending: &str) -> Vec<Peer> {
        self.files().filter(|file| file.1 == ending).map(|file| file.0).collect()
    }

    /// Clears away what was left by processes that were killed, or by this one before an `exec`. It wakes no other.
    pub fn sweep(&self) {
        let is_gone = |pid| Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
        let suspects = self.files().filter(|(peer, _)| is_gone(peer.pid) || peer.pid == std::process::id());
        suspects.for_each(|(peer, _)| drop(peer.connect()));
    }

    pub(super) fn new_peer(&self) -> io::Result<Peer> {
        let mut token = [0; 4];
        getrandom(&mut token, GetRandomFlags::empty())?;
        Ok(Peer { pid: std::process::id(), token: u32::from_ne_bytes(token), folder: self.clone() })
    }
}

impl Peer {
    pub(super) fn file(&self, ending: &str) -> PathBuf {
        self.folder.0.join(format!("{}.{:08x}.{ending}", self.pid, self.token))
    }

    pub(super) fn address(&self, ending: &str) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new(self.file(ending))?)
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Whether its process is still there, be it stopped.
    pub fn is_listening(&self) -> bool {
        !self.connect().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// It never waits. A process that has gone gives `NotFound`, and its files are removed.
    pub(super) fn connect(&self) -> io::Result<Socket> {
        match Socket::connect(&self.address(SOCKET)?, SocketFlags::NONBLOCK) {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                self.remove_files();
                Err(ErrorKind::NotFound.into())
            }
            connected => connected,
        }
    }

    pub(super) fn remove_files(&self) {
        let is_ours = |(peer, ending): &(Peer, String)| {
            peer == self && ([SOCKET, UNREADY].contains(&&**ending) || ending.starts_with("GPU-"))
        };
        // Another process may have been quicker.
        self.folder.files().filter(is_ours).for_each(|(_, ending)| drop(fs::remove_file(self.file(&ending))));
    }
}
