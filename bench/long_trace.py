"""Prints the trace of an imagined training loop with 2,000 different stacks, which leaks 1 MiB in each step.

Usage: long_trace.py ROWS
"""

import itertools
import random
import sys
from collections.abc import Iterator

LAYERS, OPERATIONS = 50, 40
MIB = 1 << 20


def label(layer: int, operation: int) -> str:
    frames = (
        "forward (torch/nn/modules/linear.py:125) < _call_impl (torch/nn/modules/module.py:1750) < "
        f"op{operation} (model.py:{operation}) < layer{layer} (model.py:{100 + layer}) < step (train.py:30)"
    )
    return f"tensor {operation},model/layer{layer}/part{operation % 7},{frames}"


def events() -> Iterator[str]:
    lengths = random.Random(1)
    labels = [label(layer, operation) for layer in range(LAYERS) for operation in range(OPERATIONS)]
    for step in itertools.count(1):
        length = lengths.randrange(64, 512)
        for block, text in enumerate(labels, 1):
            yield f"allocate,{block:#x},{512 * length * (1 + block % OPERATIONS)},{text}"
        yield f"allocate,{step * MIB:#x},{MIB},,,log (train.py:50)"
        yield from (f"free,{block:#x},0,,," for block in range(len(labels), 0, -1))


def main() -> None:
    print("Time,Action,Pointer,Size,Name,Scope,Stack")
    for row, event in enumerate(itertools.islice(events(), int(sys.argv[1]))):
        seconds, millis = divmod(row, 1000)
        print(f"{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{millis:03},{event}")


if __name__ == "__main__":
    main()
