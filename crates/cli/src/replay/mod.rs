//! `cudapool replay`: plays a trace through the library, to see what it would hold and whether it would fit.

mod driver;
mod player;
mod pool;
mod summary;

use std::env;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::trace::Trace;
use driver::Driver;
use player::Player;

/// Unless the user sets them: more than any machine has, so that only the limit refuses.
const SIMULATED_MACHINE: [(&str, &str); 3] =
    [("CUDAPOOL_SIM_MEMORY", "1TiB"), ("CUDAPOOL_SIM_PINNED_MEMORY", "1TiB"), ("CUDAPOOL_SIM_DEVICES", "16")];

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if every allocation succeeded, 1 if one failed, 2 if the trace was not played.")]
pub struct Args {
    /// A trace from cudapool or RMM, plain or gzipped
    trace: PathBuf,
    /// Use the simulated driver, which needs no GPU
    #[arg(long)]
    simulate: bool,
    /// Where device memory comes from [default: pages]
    #[arg(long, value_parser = ["pages", "segments"], ignore_case = true)]
    backing: Option<String>,
    /// The most that the pool may hold on each device, such as 24GiB
    #[arg(long, value_name = "SIZE")]
    limit: Option<String>,
    /// Let each device spill this much to host memory, and say how much it does
    #[arg(long, value_name = "SIZE")]
    spill: Option<String>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    prepare_environment(&args)?;
    if args.simulate {
        cudapool::options::simulate_host();
    }
    for (name, value) in [("backing", &args.backing), ("limit", &args.limit), ("spill", &args.spill)] {
        if let Some(value) = value {
            pool::set_option(name, value).with_context(|| format!("--{name}"))?;
        }
    }
    let name = || args.trace.display().to_string();
    let trace = Trace::open(&args.trace).with_context(name)?;
    let mut player = Player::new(if args.simulate { Driver::simulated() } else { Driver::installed() }?);
    let tail = trace.for_each(|row| player.play(row)).with_context(name)?;
    let summary = player.finish(tail)?;
    crate::warn(&summary.warnings);
    let text = if args.json { serde_json::to_string_pretty(&summary)? } else { summary.to_string() };
    stdout().write_all((text + "\n").as_bytes()).context("cannot print the summary")?;
    Ok(if summary.fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn prepare_environment(args: &Args) -> Result<()> {
    let unset = |name| args.simulate && env::var_os(name).is_none();
    let limit = args.limit.clone().or_else(|| env::var("CUDAPOOL_LIMIT").ok());
    ensure!(
        !(unset("CUDAPOOL_SIM_MEMORY") && limit.is_some_and(|limit| limit.contains('%'))),
        "a limit in percent needs the size of a card: give a size such as 24GiB, or set CUDAPOOL_SIM_MEMORY"
    );
    // SAFETY: the process has no other thread yet.
    unsafe {
        // Left set from the recording, it would have the replay write over the trace that it is reading.
        env::remove_var("CUDAPOOL_TRACE");
        for (name, value) in SIMULATED_MACHINE.into_iter().filter(|&(name, _)| unset(name)) {
            env::set_var(name, value);
        }
    }
    Ok(())
}
