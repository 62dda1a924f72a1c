"""Tests marked `gpu` use the real frameworks. The others run under scripts/with-sim."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import cudapool
import pytest
from simulator import Simulator

os.environ["CUDAPOOL_SIM_DEVICES"] = "2"
# No other process, and no slow moment, may empty a cache that a test counts on.
_FOLDER = tempfile.TemporaryDirectory()
os.environ |= {"CUDAPOOL_CONTROL_DIR": _FOLDER.name, "CUDAPOOL_IDLE": "0"}


@pytest.fixture
def sim() -> Iterator[Simulator]:
    """Two devices, with the first current. Queued work stays pending, and a violation fails the test."""
    try:
        simulator = Simulator()
    except (OSError, AttributeError):
        pytest.skip("needs the simulated driver")
    simulator.set_device(0)
    simulator.driver.cudapool_sim_pause()
    yield simulator
    simulator.driver.cudapool_sim_resume()
    violation = simulator.driver.cudapool_sim_last_violation()
    simulator.driver.cudapool_sim_reset_violations()
    for device in (0, 1):
        cudapool.trim(device)
    assert violation == b""


def _framework(name: str) -> Any:
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs a GPU")
    return pytest.importorskip(name)


@pytest.fixture(scope="session")
def torch() -> Any:
    module = _framework("torch")
    cudapool.use_in_pytorch()
    return module


@pytest.fixture(scope="session")
def cupy() -> Any:
    module = _framework("cupy")
    cudapool.use_in_cupy()
    return module
