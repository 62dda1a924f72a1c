//! The file of a trace. No fault in it may harm the program, and no other process's trace may be overwritten.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{name, row};
use crate::base::{BlockedSignals, warn};
use crate::options::TRACE;

const MOST_NAMES: usize = 100;

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Open(File, PathBuf),
    /// It has warned, and drops all rows.
    Broken,
}

#[derive(Default)]
pub struct TraceFile {
    state: State,
    /// The device and inode of each file that this process has traced to. Going back to one continues it.
    own: Vec<(u64, u64)>,
}

impl TraceFile {
    /// Appends whole rows. The first ones make the file.
    pub fn write(&mut self, rows: &[u8]) {
        if rows.is_empty() {
            return;
        }
        if matches!(self.state, State::Closed) && TRACE.is_on() {
            let pattern = TRACE.text();
            self.state = self.open(&pattern).map(|(file, path)| State::Open(file, path)).unwrap_or_else(|error| {
                warn(format_args!("cannot write the trace {pattern}: {error}. The program runs on without it"));
                State::Broken
            });
        }
        if let State::Open(file, path) = &self.state
            && let Err(error) = append(file, rows)
        {
            warn(format_args!("the trace {} ends here: {error}. The program runs on without it", path.display()));
            self.state = State::Broken;
        }
    }

    /// Goes over to an empty file, and returns its path. It must be a regular one: a pipe could hold the program up.
    pub fn begin_afresh(&mut self, pattern: &str) -> io::Result<PathBuf> {
        if name::candidates(pattern).next().is_some_and(|path| path.metadata().is_ok_and(|found| !found.is_file())) {
            return Err(io::Error::other("it is not a regular file"));
        }
        self.stamp();
        self.own.clear();
        name::begin_run_now();
        let (file, path) = self.open(pattern)?;
        self.state = State::Open(file, path.clone());
        Ok(path)
    }

    pub fn close(&mut self) {
        self.stamp();
        self.state = State::Closed;
    }

    /// Dates the file exactly. The file system's own clock is too coarse to tell a relative from a quick rerun.
    pub fn stamp(&self) {
        if let State::Open(file, _) = &self.state {
            // Only a file's owner may do this; for others the coarse date stands.
            let _ = file.set_modified(SystemTime::now());
        }
    }

    fn open(&mut self, pattern: &str) -> io::Result<(File, PathBuf)> {
        // SAFETY: it has no preconditions.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            return Err(io::Error::other("a set-user-id program does not write where its caller says"));
        }
        for (attempt, path) in name::candidates(pattern).take(MOST_NAMES).enumerate() {
            let Some(file) = self.claim(&path)? else { continue };
            if attempt > 0 {
                warn(format_args!("another process has the trace {pattern}, so this one writes {}", path.display()));
            }
            return Ok((file, path));
        }
        Err(io::Error::other("other processes have taken its name"))
    }

    /// The file, ready for rows; `None` if it is another process's.
    fn claim(&mut self, path: &Path) -> io::Result<Option<File>> {
        let file = OpenOptions::new().append(true).create(true).open(path)?;
        if file.metadata()?.is_file() {
            if is_locked_elsewhere(&file) {
                return Ok(None);
            }
            let found = file.metadata()?;
            let identity = (found.dev(), found.ino());
            if found.len() > 0 && self.own.contains(&identity) {
                return Ok(Some(file));
            }
            if found.len() > 0 && !name::is_before_run(found.modified()?) {
                return Ok(None);
            }
            file.set_len(0)?;
            self.own.push(identity);
        }
        append(&file, row::HEADER).map(|()| Some(file))
    }
}

/// Takes the file's lock if it is free. A forked child does not inherit this kind of lock.
fn is_locked_elsewhere(file: &File) -> bool {
    // SAFETY: the descriptor is open.
    let is_refused = unsafe { libc::lockf(file.as_raw_fd(), libc::F_TLOCK, 0) } != 0;
    is_refused && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EAGAIN | libc::EACCES))
}

/// After a failure, the file ends with a whole row.
fn append(mut file: &File, rows: &[u8]) -> io::Result<()> {
    let mut written = 0;
    without_fatal_signals(|| {
        while written < rows.len() {
            match file.write(&rows[written..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    })
    .inspect_err(|_| {
        let torn = rows[..written].iter().rev().take_while(|&&byte| byte != b'\n').count() as u64;
        // A pipe cannot take bytes back, and readers cope with a torn last row.
        let _ = file.metadata().and_then(|found| file.set_len(found.len().saturating_sub(torn)));
    })
}

/// A closed pipe, or the limit on a file's size, would otherwise kill the program.
fn without_fatal_signals(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let blocked = BlockedSignals::new([libc::SIGPIPE, libc::SIGXFSZ]);
    write().inspect_err(|_| blocked.discard_one())
}
