//! `CARD`: devices whose capacity several processes share.
//!
//! Each has a row of a mapped file, and counts its bytes there. A row is valid while its process holds a lock on it, so one
//! that is killed frees its memory, and one that is stopped holds nobody up.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Status, ensure};
use crate::violation::print;

const ROWS: usize = 256;
type Table = [[AtomicU64; MAX_DEVICES]; ROWS];

/// Each row has two locks. Between them, its new owner clears what the last one left.
const CLAIMED: usize = 0;
const VALID: usize = ROWS;

pub struct Card {
    file: File,
    table: &'static Table,
    own: usize,
}

static CARD: LazyLock<Option<Card>> = LazyLock::new(|| {
    let name = SETTINGS.card.as_ref()?;
    Card::open(name).inspect_err(|error| print(&format!("cannot share CUDAPOOL_SIM_CARD={name}: {error}"))).ok()
});

/// With no `CARD`, no other process has the same.
pub fn uuid(device: usize) -> [u8; 16] {
    static MACHINE: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = if SETTINGS.card.is_some() { DefaultHasher::new() } else { RandomState::new().build_hasher() };
        SETTINGS.card.hash(&mut hasher);
        hasher.finish()
    });
    let mut uuid = *b"........cudapool";
    uuid[..8].copy_from_slice(&MACHINE.to_be_bytes());
    uuid[3] = SETTINGS.visible[device] as u8;
    uuid
}

/// Sets or tests the lock on one byte, and returns what the kernel says of its type.
fn lock(file: &File, command: libc::c_int, place: usize) -> io::Result<libc::c_short> {
    // SAFETY: zeros are a valid `flock`, which outlives the call.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_start: place as _, l_len: 1, ..std::mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 {
            Ok(lock.l_type)
        } else {
            Err(io::Error::last_os_error())
        }
    }
}

impl Card {
    /// `None` without `CARD`, or if its file cannot be used.
    pub fn get() -> Option<&'static Self> {
        CARD.as_ref()
    }

    fn open(name: &str) -> io::Result<Self> {
        // SAFETY: it has no preconditions.
        let path = format!("/tmp/cudapool-sim-{}-{}", unsafe { libc::geteuid() }, name.replace('/', "%"));
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path)?;
        file.set_len(size_of::<Table>() as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the file is that long, any bytes are a valid table, and the mapping is never removed.
        let table = unsafe {
            match libc::mmap(std::ptr::null_mut(), size_of::<Table>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0) {
                libc::MAP_FAILED => return Err(io::Error::last_os_error()),
                table => &*table.cast::<Table>(),
            }
        };
        let own = (0..ROWS).find(|row| lock(&file, libc::F_SETLK, CLAIMED + row).is_ok());
        let own = own.ok_or_else(|| io::Error::other(format!("{ROWS} processes use it already")))?;
        table[own].iter().for_each(|bytes| bytes.store(0, SeqCst));
        lock(&file, libc::F_SETLK, VALID + own)?;
        Ok(Self { file, table, own })
    }

    fn cell(&self, row: usize, device: usize) -> &AtomicU64 {
        &self.table[row][SETTINGS.visible[device]]
    }

    /// By all processes.
    pub fn used_on(&self, device: usize) -> u64 {
        let is_valid = |row| {
            row == self.own || lock(&self.file, libc::F_GETLK, VALID + row).is_ok_and(|kind| kind != libc::F_UNLCK as _)
        };
        let rows = (0..ROWS).filter(|&row| self.cell(row, device).load(SeqCst) != 0 && is_valid(row));
        rows.map(|row| self.cell(row, device).load(SeqCst)).sum()
    }

    pub fn take(&self, device: usize, bytes: u64) -> Status {
        loop {
            ensure(self.used_on(device) + bytes <= SETTINGS.memory, Error::OUT_OF_MEMORY)?;
            self.cell(self.own, device).fetch_add(bytes, SeqCst);
            // Of two processes that come at once, at least one sees the other.
            if self.used_on(device) <= SETTINGS.memory {
                return Ok(());
            }
            self.give(device, bytes);
        }
    }

    pub fn give(&self, device: usize, bytes: u64) {
        self.cell(self.own, device).fetch_sub(bytes, SeqCst);
    }
}
