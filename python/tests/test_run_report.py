"""`cudapool run --report`, on the simulated driver."""

import json
import signal
import subprocess
import sys

import pytest
from cudapool._paths import COMMAND

ALLOCATE = """
import ctypes, os, subprocess, sys
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), driver.cuCtxSetCurrent(context)
def allocate(mib):
    driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mib << 20))
"""


def run(folder, program, *flags, page="job.html"):
    (folder / "job.py").write_text(ALLOCATE + program)
    command = [COMMAND, "run", "--simulate", "--report", page, *flags, "--", sys.executable, "job.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


def budgets(folder):
    data = (folder / "job.html").read_text().split('type="application/json">')[1].split("</script>")[0]
    return json.loads(data)["memories"]


def test_a_crash_leaves_a_page_that_says_what_refused_the_last_request(tmp_path):
    ended = run(tmp_path, "allocate(48)\nallocate(32)\nos.kill(os.getpid(), 9)", "--limit=64M", "--skip-frame=allocate")
    assert ended.returncode == -signal.SIGKILL
    (budget,) = budgets(tmp_path)
    assert budget["at_peak"]["call_sites"] == [{"call_site": "<module> (job.py:7)", "bytes": 48 << 20, "blocks": 1}]
    assert budget["failures"][0]["reason"].startswith("it would pass the limit of 64.00 MiB (CUDAPOOL_LIMIT)")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.html", "job.py"]


@pytest.mark.parametrize("flags", [[], ["--trace", "t.csv"], ["--trace", "t[%p].csv"]])
def test_the_page_has_each_process_of_this_run(tmp_path, flags):
    program = "allocate(len(sys.argv))\nif len(sys.argv) < 3: subprocess.run([sys.executable, *sys.argv, 'child'])"
    for _ in range(2):
        assert run(tmp_path, program, *flags).returncode == 0
        assert sorted(budget["peak_live_bytes"] >> 20 for budget in budgets(tmp_path)) == [1, 2, 3]


def test_a_page_that_cannot_be_made_is_an_error(tmp_path):
    early = run(tmp_path, "print('ran')", page="missing/job.html")
    assert (early.returncode, early.stdout) == (2, "") and "cannot write missing/job.html" in early.stderr
    for status, expected in [(0, 2), (7, 7)]:
        idle = run(tmp_path, f"sys.exit({status})")
        assert idle.returncode == expected and "nothing was traced" in idle.stderr


def test_a_program_that_calls_the_library_itself_gets_a_page_and_no_complaint(tmp_path):
    call = "library().pool_malloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1000))"
    ended = run(tmp_path, f"from cudapool._library import library\n{call}")
    assert ended.stderr == "cudapool: wrote job.html\n"
    assert budgets(tmp_path)[0]["peak_live_bytes"] == 1000
