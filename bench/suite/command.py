"""The command line of bench/run."""

import argparse
import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import machine
from .allocators import ALLOCATORS, CASES, OURS, PEERS, TRACES, measure_allocator
from .neighbours import PROGRAM as NEIGHBOUR
from .neighbours import measure_neighbours
from .programs import BENCH, BUILD, compile_all, find_binaries
from .results import Results
from .scripts import MANY_STREAMS, PATTERNS, read_trace, trace_name
from .tables import document, target_table
from .tools import measure_tools
from .workloads import WORKLOADS, measure_workload, program_for

BUNDLED = sorted(BENCH.glob("traces/*.csv.gz"))
SECTIONS = ("allocators", "workloads", "tools", "neighbours")
BRIEF = ("cudapool", "cudapool-segments", "cudapool-segments-wait", "cudapool-wait", *PEERS, *MANY_STREAMS, "blocking")
NAMES = f"""names for --only:
  sections    {" ".join(SECTIONS)} (the last two run only if named; tools needs no GPU)
  allocators  {" ".join(ALLOCATORS)}
  cases       {" ".join([*map(trace_name, BUNDLED), *PATTERNS, *CASES])}, and each TRACE's name
  workloads   {" ".join(WORKLOADS)}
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
        if unknown := only - {*SECTIONS, *ALLOCATORS, *cases, *WORKLOADS}:
            raise ValueError(f"--only does not know {', '.join(sorted(unknown))}; see --help")
        if simulated and only & {"workloads", *WORKLOADS, *ALLOCATORS.keys() - OURS}:
            raise ValueError("peers and workloads need a GPU: leave out --simulate")
        only = only or ({"allocators"} if simulated else {"allocators", "workloads"})

        def narrow(group: Iterable[str], selected: bool) -> list[str]:
            return [name for name in group if name in only] or (list(group) if selected else [])

        compares = bool(only & {"allocators", *ALLOCATORS, *cases})
        self.allocators = narrow(OURS if simulated else ALLOCATORS, compares)
        self.cases = set(narrow(cases, compares))
        self.workloads = narrow(WORKLOADS, "workloads" in only)
        self.tools = "tools" in only
        self.neighbours = "neighbours" in only

    def programs(self) -> set[str]:
        whole = (program_for(name, s) for name in self.workloads for s in WORKLOADS[name])
        neighbour = {NEIGHBOUR} if self.neighbours else set()
        return {ALLOCATORS[name].program for name in self.allocators} | set(filter(None, whole)) | neighbour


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


def measure(
    selection: Selection, binaries: Path, results: Results, json_path: Path, repeats: int, deadline: float
) -> None:
    @contextmanager
    def step(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        results.save(json_path)
        print(f"{name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)

    with step("compiling"):
        built = compile_all(selection.programs(), binaries, results)
    # Allocators take turns, so that a slow spell of the machine does not decide one allocator's figures.
    for repeat in range(1, repeats + 1):
        began = time.perf_counter()
        for name in selection.allocators:
            if ALLOCATORS[name].program in built:
                with step(name):
                    measure_allocator(name, selection.cases, binaries, results)
        now = time.perf_counter()
        if repeat < repeats and now + (now - began) > deadline:
            print(f"there is time for only {repeat} of {repeats} repeats", file=sys.stderr)
            break
    for name in selection.workloads:
        with step(name):
            measure_workload(name, binaries, built, results)
    if selection.tools:
        with step("tools"):
            measure_tools(binaries, results)
    if NEIGHBOUR in built:
        with step("neighbours"):
            measure_neighbours(binaries, results)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Measures cudapool beside its peers, and checks the figures against its targets.",
        epilog=NAMES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("traces", nargs="*", type=Path, metavar="TRACE", help="further traces, in RMM's CSV format")
    add("--only", default="", metavar="NAME,...", help="run only these")
    add("--repeats", type=int, default=3, metavar="N", help="how often each allocator runs its cases (3)")
    add("--seconds", type=float, default=math.inf, help="begin no further repeat that would end later than this")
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
        only = set(filter(None, arguments.only.split(",")))
        if "brief" in only:
            brief = {*BRIEF, *results.scripts_from(*TRACES)}
            only = only - {"brief"} | (brief - PEERS.keys() if arguments.simulate else brief)
        selection = Selection(only, [*results.scripts, *CASES], arguments.simulate)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not arguments.simulate and (selection.allocators or selection.workloads or selection.neighbours):
        try:
            results.machine = f"{machine.use_gpu()}; {results.machine}"
        except OSError as error:
            parser.error(f"there is no GPU ({error}); --simulate measures cudapool without one")
    binaries = find_binaries()
    if arguments.simulate:
        results.machine = f"{machine.use_simulated_driver(binaries)}; {results.machine}"
    try:
        measure(selection, binaries, results, arguments.json, arguments.repeats, deadline)
    finally:
        print(document(results), target_table(results).strip(), sep="\n\n")
    return 1 if results.failed else 0
