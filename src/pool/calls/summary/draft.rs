//! A process that a signal kills cannot print its summary. So under `cudapool run --stats` the helper thread keeps a
//! draft of it in a folder of the command's, which prints the drafts that are left.
//!
//! The draft is named after the process's id. Before it passes on a signal, the command makes `ID.asked`, and waits
//! briefly for that to go: the draft is then up to date.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::sync::Mutex;
use crate::base::{PerProcess, rank};
use crate::options;

const FOLDER_VARIABLE: &str = "_CUDAPOOL_SUMMARIES";
/// How often it is revised.
pub const INTERVAL: Duration = Duration::from_millis(100);

struct Draft {
    path: Option<PathBuf>,
    text: String,
}

impl Default for Draft {
    fn default() -> Self {
        // SAFETY: it has no preconditions.
        let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
        // A set-user-id program must not write where its caller says.
        let folder = std::env::var_os(FOLDER_VARIABLE).filter(|_| !is_privileged);
        let path = folder.map(|folder| PathBuf::from(folder).join(std::process::id().to_string()));
        // It is there from the start, so that the command knows whom to ask.
        let create = |path: &PathBuf| File::options().create(true).append(true).open(path).is_ok();
        Self { path: path.filter(create), text: String::new() }
    }
}

static DRAFT: PerProcess<Mutex<Draft, rank::Draft>> = PerProcess::new();

pub fn is_wanted() -> bool {
    options::STATS.is_on() && DRAFT.get().lock().path.is_some()
}

pub(super) fn revise(lines: impl FnOnce() -> Vec<String>) {
    let Draft { path: wanted, text } = &mut *DRAFT.get().lock();
    let Some(path) = wanted.as_ref().filter(|_| options::STATS.is_on()) else { return };
    let (question, unfinished) = (path.with_extension("asked"), path.with_extension("new"));
    let is_asked = question.exists();
    let revised = lines().join("\n");
    let written = match revised == *text {
        true => Ok(()),
        false => fs::write(&unfinished, &revised).and_then(|()| fs::rename(&unfinished, path)),
    };
    match written.and_then(|()| if is_asked { fs::remove_file(question) } else { Ok(()) }) {
        Ok(()) => *text = revised,
        // The folder is gone if this process has outlived the command, and then nobody is listening.
        Err(error) if error.kind() == ErrorKind::NotFound => *wanted = None,
        // The next revision tries again.
        Err(_) => {}
    }
}

/// The process prints its own summary after all.
pub(super) fn withdraw() {
    DRAFT.get().lock().path.take().inspect(|path| _ = fs::remove_file(path));
}
