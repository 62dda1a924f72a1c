//! The `cudapool` command.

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
enum Command {}

fn main() -> ExitCode {
    let outcome: anyhow::Result<ExitCode> = match Cli::try_parse() {
        Ok(cli) => match cli.command {},
        Err(usage) => usage.exit(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("cudapool: {error:#}");
        ExitCode::from(TROUBLE)
    })
}
