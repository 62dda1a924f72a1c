"""The workloads section: whole programs, with and without the preload."""

import re
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from .processes import environment, explain_exit
from .programs import BENCH, BUILD, Absent, package_folder
from .results import Results

RUNS = 3
TIME_LIMIT_SECONDS = 120
FRAMEWORK_SETTINGS = ("plain", "preload", "fence", "own-cache", "own-cache+preload")
STEPS = {"step-1m": "1", "step-256m": "256"}
WORKLOADS = {
    "thrust": ("plain", "preload", "fence", "allocator"),
    "pinned": ("plain", "preload"),
    "service": ("plain", "preload", "linked", "async", "async+preload", "linked-async"),
    **dict.fromkeys(STEPS, ("async", "async+preload", "kept")),
    "cupy": FRAMEWORK_SETTINGS,
    "torch": FRAMEWORK_SETTINGS,
}


def program_for(workload: str, setting: str) -> str | None:
    """The compiled program; None for a Python framework."""
    if setting == "allocator":
        return "thrust_pooled"
    if workload == "service":
        return "service_linked" if setting.startswith("linked") else "service"
    return {"thrust": "thrust_pipeline", "pinned": "pinned_loop", **dict.fromkeys(STEPS, "async_step")}.get(workload)


def arguments_for(workload: str, setting: str) -> list[str]:
    if workload in STEPS:
        return [STEPS[workload], *(["kept"] if setting == "kept" else [])]
    return ["async"] if "async" in setting else []


class Run:
    """One process of a workload. It is killed if it outlasts the time limit."""

    def __init__(self, workload: str, setting: str, binaries: Path, cleanup: ExitStack) -> None:
        self.workload, self.setting = workload, setting
        settings = {"CUDAPOOL_FREE": "fence"} if setting == "fence" else {}
        if setting.endswith(("preload", "fence")):
            settings["LD_PRELOAD"] = str(binaries / "libcudapool_preload.so")
        if program := program_for(workload, setting):
            command = [str(BUILD / program), *arguments_for(workload, setting)]
        else:
            command = [sys.executable, str(BENCH / "workloads/uncached.py"), workload, "--wait"]
            command += ["--own-cache"] if setting.startswith("own-cache") else []
        self.stderr = cleanup.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            env=environment(settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stderr,
            text=True,
        )
        watchdog = threading.Timer(TIME_LIMIT_SECONDS, self.process.kill)
        watchdog.start()
        cleanup.callback(watchdog.cancel)
        cleanup.callback(self.process.kill)

    def await_warm_up(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            if line == "ready\n":
                return

    def finish(self, results: Results) -> None:
        output, _ = self.process.communicate("\n")
        report = re.search(r"checksum (\S+) seconds (\S+)", output)
        self.stderr.seek(0)
        errors = self.stderr.read()
        # The loader only warns when it cannot load the preload, and then runs the program without it.
        if self.process.returncode or not report or "cannot be preloaded" in errors:
            results.failed[f"{self.workload} {self.setting}"] = explain_exit(self.process.returncode, errors)
            return
        checksums = results.checksums.setdefault(self.workload, {})
        checksums.setdefault(self.setting, []).append(report[1])
        seconds = results.seconds.setdefault(self.workload, {})
        seconds.setdefault(self.setting, []).append(float(report[2]))


def compare_checksums(workload: str, results: Results) -> None:
    settings = results.checksums.get(workload, {})
    if len({checksum for runs in settings.values() for checksum in runs}) > 1:
        found = "; ".join(f"{setting} gave {', '.join(sorted(set(runs)))}" for setting, runs in settings.items())
        results.failed[f"{workload} checksums"] = f"they differ: {found}"


def measure_workload(workload: str, binaries: Path, built: set[str], results: Results) -> None:
    """Settings take turns, so that a drift of the machine falls on all alike."""
    is_framework = program_for(workload, "plain") is None
    if is_framework:
        try:
            package_folder(workload)
        except Absent as reason:
            results.absent[workload] = str(reason)
            return
    for _ in range(RUNS):
        settings = [s for s in WORKLOADS[workload] if f"{workload} {s}" not in results.failed]
        with ExitStack() as cleanup:
            if is_framework:
                # Importing takes longer than the work. All import at once; each is timed alone.
                runs = [Run(workload, setting, binaries, cleanup) for setting in settings]
                for run in runs:
                    run.await_warm_up()
                for run in runs:
                    run.finish(results)
            else:
                for setting in settings:
                    if program_for(workload, setting) in built:
                        Run(workload, setting, binaries, cleanup).finish(results)
    compare_checksums(workload, results)
