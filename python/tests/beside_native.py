"""Runs the programs of pytorch_programs.py on PyTorch's own allocator and on the pool."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def _run(side, group):
    command = [sys.executable, Path(__file__).with_name("pytorch_programs.py"), side, *group]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    lines = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith('{"program"')]
    missing = {"error": f"the process ended with status {ended.returncode}\n{ended.stderr[-3000:]}"}
    outcomes = {(side, name): missing for name in group} | {(side, line["program"]): line for line in lines}
    # A crash at the exit counts against the last program.
    return outcomes | ({(side, group[-1]): missing} if ended.returncode else {})


class Results:
    def __init__(self, groups):
        """The programs of a group share a process, since PyTorch takes seconds to start."""
        with ThreadPoolExecutor(2 * len(groups)) as threads:
            runs = [threads.submit(_run, side, group) for side in ("native", "pooled") for group in groups]
        self._outcomes = {key: outcome for run in runs for key, outcome in run.result().items()}

    def of(self, side, name):
        outcome = self._outcomes[side, name]
        assert "error" not in outcome, f"{side}: {outcome['error']}"
        return outcome["result"]
