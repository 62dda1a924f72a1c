"""The command line of bench/run."""

import argparse
import math
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import machine
from .allocators import ALLOCATORS, CASES, OURS, PEERS, TRACES
from .compiling import compile_all
from .habits import HABITS, measure_habit
from .habits import PROGRAM as HABITS_PROGRAM
from .neighbours import PROGRAM as NEIGHBOUR
from .neighbours import measure_neighbours
from .programs import BENCH, BUILD, find_binaries
from .results import Results
from .scripts import MANY_STREAMS, PATTERNS, read_trace, trace_name
from .tables import document, target_table
from .tools import measure_tools
from .turns import measure_repeat
from .workloads import WORKLOADS, measure_workload, program_for

BUNDLED = sorted(BENCH.glob("traces/*.csv.gz"))
SECTIONS = ("allocators", "workloads", "never-slower", "tools", "neighbours")
BRIEF = (
    "cudapool+preload",
    "cudapool",
    "cudapool-shared",
    "cudapool-segments",
    "cudapool-segments-wait",
    "cudapool-wait",
    *PEERS,
    *MANY_STREAMS,
    "blocking",
)
NAMES = f"""names for --only:
  sections    {" ".join(SECTIONS)} (the last two run only if named; tools needs no GPU)
  allocators  {" ".join(ALLOCATORS)}
  cases       {" ".join([*map(trace_name, BUNDLED), *PATTERNS, *CASES])}, and each TRACE's name
  workloads   {" ".join(WORKLOADS)}
  habits      {" ".join(HABITS)}
  groups      traces patterns loops (of cases), and peers
  brief       every trace, and {" ".join(BRIEF)}

examples:
  bench/run --json results.json
  bench/run --only cudapool,rmm-pool,mixed,gpt2-train
  bench/run --simulate my-job.csv.gz

The exit status is 1 if something failed to build or run, or if a workload's checksums differ.
A missed target does not change it."""


class Selection:
    """Naming a member of a group selects its section, and narrows that group to those named."""

    def __init__(self, only: set[str], cases: list[str], simulated: bool) -> None:
        if unknown := only - {*SECTIONS, *ALLOCATORS, *cases, *WORKLOADS, *HABITS}:
            raise ValueError(f"--only does not know {', '.join(sorted(unknown))}; see --help")
        if simulated and only & {"workloads", "never-slower", *WORKLOADS, *HABITS, *ALLOCATORS.keys() - OURS}:
            raise ValueError("peers, workloads and habits need a GPU: leave out --simulate")
        only = only or ({"allocators"} if simulated else {"allocators", "workloads", "never-slower"})

        def narrow(group: Iterable[str], selected: bool) -> list[str]:
            return [name for name in group if name in only] or (list(group) if selected else [])

        compares = bool(only & {"allocators", *ALLOCATORS, *cases})
        self.allocators = narrow(OURS if simulated else ALLOCATORS, compares)
        self.cases = set(narrow(cases, compares))
        self.workloads = narrow(WORKLOADS, "workloads" in only)
        self.habits = narrow(HABITS, "never-slower" in only)
        self.tools = "tools" in only
        self.neighbours = "neighbours" in only

    def programs(self) -> set[str]:
        whole = (program_for(name, s) for name in self.workloads for s in WORKLOADS[name])
        others = ({NEIGHBOUR} if self.neighbours else set()) | ({HABITS_PROGRAM} if self.habits else set())
        return {ALLOCATORS[name].program for name in self.allocators} | set(filter(None, whole)) | others


def prepare_scripts(extra_traces: list[Path], results: Results) -> None:
    traces = [(path, "bundled") for path in BUNDLED] + [(path, "extra") for path in extra_traces]
    scripts = [(trace_name(path), origin, read_trace(path)) for path, origin in traces]
    scripts += [(name, "pattern", make()) for name, make in PATTERNS.items()]
    for name, origin, script in scripts:
        if name in results.scripts or name in CASES:
            raise ValueError(f"there is already a case called {name}: rename the trace")
        script.write(BUILD / f"{name}.script")
        results.origins[name] = origin
        results.scripts[name] = {"pairs": script.allocations, "peak_live_bytes": script.peak_live_bytes}


def expand_groups(only: set[str], results: Results) -> set[str]:
    traces = results.scripts_from(*TRACES)
    brief = [name for name in (*BRIEF, *traces) if not (results.simulated and name in PEERS)]
    groups: dict[str, Iterable[str]] = {
        "traces": traces,
        "patterns": PATTERNS,
        "loops": CASES,
        "peers": PEERS,
        "brief": brief,
    }
    return {member for name in only for member in groups.get(name, [name])}


def measure(selection: Selection, binaries: Path, results: Results, repeats: int, deadline: float) -> Iterator[str]:
    """Yields the name of each step when it is done."""
    built = compile_all(selection.programs(), binaries, results)
    yield "compiling"
    allocators = [name for name in selection.allocators if ALLOCATORS[name].program in built]
    for repeat in range(repeats if allocators else 0):
        began = time.perf_counter()
        yield from measure_repeat(repeat, allocators, selection.cases, binaries, results)
        now = time.perf_counter()
        if repeat + 1 < repeats and now + (now - began) > deadline:
            print(f"there is time for only {repeat + 1} of {repeats} repeats", file=sys.stderr)
            break
    for name in selection.habits if HABITS_PROGRAM in built else []:
        measure_habit(name, repeats, binaries, results)
        yield name
    for name in selection.workloads:
        measure_workload(name, repeats, binaries, built, results)
        yield name
    if selection.tools:
        measure_tools(binaries, results)
        yield "tools"
    if NEIGHBOUR in built:
        measure_neighbours(binaries, results)
        yield "neighbours"


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Measures cudapool beside its peers, and checks the figures against its targets.",
        epilog=NAMES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("traces", nargs="*", type=Path, metavar="TRACE", help="further traces, in RMM's CSV format")
    add("--only", default="", metavar="NAME,...", help="run only these")
    add("--repeats", type=int, default=3, metavar="N", help="how often each figure is measured (3)")
    add(
        "--seconds",
        type=float,
        default=math.inf,
        help="begin no repeat of the allocators that would end later than this",
    )
    add("--simulate", action="store_true", help="cudapool alone, on the simulated driver")
    add("--json", type=Path, default=BUILD / "results.json", help="where to save the figures")
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_args()
    deadline = time.perf_counter() + arguments.seconds
    BUILD.mkdir(exist_ok=True)
    results = Results(machine.processor(), arguments.simulate)
    try:
        prepare_scripts(arguments.traces, results)
        only = expand_groups(set(filter(None, arguments.only.split(","))), results)
        selection = Selection(only, [*results.scripts, *CASES], arguments.simulate)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not arguments.simulate and (
        selection.allocators or selection.workloads or selection.habits or selection.neighbours
    ):
        try:
            results.machine = f"{machine.use_gpu()}; {results.machine}"
        except OSError as error:
            parser.error(f"there is no GPU ({error}); --simulate measures cudapool without one")
    binaries = find_binaries()
    if arguments.simulate:
        results.machine = f"{machine.use_simulated_driver(binaries)}; {results.machine}"
    try:
        start = time.perf_counter()
        for step in measure(selection, binaries, results, arguments.repeats, deadline):
            results.save(arguments.json)
            print(f"{step}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
            start = time.perf_counter()
    finally:
        print(document(results), target_table(results).strip(), sep="\n\n")
    return 1 if results.failed else 0
