//! The `cudapool` command.

mod installed;
mod processes;
mod replay;
mod report;
mod run;
mod steer;
mod top;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status when a command could not do its job. Clap gives the same one to bad arguments.
const TROUBLE: u8 = 2;

/// A caching allocator for CUDA memory.
#[derive(Parser)]
#[command(name = "cudapool", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with its CUDA memory pooled, with no rebuild
    Run(run::Args),
    /// Play a trace through the pool, to see what it holds and whether it fits
    Replay(replay::Args),
    /// Show where a trace's memory went and what kept growing: as text, as JSON or as one HTML page
    Report(report::Args),
    /// Watch your pooled processes and their cards
    Top(top::Args),
    /// Make a running process give back its cached memory
    Trim(steer::Target),
    /// Change options of a running process, or start or stop its trace
    Set(steer::Settings),
    /// Print a running process's blocks and figures, as JSON
    Snapshot(steer::Target),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Report(args) => report::run(args),
        Command::Top(args) => top::run(args),
        Command::Trim(target) => steer::trim(&target),
        Command::Set(settings) => steer::set(&settings),
        Command::Snapshot(target) => steer::snapshot(&target),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("cudapool: {error:#}");
        ExitCode::from(TROUBLE)
    })
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        eprintln!("cudapool: warning: {warning}");
    }
}

/// Prints a command's result. A reader that has had enough, such as `head`, is no failure.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
