"""PyTorch and CuPy on one pool: the memory that one frees is the other's next block."""

import cudapool
import cupy
import torch

COUNT = 64 << 20


def main() -> None:
    cudapool.use_in_pytorch()
    cudapool.use_in_cupy()

    with cudapool.scope("pytorch"):
        total = torch.ones(COUNT, device="cuda").sum().item()
    with cudapool.scope("cupy"):
        total += cupy.ones(COUNT, dtype=cupy.float32).sum().item()

    print(f"total {total:.0f}")
    for name in ("pytorch", "cupy"):
        print(f"{name} used up to {cudapool.scope_usage(name).peak_bytes >> 20} MiB")
    print(f"the pool held up to {cudapool.stats().peak_held_bytes >> 20} MiB")


if __name__ == "__main__":
    main()
