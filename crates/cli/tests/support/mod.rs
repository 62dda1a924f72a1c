//! Runs the command on traces kept in a scratch folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Written in the first version of the format. Never edit it: every later release must read it.
pub const VERSION_1: &str = include_str!("../data/version-1.csv");

pub struct Scratch(TempDir);

impl Scratch {
    /// A folder that holds trace.csv.
    pub fn with_trace(trace: &str) -> Self {
        let this = Self(TempDir::new().unwrap());
        fs::write(this.path("trace.csv"), trace).unwrap();
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn cudapool(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cudapool"));
        command.args(arguments).current_dir(self.0.path()).env_clear();
        command
    }
}
