//! The summaries of processes that end without printing theirs, as when a signal kills them. Each process keeps a draft
//! in a folder of ours; the library's `draft.rs` has its side.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub const FOLDER_VARIABLE: &str = "_CUDAPOOL_SUMMARIES";
/// The longest that a signal is held up, as by a process that is stopped.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Summaries(TempDir);

impl Summaries {
    pub fn new() -> Result<Self> {
        TempDir::with_prefix("cudapool-").map(Self).context("cannot create a temporary folder")
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// By the id of their process.
    fn drafts(&self) -> Vec<(u32, PathBuf)> {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let mut drafts: Vec<_> =
            entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path()))).collect();
        drafts.sort();
        drafts
    }

    /// Has each living process bring its draft up to date.
    pub fn refresh(&self) {
        let living = self.drafts().into_iter().filter(|(process, _)| is_alive(*process));
        let mut asked: Vec<_> = living.map(|(_, draft)| (draft.with_extension("asked"), draft)).collect();
        asked.retain(|(question, _)| fs::write(question, "").is_ok());
        let deadline = Instant::now() + PATIENCE;
        while asked.iter().any(|(question, draft)| question.exists() && draft.exists()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn print_the_rest(&self) {
        for (process, draft) in self.drafts() {
            let text = fs::read_to_string(draft).unwrap_or_default();
            if !text.is_empty() {
                let fate = if is_alive(process) { "has not ended yet" } else { "did not reach its exit" };
                eprintln!("cudapool: process {process} {fate}. Its last figures:");
                text.lines().for_each(|line| eprintln!("cudapool: {line}"));
            }
        }
    }
}

fn is_alive(process: u32) -> bool {
    Path::new(&format!("/proc/{process}")).exists()
}
