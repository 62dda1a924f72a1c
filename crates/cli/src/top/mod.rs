//! `cudapool top`: this user's pooled processes and their cards, live or as one reading.

mod detail;
mod history;
mod prometheus;
mod reading;
mod screen;
mod table;
mod text;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::print;
use crate::processes::Processes;
use history::History;
use reading::Reading;

const PLAIN_WIDTH: u16 = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Print one reading as JSON, and end
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// Print one reading in Prometheus's text format, and end
    #[arg(long)]
    prometheus: bool,
    /// Seconds between readings
    #[arg(long, short = 'd', default_value = "1", value_name = "SECONDS", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    processes: Processes,
}

fn interval(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|it| (0.1..=3600.0).contains(it));
    seconds.map(Duration::from_secs_f64).context("expected a number of seconds from 0.1 to 3600")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let first = Reading::take(&args.processes)?;
    if args.json {
        return print(&serde_json::to_string_pretty(&first)?);
    } else if args.prometheus {
        return print(prometheus::text(&first).trim_end());
    }
    let mut history = History::default();
    history.add(first);
    if io::stdout().is_terminal() {
        return screen::show(history, args.processes, args.interval).map(|()| ExitCode::SUCCESS);
    }
    // A rate takes two readings.
    std::thread::sleep(args.interval);
    history.add(Reading::take(&args.processes)?);
    let lines = table::lines(&history, None, PLAIN_WIDTH).0;
    print(&lines.iter().map(|line| line.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n"))
}
