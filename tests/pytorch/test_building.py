"""Getting the adapter, and doing without it."""

import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from conftest import RELEASES
from cudapool import _adapter
from processes import run, start

USE = "import cudapool, torch; cudapool.use_in_pytorch(); print(torch.cuda.get_allocator_backend())"


@pytest.mark.parametrize(("release", "version"), [("oldest", _adapter.OLDEST), ("newest", _adapter.NEWEST)])
def test_it_compiles_with_no_warning(release, version):
    (torch,) = metadata.distributions(name="torch", path=[str(RELEASES / release)])
    assert torch.version.startswith(f"{version}.")
    assert version in (Path(__file__).parents[2] / "docs/python.md").read_text()
    command = _adapter.compile_command(RELEASES / release / "torch")
    subprocess.run([*command, "-Wall", "-Wextra", "-Werror", "-fsyntax-only"], check=True)


def test_ranks_that_start_at_once_build_it_once(tmp_path):
    compiler = tmp_path / "counting c++"
    compiler.write_text(f'#!/bin/sh\necho >> "{tmp_path}/builds"\nexec c++ "$@" -O0\n')
    compiler.chmod(0o755)
    ranks = [start(USE, CXX=f"'{compiler}'", XDG_CACHE_HOME=str(tmp_path)) for _ in range(3)]
    assert [rank.communicate(timeout=300)[0] for rank in ranks] == ["cudapool\n"] * 3
    assert (tmp_path / "builds").read_text() == "\n"


def test_the_command_builds_it_for_a_machine_with_no_compiler():
    (path,), _ = run("import sys; from cudapool._commands import *; sys.argv += ['--user']; build_adapter()")
    assert Path(path).is_file()
    assert run(USE, CXX="absent")[0] == ["cudapool"]


@pytest.mark.parametrize("compiler", ["c++", "absent"])
def test_choosing_the_plug_in_starts_no_driver(compiler, tmp_path):
    cache = {} if compiler == "c++" else {"XDG_CACHE_HOME": str(tmp_path)}
    program = f"""{USE}
import ctypes, os
print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())), flush=True)
if os.fork() == 0:
    print(torch.tensor([7]).cuda().item(), flush=True)
    os._exit(0)
os.wait()"""
    not_initialized = "3"
    assert run(program, CXX=compiler, **cache)[0][1:] == [not_initialized, "7"]


@pytest.mark.parametrize(("compiler", "cause"), [("absent", "no C++ compiler called absent"), ("false", "2.11")])
def test_without_it_statistics_work_and_one_warning_says_what_does_not(compiler, cause, tmp_path):
    program = f"""{USE}
cudapool.use_in_pytorch()
for module in torch.cuda, torch.accelerator:
    tensor = torch.empty(1 << 20, device="cuda")
    print(module.memory_allocated(), module.memory_reserved() >= 4 << 20)
    del tensor
    print(module.max_memory_allocated())
    module.empty_cache(), module.reset_peak_memory_stats(), module.reset_accumulated_memory_stats()
    print(module.max_memory_reserved(), module.memory_stats()["allocation.all.freed"])
assert "Allocated memory" in torch.cuda.memory_summary()"""
    output, errors = run(program, CXX=compiler, XDG_CACHE_HOME=str(tmp_path))
    assert output == ["pluggable", *["4194304", "True", "4194304", "0", "0"] * 2]
    assert errors.count("without the adapter") == 1
    assert cause in errors and "cudapool-build-adapter" in errors
