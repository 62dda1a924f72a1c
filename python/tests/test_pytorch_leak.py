"""The report names the line of a PyTorch program that leaks, on a GPU."""

import pytest
from traced import check_the_leak_is_found

pytestmark = pytest.mark.gpu


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("flags", [["--plug-ins"], []], ids=["plug-in", "preload"])
def test_the_first_growing_call_site_is_the_leaking_line(tmp_path, flags):
    check_the_leak_is_found(tmp_path / "trace.csv", flags)
