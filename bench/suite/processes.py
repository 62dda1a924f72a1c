"""What all measured processes share: a clean environment, and a way to explain their end."""

import os
import signal

SETTINGS_THAT_SKEW = ("CUDAPOOL_", "PYTORCH_", "BENCH_", "LD_PRELOAD")


def environment(settings: dict[str, str]) -> dict[str, str]:
    """The caller's environment with every allocator at its defaults, and then these settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(SETTINGS_THAT_SKEW) or name.startswith("CUDAPOOL_SIM_")
    }
    return inherited | settings


def explain_exit(status: int, stderr: str) -> str:
    if status == -signal.SIGALRM:
        return "it ran out of time"
    ending = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return f"{ending}: {stderr.strip()[-600:]}"
