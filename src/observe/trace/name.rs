//! The name of a trace's file, and when the run that it belongs to began.
//!
//! A run is a process and all that descend from it. A file that was written since then is a relative's, and must stay.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::options::names_a_file;

/// Hands `NANOSECONDS:PATTERN` down to the programs that this one starts.
const RUN_VARIABLE: &str = "_CUDAPOOL_TRACE_RUN";
/// The innermost launcher comes first: torchrun and mpirun are often started by Slurm.
const RANK_VARIABLES: [&str; 7] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"];

static RUN_BEGAN: AtomicU64 = AtomicU64::new(0);

/// Runs when the library is loaded, since a program may start its children before its first call.
#[used]
#[unsafe(link_section = ".init_array")]
static MARK_RUN: extern "C" fn() = {
    extern "C" fn mark_run() {
        if let Some(pattern) = std::env::var("CUDAPOOL_TRACE").ok().filter(|pattern| names_a_file(pattern)) {
            let mark = format!("{}:{pattern}", begin_run(&pattern));
            if std::env::var(RUN_VARIABLE).ok().as_ref() != Some(&mark) {
                // SAFETY: a program that is linked or preloaded has no other thread yet. docs/traces.md warns
                // those that load the library later.
                unsafe { std::env::set_var(RUN_VARIABLE, mark) };
            }
        }
    }
    mark_run
};

/// Joins the run of an ancestor that traces to `pattern`, or else begins one now.
pub fn begin_run(pattern: &str) -> u64 {
    std::hint::black_box(&MARK_RUN);
    let inherited = || {
        let mark = std::env::var(RUN_VARIABLE).ok()?;
        mark.split_once(':').filter(|(_, theirs)| *theirs == pattern)?.0.parse().ok()
    };
    let began = inherited().unwrap_or_else(now);
    RUN_BEGAN.store(began, Relaxed);
    began
}

/// Begins a run of this process alone.
pub fn begin_run_now() {
    RUN_BEGAN.store(now(), Relaxed);
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// Whether a file that was last written then is left from an earlier run.
pub fn is_before_run(written: SystemTime) -> bool {
    let began = RUN_BEGAN.load(Relaxed);
    began == 0 || written < UNIX_EPOCH + Duration::from_nanos(began)
}

/// The names to try in turn: `app.csv`, `app.4101.csv`, `app.4101-2.csv`, and so on.
pub fn candidates(pattern: &str) -> impl Iterator<Item = PathBuf> {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()).unwrap_or(0);
    let process = std::process::id();
    let plain = PathBuf::from(expand(pattern, process, rank));
    (0..).map(move |attempt| match attempt {
        0 => plain.clone(),
        1 => with_suffix(&plain, &process.to_string()),
        _ => with_suffix(&plain, &format!("{process}-{attempt}")),
    })
}

fn expand(pattern: &str, process: u32, rank: u32) -> String {
    let expand_part = |part: &str| part.replace("%p", &process.to_string()).replace("%r", &rank.to_string());
    pattern.split("%%").map(expand_part).collect::<Vec<_>>().join("%")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut extension = OsString::from(suffix);
    extension.extend(path.extension().into_iter().flat_map(|old| [".".as_ref(), old]));
    path.with_extension(extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hold_the_process_and_the_rank() {
        assert_eq!(expand("%p/r%r-%%p-100%.csv", 41, 3), "41/r3-%p-100%.csv");
        assert_eq!(with_suffix(Path::new("a.b/app.v2.csv"), "41"), Path::new("a.b/app.v2.41.csv"));
        assert_eq!(with_suffix(Path::new("a.b/app"), "41"), Path::new("a.b/app.41"));
    }
}
