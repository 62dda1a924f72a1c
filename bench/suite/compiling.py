"""Compiles the programs that are measured, in parallel, unless they are up to date."""

import hashlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .programs import BENCH, BUILD, ROOT, Absent, compile_command
from .results import Results


def fingerprint(command: list[str], machine: str) -> str:
    """Sources count by their contents, since copying a checkout changes their times. Tools count by their times."""
    sources = [Path(word) for word in command if word.endswith((".cpp", ".cu"))]
    if sources[0].parent.name == "allocators":
        sources += BENCH.glob("harness/*.hpp")
    if f"-I{ROOT}/include" in command:
        sources += ROOT.glob("include/**/*.h*")
    installed = [shutil.which(command[0]), *(w.removeprefix("-isystem") for w in command if w.startswith("-isystem"))]
    times = [os.path.getmtime(path) for path in installed if path and os.path.exists(path)]
    contents = [source.read_bytes() for source in sorted(sources)]
    return hashlib.sha256(repr((command, machine, times, contents)).encode()).hexdigest()


def compile_program(program: str, binaries: Path, results: Results) -> bool:
    output, stamp = BUILD / program, BUILD / f"{program}.fingerprint"
    try:
        command = [*compile_command(program, binaries), "-o", str(output)]
    except Absent as reason:
        results.absent[program] = str(reason)
        return False
    wanted = fingerprint(command, results.machine)
    if output.exists() and stamp.exists() and stamp.read_text() == wanted:
        return True
    stamp.unlink(missing_ok=True)
    compiler = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if compiler.returncode:
        results.failed[f"compiling {program}"] = compiler.stderr[:2000]
        return False
    stamp.write_text(wanted)
    return True


def compile_all(programs: set[str], binaries: Path, results: Results) -> set[str]:
    """Compiles into BUILD, and returns the programs that are there."""
    with ThreadPoolExecutor(os.cpu_count()) as workers:
        jobs = {name: workers.submit(compile_program, name, binaries, results) for name in sorted(programs)}
    return {name for name, job in jobs.items() if job.result()}
