//! `cudapool trim`, `set` and `snapshot`: requests to one running process.

use std::process::ExitCode;

use anyhow::{Context, Result};
use cudapool::control::{Holding, Request};
use cudapool::{Readable, options};

use crate::print;
use crate::processes::{Processes, printable};
use crate::run::flags::checked;

const EXAMPLES: &str = "\
Examples:
  cudapool set 4101 LIMIT=8G          hold at most 8 GiB of each device from now on
  cudapool set 4101 TRACE=leak.csv    start a trace, which begins with the blocks that are live
  cudapool set 4101 TRACE=off         stop it, for `cudapool report leak.csv`

`cudapool run --help` lists the options.";

#[derive(clap::Args)]
pub struct Target {
    /// The process, as `cudapool top` lists it
    pid: u32,
    #[command(flatten)]
    processes: Processes,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Settings {
    #[command(flatten)]
    target: Target,
    /// Options and their new values
    #[arg(required = true, value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(&'static str, String)>,
}

fn setting(text: &str) -> Result<(&'static str, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE, such as LIMIT=8G")?;
    Ok((options::find(name)?.name, checked(name, value)?))
}

impl Target {
    fn ask(&self, request: &Request) -> Result<String> {
        self.processes.ask(self.pid, request)
    }
}

pub fn trim(target: &Target) -> Result<ExitCode> {
    let Holding { given, spare, held, program } =
        Holding::parse(&target.ask(&Request::Trim)?).context("the answer cannot be read")?;
    if spare > 0 {
        crate::warn(&[format!(
            "{} stays cached, since the process is using it or its device is busy",
            Readable(spare)
        )]);
    }
    print(&format!(
        "{} ({}) gave back {}, and holds {}",
        target.pid,
        printable(&program),
        Readable(given),
        Readable(held)
    ))
}

pub fn set(Settings { target, settings }: &Settings) -> Result<ExitCode> {
    for (name, value) in settings {
        print(&format!("{name}={}", target.ask(&Request::Set((*name).into(), value.clone()))?))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn snapshot(target: &Target) -> Result<ExitCode> {
    print(&target.ask(&Request::Snapshot)?)
}
