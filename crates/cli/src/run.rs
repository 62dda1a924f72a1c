//! `cudapool run`: starts a command under the preload.

pub mod flags;
mod plug_ins;
mod recording;
mod summaries;
mod supervise;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::installed;
use crate::report::Rule;
use recording::Recording;
use summaries::Summaries;

const EXAMPLES: &str = "\
Examples:
  cudapool run -- ./app                         pool the program's CUDA memory
  cudapool run --stats -- python train.py       and say at exit what was pooled
  cudapool run --plug-ins -- python train.py    put PyTorch and CuPy on the pool
  cudapool run --limit 8G --free fence -- ./app hold at most 8 GiB; let frees return at once
  cudapool run --trace app.csv -- ./app         log allocations for `cudapool report`
  cudapool run --report app.html -- ./app       see where the memory went, also after a crash
  mpirun -n 2 cudapool run --trace rank%r.csv -- ./app";

const NOTHING_SEEN: &str = "\
cudapool: no CUDA allocation was intercepted. The likely reasons:
  - the program did not use a GPU, or ended before it allocated
  - it is statically linked or set-user-id, so the loader ignores LD_PRELOAD
  - a launcher (sudo, ssh, docker) dropped LD_PRELOAD: put `cudapool run` after it, next to the program";

/// Names a file to which the preload adds a byte in each process that allocates.
const WITNESS_VARIABLE: &str = "_CUDAPOOL_WITNESS";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Use the simulated driver, which needs no GPU and runs no kernels
    #[arg(long)]
    simulate: bool,
    /// Make PyTorch and CuPy allocate from the pool, in each Python that imports them
    #[arg(long)]
    plug_ins: bool,
    /// Trace the command with call stacks, and write this page when it ends, however it ends
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    options: flags::Flags,
    #[command(flatten)]
    rule: Rule,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    command.args(arguments).envs(args.options.0);
    preload(&mut command, &installed::preload()?)?;
    if args.simulate {
        preload(&mut command, &installed::simulated_driver()?)?;
    }
    if args.plug_ins {
        plug_ins::turn_on(&mut command)?;
    }
    ensure!(args.report.is_some() || args.rule.is_default(), "--skip-frame and --keep-frame need --report");
    let recording = args.report.map(|page| Recording::prepare(&mut command, &page)).transpose()?;
    crate::warn(&idle_switches(&command));
    if !is_on(&command, "CUDAPOOL_STATS") && recording.is_none() {
        return Ok(cannot_start(program, &command.exec()));
    }

    // Only a parent can tell that none of the command's processes allocated.
    let summaries = Summaries::new()?;
    let witness = tempfile::NamedTempFile::new_in(summaries.folder()).context("cannot create a temporary file")?;
    command.env(WITNESS_VARIABLE, witness.path()).env(summaries::FOLDER_VARIABLE, summaries.folder());
    let status = match supervise::run(&mut command, || summaries.refresh()) {
        Ok(status) => status,
        Err(error) => return Ok(cannot_start(program, &error)),
    };
    summaries.print_the_rest();
    let reported = recording.map(|recording| recording.finish(&args.rule));
    // A program that links the library is traced with no help from the preload.
    if witness.as_file().metadata().is_ok_and(|file| file.len() == 0) && !matches!(reported, Some(Ok(()))) {
        eprintln!("{NOTHING_SEEN}");
    }
    drop((witness, summaries));
    match reported {
        Some(Err(error)) if status.success() => return Err(error),
        // The command's own failure says more than ours.
        Some(Err(error)) => eprintln!("cudapool: {error:#}"),
        _ => {}
    }
    Ok(supervise::mirror(status))
}

/// Adds a library after those already preloaded: sanitizers must come first, and other interposers then chain to ours.
fn preload(command: &mut Command, library: &Path) -> Result<()> {
    let text = library.to_string_lossy();
    ensure!(!text.contains([':', ';']), "the loader cannot preload {text}: its path has a colon or a semicolon");
    match (library.parent(), library.file_name()) {
        // A space separates the entries of LD_PRELOAD, but not those of the search path.
        (Some(folder), Some(name)) if text.contains(' ') => {
            let search_path = joined([Some(folder.into()), variable(command, "LD_LIBRARY_PATH")]);
            command.env("LD_LIBRARY_PATH", search_path);
            preload(command, name.as_ref())?;
        }
        _ => {
            let libraries = joined([variable(command, "LD_PRELOAD"), Some(library.into())]);
            command.env("LD_PRELOAD", libraries);
        }
    }
    Ok(())
}

fn joined(lists: [Option<OsString>; 2]) -> OsString {
    lists.into_iter().flatten().filter(|list| !list.is_empty()).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// The value that the command will see.
fn variable(command: &Command, name: &str) -> Option<OsString> {
    let set = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
    set.map(OsStr::to_owned).or_else(|| env::var_os(name))
}

fn is_on(command: &Command, switch: &str) -> bool {
    variable(command, switch).is_some_and(|value| cudapool::options::means_on(&value.to_string_lossy()))
}

/// Warnings for the switches that only refine an option which is off.
fn idle_switches(command: &Command) -> Vec<String> {
    let is_traced = variable(command, "CUDAPOOL_TRACE")
        .is_some_and(|file| cudapool::options::names_a_file(&file.to_string_lossy()));
    let switches = [
        ("CUDAPOOL_DEBUG_FAIL", is_on(command, "CUDAPOOL_DEBUG"), "--debug-fail checks nothing without --debug"),
        ("CUDAPOOL_TRACE_STACKS", is_traced, "--trace-stacks records nothing without --trace FILE"),
    ];
    let idle = switches.into_iter().filter(|&(switch, has_effect, _)| is_on(command, switch) && !has_effect);
    idle.map(|(.., warning)| warning.to_owned()).collect()
}

/// Gives the status that a shell would.
fn cannot_start(program: &OsStr, error: &io::Error) -> ExitCode {
    eprintln!("cudapool: cannot run {}: {error}", program.display());
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
