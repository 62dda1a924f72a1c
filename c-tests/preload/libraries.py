"""Uses NVIDIA's libraries through PyTorch. What it prints must not depend on the preload.

Usage: libraries.py {uncached,graph,crowded}
"""

import importlib
import os
import sys
from typing import Any

SKIPPED = 77


def load_torch() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        sys.exit(SKIPPED)
    if not torch.cuda.is_available():
        sys.exit(SKIPPED)
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    return torch


def show(label: str, tensor: Any) -> None:
    print(f"{label} {tensor.abs().double().sum().item():.6g}")


def use_each_library(torch: Any) -> None:
    for side in (96, 257, 96):
        matrix = torch.randn(side, side, device="cuda")
        product = matrix @ matrix.T + side * torch.eye(side, device="cuda")
        show("cuBLAS", product)
        show("cuFFT", torch.view_as_real(torch.fft.rfft2(matrix)))
        show("cuSOLVER", torch.linalg.cholesky(product))
        layer = torch.nn.Conv2d(3, 8, 3).cuda()
        layer(torch.randn(2, 3, side, side, device="cuda")).square().mean().backward()
        show("cuDNN", layer.weight.grad)


def replay_a_graph(torch: Any) -> None:
    matrix = torch.randn(256, 256, device="cuda")
    show("eager", matrix @ matrix)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (matrix @ matrix).relu()
    for _ in range(3):
        matrix.add_(1)
        graph.replay()
        show("replayed", result)


def start_the_libraries_on_a_full_cache(torch: Any) -> None:
    """Takes and frees all but a few megabytes, so that the libraries can start only if the cache gives way."""
    free_bytes, _ = torch.cuda.mem_get_info()
    torch.empty(free_bytes - (32 << 20), dtype=torch.uint8, device="cuda")
    use_each_library(torch)


def main() -> None:
    scenario = {
        "uncached": use_each_library,
        "graph": replay_a_graph,
        "crowded": start_the_libraries_on_a_full_cache,
    }[sys.argv[1]]
    # PyTorch's graphs need its own cache.
    if scenario is not replay_a_graph:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    scenario(load_torch())


if __name__ == "__main__":
    main()
