"""The workloads section: whole programs, with and without the preload."""

import sys
from contextlib import ExitStack
from pathlib import Path

from .processes import Child, alternately, preloaded
from .programs import BENCH, BUILD, Absent, package_folder
from .results import Results

FRAMEWORK_SETTINGS = ("plain", "preload", "fence", "own-cache", "own-cache+preload")
STEPS = {"step-1m": "1", "step-256m": "256"}
WORKLOADS = {
    "thrust": ("plain", "preload", "fence", "allocator"),
    "pinned": ("plain", "preload"),
    "service": ("plain", "preload", "fence", "linked", "async", "async+preload", "linked-async"),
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


def start(workload: str, setting: str, binaries: Path) -> Child:
    settings = {"CUDAPOOL_FREE": "fence"} if setting == "fence" else {}
    if setting.endswith(("preload", "fence")):
        settings |= preloaded(binaries)
    if program := program_for(workload, setting):
        return Child([str(BUILD / program), *arguments_for(workload, setting)], settings)
    command = [sys.executable, str(BENCH / "workloads/uncached.py"), workload, "--wait"]
    return Child(command + (["--own-cache"] if setting.startswith("own-cache") else []), settings)


def read_report(child: Child) -> tuple[str, float]:
    _, checksum, _, seconds, *_ = child.read("checksum ").split()
    return checksum, float(seconds)


def record(workload: str, setting: str, child: Child, results: Results) -> None:
    with results.noting_failure(f"{workload} {setting}"):
        child.write("")
        checksum, seconds = read_report(child)
        child.finish()
        results.checksums.setdefault(workload, {}).setdefault(setting, []).append(checksum)
        results.seconds.setdefault(workload, {}).setdefault(setting, []).append(seconds)


def compare_checksums(workload: str, results: Results) -> None:
    settings = results.checksums.get(workload, {})
    if len({checksum for runs in settings.values() for checksum in runs}) > 1:
        found = "; ".join(f"{setting} gave {', '.join(sorted(set(runs)))}" for setting, runs in settings.items())
        results.failed[f"{workload} checksums"] = f"they differ: {found}"


def measure_workload(workload: str, repeats: int, binaries: Path, built: set[str], results: Results) -> None:
    """Settings take turns, so that a drift of the machine falls on all alike."""
    is_framework = program_for(workload, "plain") is None
    if is_framework:
        try:
            package_folder(workload)
        except Absent as reason:
            results.absent[workload] = str(reason)
            return
    for repeat in range(repeats):
        settings = [s for s in alternately(WORKLOADS[workload], repeat) if f"{workload} {s}" not in results.failed]
        with ExitStack() as cleanup:
            if is_framework:
                # Importing takes longer than the work. All import at once; each is timed alone.
                children = {s: cleanup.enter_context(start(workload, s, binaries)) for s in settings}
                for setting, child in children.items():
                    with results.noting_failure(f"{workload} {setting}"):
                        child.read("ready")
                for setting, child in children.items():
                    if child.process.returncode is None:
                        record(workload, setting, child, results)
            else:
                for setting in settings:
                    if program_for(workload, setting) in built:
                        record(workload, setting, cleanup.enter_context(start(workload, setting, binaries)), results)
    compare_checksums(workload, results)
