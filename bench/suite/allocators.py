"""The allocators section: which allocator runs which case, and in which process."""

import json
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from .processes import environment, explain_exit
from .programs import BUILD
from .results import Figures, Results

HANDOFFS = ("handoff", "handoff-4m")
COMMON_CASES = ("same-size", "mixed", "threads-1", "threads-8", *HANDOFFS)
BLOCKING_CASES = ("blocking", "array")
CASES = (*COMMON_CASES, *BLOCKING_CASES, "live-1k", "live-1m")
TRACES = ("bundled", "extra")
TRACE_FILE = BUILD / "traced.csv"
# The tight limit, as a multiple of a trace's peak of live bytes. It is not tried on a tiny trace.
LIMIT_OVER_LIVE = {"bundled": 1.03, "extra": 1.05}
SMALLEST_LIMITED_TRACE = 256 << 20


@dataclass(frozen=True)
class Allocator:
    program: str
    settings: dict[str, str] = field(default_factory=dict)
    cases: tuple[str, ...] = COMMON_CASES
    origins: tuple[str, ...] = (*TRACES, "pattern")
    # An emptied cudapool may still remember its peak, so each of its footprints is measured in a
    # new process. So are cudaMallocAsync's, whose cold pass it is compared with.
    isolated: bool = False


EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
OURS = {
    "cudapool": Allocator("cudapool", cases=CASES, isolated=True),
    "cudapool-segments": Allocator("cudapool", {"CUDAPOOL_BACKING": "segments"}, (), isolated=True),
    "cudapool-segments-wait": Allocator(
        "cudapool", {"CUDAPOOL_BACKING": "segments", "CUDAPOOL_FREE": "wait"}, (), isolated=True
    ),
    "cudapool-wait": Allocator("cudapool", {"CUDAPOOL_FREE": "wait"}, BLOCKING_CASES, ()),
    "cudapool-limited": Allocator("cudapool", {}, (), TRACES, isolated=True),
    "cudapool-traced": Allocator("cudapool", {"CUDAPOOL_TRACE": str(TRACE_FILE)}, ("threads-1", "threads-8"), ()),
}
PEERS = {
    "cudaMalloc": Allocator("cuda_malloc", {}, (*COMMON_CASES, *BLOCKING_CASES), TRACES),
    "cudaMallocAsync": Allocator("cuda_async", isolated=True),
    "cub": Allocator("cub"),
    "rmm-pool": Allocator("rmm"),
    "rmm-arena": Allocator("rmm", {"BENCH_RMM_ARENA": "1"}, origins=TRACES),
    "pytorch": Allocator("pytorch"),
    "pytorch-expandable": Allocator("pytorch", EXPANDABLE),
}
FLOOR = {"queries-only": Allocator("queries", {}, ("same-size", "mixed"), TRACES)}
# The peer's own program, with the preload under it.
PRELOADED = {"cudaMallocAsync+preload": Allocator("cuda_async", origins=TRACES, isolated=True)}
ALLOCATORS = OURS | PRELOADED | FLOOR | PEERS


def is_limited(script: str, results: Results) -> bool:
    return results.scripts[script]["peak_live_bytes"] >= SMALLEST_LIMITED_TRACE


def run_cases(name: str, cases: list[str], settings: dict[str, str], results: Results) -> dict[str, Figures]:
    """Runs the cases in one process, and what remains after a failure in another."""
    measured: dict[str, Figures] = {}
    time_limit = "300" if results.simulated else "15"
    while cases:
        arguments = [f"{BUILD}/{case}.script" if case in results.scripts else case for case in cases]
        harness = subprocess.run(
            [str(BUILD / ALLOCATORS[name].program), time_limit, *arguments],
            env=environment(settings),
            capture_output=True,
            text=True,
            check=False,
        )
        reports = [json.loads(line) for line in harness.stdout.splitlines() if line.startswith("{")]
        measured.update(zip(cases, reports, strict=False))
        if harness.returncode:
            culprit = cases[len(reports)] if len(reports) < len(cases) else "at exit"
            results.failed[f"{name} {culprit}"] = explain_exit(harness.returncode, harness.stderr)
        cases = cases[len(reports) + 1 :]
    return measured


def count_lost_rows(cases: list[Figures]) -> None:
    """Compares the rows in the trace with the calls that the harness made."""
    rows = 0
    if TRACE_FILE.exists():
        with TRACE_FILE.open("rb") as trace:
            rows = sum(1 for _ in trace) - 1
        TRACE_FILE.unlink()
    calls = sum(figures["calls"] for figures in cases)
    for figures in cases:
        figures["lost_rows"] = abs(calls - rows)


def measure_allocator(name: str, wanted_cases: set[str], binaries: Path, results: Results) -> None:
    allocator = ALLOCATORS[name]
    if name in PRELOADED:
        allocator = replace(allocator, settings={"LD_PRELOAD": str(binaries / "libcudapool_preload.so")})
    cases = [*results.scripts_from(*allocator.origins), *allocator.cases]
    cases = [case for case in cases if case in wanted_cases]
    alone = [case for case in cases if case in results.scripts or case in HANDOFFS]
    alone = alone if allocator.isolated else []
    measured: dict[str, Figures] = {}
    for case in alone:
        settings = dict(allocator.settings)
        if name == "cudapool-limited":
            if not is_limited(case, results):
                continue
            limit = LIMIT_OVER_LIVE[results.origins[case]] * results.scripts[case]["peak_live_bytes"]
            settings["CUDAPOOL_LIMIT"] = str(int(limit))
        measured |= run_cases(name, [case], settings, results)
    measured |= run_cases(name, [case for case in cases if case not in alone], allocator.settings, results)
    if "CUDAPOOL_TRACE" in allocator.settings:
        count_lost_rows(list(measured.values()))
    for case, figures in measured.items():
        results.add(name, case, figures)
