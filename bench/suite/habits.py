"""The never-slower section: small programs with ordinary habits, run plainly and under the preload."""

import time
from contextlib import ExitStack
from pathlib import Path

from .processes import Child, alternately, preloaded
from .programs import BUILD
from .results import Failure, Results
from .workloads import compare_checksums, read_report

PROGRAM = "habits"
EXIT_AT_ONCE = "exit-at-once"
HABITS = (
    "growing-buffer",
    "growing-buffer-async",
    "unique-sizes",
    "managed-filled",
    "managed-tiny",
    "pinned-once",
    "arrays-3d",
    "launches",
    "mem-get-info",
    EXIT_AT_ONCE,
)
SETTINGS = ("plain", "preload")


class Run:
    """One process, in three stages. Its wall time is their sum, and so leaves out the other process's turns."""

    def __init__(self, habit: str, settings: dict[str, str], cleanup: ExitStack) -> None:
        self.habit, self.settings, self.cleanup = habit, settings, cleanup
        self.wall_seconds = 0.0

    def start(self) -> None:
        self.child = self.cleanup.enter_context(Child([str(BUILD / PROGRAM), self.habit], self.settings))
        if self.habit == EXIT_AT_ONCE:
            self.child.close_input()
        self.child.read("ready")

    def work(self) -> None:
        if self.habit != EXIT_AT_ONCE:
            self.child.write("")
        self.checksum, self.seconds = read_report(self.child)

    def end(self) -> None:
        self.child.finish()


def measure_pair(habit: str, order: list[str], binaries: Path, results: Results) -> None:
    """The processes take turns at each stage, so that the two habits run back to back."""
    stages = (Run.start, Run.work, Run.end)
    turns = [(setting, stage) for stage in stages for setting in order]
    if habit == EXIT_AT_ONCE:
        turns = [(setting, stage) for setting in order for stage in stages]
    with ExitStack() as cleanup:
        runs = {setting: Run(habit, preloaded(binaries) if setting == "preload" else {}, cleanup) for setting in order}
        for setting, stage in turns:
            start = time.perf_counter()
            try:
                stage(runs[setting])
            except Failure as failure:
                results.failed[f"{habit} {setting}"] = str(failure)
                return
            runs[setting].wall_seconds += time.perf_counter() - start
    for setting, run in runs.items():
        results.checksums.setdefault(habit, {}).setdefault(setting, []).append(run.checksum)
        figures = {"seconds": run.seconds, "wall_seconds": run.wall_seconds}
        results.habits.setdefault(habit, {}).setdefault(setting, []).append(figures)


def measure_habit(habit: str, repeats: int, binaries: Path, results: Results) -> None:
    for repeat in range(repeats):
        if not any(f"{habit} {setting}" in results.failed for setting in SETTINGS):
            measure_pair(habit, alternately(SETTINGS, repeat), binaries, results)
    compare_checksums(habit, results)
