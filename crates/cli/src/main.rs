//! The `cudapool` command.

mod installed;
mod replay;
mod report;
mod run;
mod trace;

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
    /// Turn a trace into one HTML page that shows where the memory went
    Report(report::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Report(args) => report::run(args),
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
