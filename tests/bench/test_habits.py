"""The never-slower section, with a script standing in for the CUDA program."""

import re
import subprocess
from pathlib import Path

import pytest
from suite import habits
from suite.programs import BENCH
from suite.results import Results
from suite.tables import document
from suite.targets import habit_targets

PROGRAM = """#!/bin/sh
note() {{ echo "$1-${{LD_PRELOAD:+pre}}" >> {log}; }}
note start; echo ready; read _
note work; {work}; read _
note end
"""


def measure(habit: str, work: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> tuple[Results, str]:
    program, log = folder / habits.PROGRAM, folder / "log"
    program.write_text(PROGRAM.format(log=log, work=work))
    program.chmod(0o755)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", folder / "libcudapool_preload.so"], check=True)
    monkeypatch.setattr(habits, "BUILD", folder)
    results = Results("no GPU", False)
    habits.measure_habit(habit, 2, folder, results)
    return results, " ".join(log.read_text().split())


def verdicts(results: Results) -> list[tuple[float, str]]:
    return [(target.measured, target.verdict) for target in habit_targets(results) if target.measured]


def test_the_settings_take_turns_and_the_habit_is_judged(tmp_path, monkeypatch):
    results, log = measure("launches", "echo checksum 7 seconds 1${LD_PRELOAD:+.04}", tmp_path, monkeypatch)
    assert log == "start- start-pre work- work-pre end- end-pre start-pre start- work-pre work- end-pre end-"
    assert not results.failed
    assert verdicts(results) == [(1.04, "MISSED")]
    assert re.search(r"launches +\| 1000.0 +\| 1040.0 +\| 1.040", document(results))


def test_an_exit_at_once_runs_through_and_is_judged_by_wall_time(tmp_path, monkeypatch):
    work = "sleep 0${LD_PRELOAD:+.5}; echo checksum 7 seconds 1"
    results, log = measure(habits.EXIT_AT_ONCE, work, tmp_path, monkeypatch)
    assert log.startswith("start- work- end- start-pre work-pre end-pre")
    assert [verdict for _, verdict in verdicts(results)] == ["MISSED"]


@pytest.mark.parametrize(
    ("work", "failure"),
    [("echo checksum 7${LD_PRELOAD:+1} seconds 1", "launches checksums"), ("exit 3", "launches plain")],
)
def test_failures(work, failure, tmp_path, monkeypatch):
    results, _ = measure("launches", work, tmp_path, monkeypatch)
    assert list(results.failed) == [failure]


def test_the_suite_runs_every_habit_of_the_program():
    source = (BENCH / "workloads/habits.cu").read_text()
    assert tuple(re.findall(r'^ +\{"([\w-]+)",', source, re.MULTILINE)) == habits.HABITS
