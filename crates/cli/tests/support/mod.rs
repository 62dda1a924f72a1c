//! Runs the command on traces kept in a scratch folder.

// Each test program uses a part.
#![allow(dead_code)]

pub mod chromium;
pub mod programs;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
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

    /// What `cudapool report` prints.
    pub fn report(&self, arguments: &[&str]) -> String {
        let output = self.cudapool(&["report"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn figures(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.report(&[arguments, &["--json"]].concat())).unwrap()
    }
}

/// The figures of a trace's first budget.
pub fn budget(trace: &str) -> Value {
    Scratch::with_trace(trace).figures(&["trace.csv"])["budgets"][0].take()
}

/// The label or call site of each entry, and its bytes.
pub fn ranking(entries: &Value) -> Vec<(&str, u64)> {
    let entries = entries.as_array().unwrap().iter();
    entries
        .map(|it| (it.get("label").unwrap_or(&it["call_site"]).as_str().unwrap(), it["bytes"].as_u64().unwrap()))
        .collect()
}
