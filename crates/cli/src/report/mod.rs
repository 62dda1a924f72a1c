//! `cudapool report`: a trace as one self-contained page.

mod analysis;
mod holders;
mod page;
mod tally;
mod timeline;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::trace::Trace;
use analysis::Analysis;

#[derive(clap::Args)]
pub struct Args {
    /// A trace from cudapool or RMM, plain or gzipped
    trace: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.display();
    ensure!(!is_same_file(&args.trace, &args.output), "{output} is the trace itself; give the page another name");
    let analysis = Trace::open(&args.trace).and_then(Analysis::of).with_context(|| args.trace.display().to_string())?;
    crate::warn(&analysis.warnings);
    let title = args.trace.file_name().unwrap_or_default().to_string_lossy();
    fs::write(&args.output, page::render(&title, &analysis)).with_context(|| format!("cannot write {output}"))?;
    eprintln!("cudapool: wrote {output}");
    Ok(ExitCode::SUCCESS)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}
