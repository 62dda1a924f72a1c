"""The tools section: `cudapool report` and `replay --simulate` on long traces. Needs no GPU."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from .processes import environment, explain_exit
from .results import Results

ROWS = {"1M": 1_000_000, "10M": 10_000_000}


def write_trace(path: Path, rows: int) -> None:
    """A thousand live blocks of 256 B to 16 MiB; a random one is replaced every 10 microseconds."""
    draws = random.Random(1)
    sizes: dict[int, int] = {}
    with path.open("w") as trace:
        trace.write("Thread,Time,Action,Pointer,Size,Stream\n")
        for step in range(rows // 2):
            seconds, micros = divmod(step * 10, 1_000_000)
            when = f"1,00:{seconds // 60:02}:{seconds % 60:02}.{micros:06}"
            pointer = draws.randrange(1, 1001) << 24
            if pointer in sizes:
                trace.write(f"{when},free,{pointer:#x},{sizes[pointer]},0\n")
            sizes[pointer] = int(2 ** draws.uniform(8, 24))
            trace.write(f"{when},allocate,{pointer:#x},{sizes[pointer]},0\n")


def measure_tool(command: list[str], length: str, results: Results) -> None:
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment({}), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    figures = {"seconds": time.perf_counter() - start, "resident_bytes": usage.ru_maxrss * 1024}
    if status:
        reason = explain_exit(os.waitstatus_to_exitcode(status), errors)
        results.failed[f"{command[1]} {length}"] = reason
    else:
        results.tools.setdefault(command[1], {})[length] = figures


def measure_tools(binaries: Path, results: Results) -> None:
    cudapool = str(binaries / "cudapool")
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder, "trace.csv"), Path(folder, "report.html")
        for length, rows in ROWS.items():
            write_trace(trace, rows)
            measure_tool([cudapool, "replay", str(trace), "--simulate"], length, results)
            measure_tool([cudapool, "report", str(trace), "-o", str(page)], length, results)
            if figures := results.tools.get("report", {}).get(length):
                figures["page_bytes"] = page.stat().st_size
