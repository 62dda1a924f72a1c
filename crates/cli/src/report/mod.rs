//! `cudapool report`: where the memory of one or more traces went.

mod analysis;
mod breakdown;
mod call_sites;
mod clock;
mod export;
mod figures;
mod growth;
mod holders;
mod keys;
mod memory;
mod page;
mod spill;
mod tally;
mod text;
mod timeline;
mod track;

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::trace::Trace;
use analysis::Analysis;
pub use call_sites::Rule;
use export::pytorch::Recorder;
use figures::Figures;

const EXAMPLES: &str = "\
Examples:
  cudapool report app.csv                       a short summary
  cudapool report app.csv -o app.html           a page to explore
  cudapool report rank*.csv -o job.html         all ranks in one page
  cudapool report app.csv --json | jq -e 'all(.budgets[]; .growing == [])'
                                                fail if anything keeps growing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Traces from cudapool or RMM, plain or gzipped
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Write a page. With no file to write, a summary is printed
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Write a snapshot for PyTorch's memory viewer
    #[arg(long, value_name = "FILE.pickle")]
    pytorch: Option<PathBuf>,
    /// Write the timelines for Perfetto
    #[arg(long, value_name = "FILE.json")]
    perfetto: Option<PathBuf>,
    #[command(flatten)]
    rule: Rule,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs: Vec<&PathBuf> = [&args.output, &args.pytorch, &args.perfetto].into_iter().flatten().collect();
    check_files(&args.traces, &outputs)?;
    let mut recorder = args.pytorch.as_ref().map(|_| Recorder::default());
    let mut analyses = analyse(&args.traces, &args.rule, recorder.as_mut())?;
    let figures = (args.json || outputs.is_empty()).then(|| Figures::of(&analyses, &args.rule));
    if let Some((path, recorder)) = args.pytorch.as_ref().zip(recorder) {
        crate::warn(recorder.warning().as_slice());
        write(path, recorder.render())?;
    }
    if let Some(path) = &args.perfetto {
        write(path, export::perfetto::render(&analyses))?;
    }
    if let Some(path) = &args.output {
        let title = match &analyses[..] {
            [only] => only.name.clone(),
            several => format!("{} and {} more", several[0].name, several.len() - 1),
        };
        write(path, page::render(&title, &mut analyses, &args.rule))?;
    }
    match figures {
        Some(figures) if args.json => crate::print(&serde_json::to_string_pretty(&figures)?),
        Some(figures) => crate::print(&text::render(&figures)),
        None => Ok(ExitCode::SUCCESS),
    }
}

pub fn write_page(traces: &[PathBuf], title: &str, rule: &Rule, page: &PathBuf) -> Result<()> {
    check_files(traces, &[page])?;
    write(page, page::render(title, &mut analyse(traces, rule, None)?, rule))
}

fn analyse(paths: &[PathBuf], rule: &Rule, mut recorder: Option<&mut Recorder>) -> Result<Vec<Analysis>> {
    let have_own_names = paths.iter().map(|path| path.file_name()).collect::<HashSet<_>>().len() == paths.len();
    let analyse_one = |(index, path): (usize, &PathBuf)| {
        let name = path.file_name().filter(|_| have_own_names).unwrap_or(path.as_os_str()).display().to_string();
        if let Some(recorder) = &mut recorder {
            recorder.trace = index;
        }
        let analysis =
            Trace::open(path).and_then(|it| Analysis::of(name, it, rule, paths.len(), recorder.as_deref_mut()));
        let analysis = analysis.with_context(|| path.display().to_string())?;
        let lead = if paths.len() > 1 { format!("{}: ", analysis.name) } else { String::new() };
        crate::warn(&analysis.warnings.iter().map(|warning| format!("{lead}{warning}")).collect::<Vec<_>>());
        Ok(analysis)
    };
    paths.iter().enumerate().map(analyse_one).collect()
}

fn check_files(traces: &[PathBuf], outputs: &[&PathBuf]) -> Result<()> {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let mut read = HashSet::new();
    for trace in traces {
        ensure!(identity(trace).is_none_or(|file| read.insert(file)), "{} is given twice", trace.display());
    }
    for (index, output) in outputs.iter().enumerate() {
        let is_trace = identity(output).is_some_and(|file| read.contains(&file));
        ensure!(!is_trace, "{} is the trace itself; give the output another name", output.display());
        ensure!(!outputs[..index].contains(output), "{} is named for two outputs", output.display());
    }
    Ok(())
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("cudapool: wrote {}", path.display());
    Ok(())
}
