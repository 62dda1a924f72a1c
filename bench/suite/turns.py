"""The allocators section. Every allocator has a process, and for each case they take turns, one at a time."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .allocators import (
    ALLOCATORS,
    CASES,
    LIMIT_OVER_LIVE,
    THREADED,
    TRACE_FILE,
    TRACES,
    TURN_ORDER,
    expected_bytes,
    is_limited,
)
from .processes import Child, alternately, preloaded
from .programs import BUILD
from .results import Failure, Figures, Results
from .slices import Ended, Paused, play

CALLS_BEFORE_CASES = 2


class Harness:
    """An allocator's process. A case that fails ends it, since it may leave blocks behind; the next gets a new one."""

    def __init__(self, name: str, settings: dict[str, str], time_limit: int, cleanup: ExitStack) -> None:
        self.name, self.settings, self.time_limit, self.cleanup = name, settings, time_limit, cleanup
        self.measured: dict[str, Figures] = {}
        self.start()

    def start(self) -> None:
        command = [str(BUILD / ALLOCATORS[self.name].program)]
        self.child = self.cleanup.enter_context(Child(command, self.settings, self.time_limit))
        self.is_ready = False

    def await_start(self) -> None:
        if self.child.process.returncode is not None:
            self.start()
        if not self.is_ready:
            self.child.read("ready")
            self.is_ready = True

    def run_slice(self, case: str, argument: str, cores: set[int]) -> Paused | Ended:
        """Begins a case, or goes on with it."""
        self.await_start()
        os.sched_setaffinity(self.child.process.pid, cores)
        self.child.write(argument)
        line = self.child.read(("{", "paused "))
        if line.startswith("paused "):
            return Paused(*map(int, line.split()[1:]))
        if "LD_PRELOAD" in self.settings and not self.measured:
            self.require_one_pool()
        self.measured[case] = json.loads(line)
        return Ended(self.measured[case].get("held_bytes", 0))

    def require_one_pool(self) -> None:
        maps = Path(f"/proc/{self.child.process.pid}/maps").read_text()
        copies = set(re.findall(r"/.*/libcudapool\.so.*", maps))
        if len(copies) != 1 or "/libcudapool_preload.so" not in maps:
            raise Failure(f"it should have the preload and one libcudapool.so, and has {sorted(copies)}")


@dataclass
class Turn:
    """An allocator's run of one case."""

    harness: Harness
    case: str
    cores: set[int]
    results: Results

    @property
    def expected_bytes(self) -> float:
        return expected_bytes(self.harness.name, self.case, self.results)

    def play_slice(self) -> Paused | Ended:
        argument = f"{BUILD}/{self.case}.script" if self.case in self.results.scripts else self.case
        with self.results.noting_failure(f"{self.harness.name} {self.case}"):
            return self.harness.run_slice(self.case, argument, self.cores)
        return Ended(0)


def ordered_cases(results: Results) -> list[str]:
    """The smallest trace is first, so that no allocator can gain by remembering a higher peak."""
    traces = sorted(results.scripts_from(*TRACES), key=lambda trace: results.scripts[trace]["peak_live_bytes"])
    return [*traces, *results.scripts_from("pattern"), *CASES]


def settings_for(name: str, case: str, binaries: Path, results: Results) -> dict[str, str] | None:
    """None if this allocator does not run this case."""
    allocator = ALLOCATORS[name]
    if case not in (*results.scripts_from(*allocator.origins), *allocator.cases):
        return None
    if name == "cudapool-limited":
        limit = LIMIT_OVER_LIVE[results.origins[case]] * results.scripts[case]["peak_live_bytes"]
        return {"CUDAPOOL_LIMIT": str(int(limit))} if is_limited(case, results) else None
    return allocator.settings | (preloaded(binaries) if allocator.is_preloaded else {})


def count_lost_rows(cases: list[Figures]) -> None:
    """Compares the rows in the trace with the calls that the harness made."""
    rows = 0
    if TRACE_FILE.exists():
        with TRACE_FILE.open("rb") as trace:
            rows = sum(1 for _ in trace) - 1
        TRACE_FILE.unlink()
    calls = CALLS_BEFORE_CASES + sum(figures["calls"] for figures in cases)
    for figures in cases:
        figures["lost_rows"] = abs(calls - rows)


class Repeat:
    """Processes start and end together: a context that came or went during a turn would change its free bytes."""

    def __init__(self, index: int, binaries: Path, results: Results, cleanup: ExitStack) -> None:
        self.index, self.binaries, self.results, self.cleanup = index, binaries, results, cleanup
        self.harnesses: dict[str, Harness] = {}
        self.turns: dict[str, list[Harness]] = {}

    def start(self, names: list[str], cases: set[str]) -> None:
        order = [name for name in alternately(TURN_ORDER, self.index) if name in names]
        order = [name for name in order if self.index == 0 or ALLOCATORS[name].is_repeated]
        time_limit = 300 if self.results.simulated else 30
        for case in (case for case in ordered_cases(self.results) if case in cases):
            for name in order:
                if (settings := settings_for(name, case, self.binaries, self.results)) is not None:
                    key = f"{name} {settings}"
                    if key not in self.harnesses:
                        self.harnesses[key] = Harness(name, settings, time_limit, self.cleanup)
                    self.turns.setdefault(case, []).append(self.harnesses[key])
        for harness in self.harnesses.values():
            with self.results.noting_failure(f"{harness.name} at start"):
                harness.await_start()

    def measure(self, case: str) -> None:
        # A virtual machine's cores differ in speed at any one moment, so lone threads all get the same one.
        cores = sorted(os.sched_getaffinity(0), reverse=True)
        allowed = set(cores) if case in THREADED else {cores[self.index % len(cores)]}
        started = (harness for harness in self.turns[case] if f"{harness.name} at start" not in self.results.failed)
        play([Turn(harness, case, allowed, self.results) for harness in started])

    def finish(self) -> None:
        running = [harness for harness in self.harnesses.values() if harness.child.process.returncode is None]
        for harness in running:
            harness.child.close_input()
        for harness in running:
            with self.results.noting_failure(f"{harness.name} at exit"):
                harness.child.finish()
        for harness in self.harnesses.values():
            if "CUDAPOOL_TRACE" in harness.settings:
                count_lost_rows(list(harness.measured.values()))
            for case, figures in harness.measured.items():
                self.results.add(harness.name, case, figures)


def measure_repeat(index: int, names: list[str], cases: set[str], binaries: Path, results: Results) -> Iterator[str]:
    """Yields the name of each step when it is done."""
    with ExitStack() as cleanup:
        repeat = Repeat(index, binaries, results, cleanup)
        repeat.start(names, cases)
        yield "starting"
        for case in repeat.turns:
            repeat.measure(case)
            yield case
        repeat.finish()
    yield "ending"
