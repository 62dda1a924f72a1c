//! `--report`: traces the command, and makes one page of the traces of all its processes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::variable;
use crate::report::{self, Rule};

pub struct Recording {
    page: PathBuf,
    title: String,
    /// The value of `TRACE`.
    pattern: String,
    /// What earlier runs left under such names.
    earlier: BTreeMap<PathBuf, (SystemTime, u64)>,
    /// For the traces, unless the user names them. It lies beside the page, since /tmp is often small.
    _folder: TempDir,
}

impl Recording {
    /// Fails before the command starts if the page could not be written.
    pub fn prepare(command: &mut Command, page: &Path) -> Result<Self> {
        let cannot_write = || format!("cannot write {}", page.display());
        ensure!(!page.is_dir(), "{}: it is a folder", cannot_write());
        let beside = path::absolute(page).with_context(cannot_write)?.with_file_name("");
        let folder = TempDir::with_prefix_in(".cudapool-", beside).with_context(cannot_write)?;

        let named = variable(command, "CUDAPOOL_TRACE").map(|pattern| pattern.to_string_lossy().into_owned());
        let own = || format!("{}/rank %r, process %p", folder.path().to_string_lossy().replace('%', "%%"));
        let pattern = named.filter(|pattern| cudapool::options::names_a_file(pattern)).unwrap_or_else(own);
        let pattern = super::flags::checked("TRACE", &pattern)?;
        ensure!(path::absolute(page)? != Path::new(&pattern), "--report and --trace name the same file");
        command.env("CUDAPOOL_TRACE", &pattern);
        if variable(command, "CUDAPOOL_TRACE_STACKS").is_none() {
            command.env("CUDAPOOL_TRACE_STACKS", "1");
        }
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let title = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ").chars().take(120).collect();
        Ok(Self { page: page.into(), title, earlier: traces(&pattern), pattern, _folder: folder })
    }

    pub fn finish(self, rule: &Rule) -> Result<()> {
        let written = traces(&self.pattern).into_iter().filter(|(path, stamp)| self.earlier.get(path) != Some(stamp));
        let written: Vec<_> = written.map(|(path, _)| path).collect();
        ensure!(!written.is_empty(), "nothing was traced, so {} was not written", self.page.display());
        report::write_page(&written, &self.title, rule, &self.page)
    }
}

/// The files that a process may have written for this pattern, each with its date and length. One that finds the name
/// taken puts its id before the extension.
fn traces(pattern: &str) -> BTreeMap<PathBuf, (SystemTime, u64)> {
    const NUMBER: &str = "[0-9]*";
    let wildcards = |part| glob::Pattern::escape(part).replace("%p", NUMBER).replace("%r", NUMBER);
    let plain = PathBuf::from(pattern.split("%%").map(wildcards).collect::<Vec<_>>().join("%"));
    let extension = plain.extension().map(|old| format!(".{}", old.display())).unwrap_or_default();
    let globs = [plain.with_extension(format!("{NUMBER}{extension}")), plain];
    let found = globs.iter().flat_map(|it| glob::glob(&it.to_string_lossy())).flatten().flatten();
    let stamped = |path: PathBuf| {
        let file = path.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?;
        Some((path, (file.modified().ok()?, file.len())))
    };
    found.filter_map(stamped).collect()
}
