"""Records allocation traces of randomly initialised PyTorch models, in RMM's CSV format.

They check a policy on programs that it was not tuned on. Needs a GPU with 16 GiB free.
Usage: python bench/record.py FOLDER [MODEL...], then bench/run FOLDER/*.csv.gz
"""

import argparse
import csv
import gc
import gzip
import random
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 30_000


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(VOCABULARY, (batch, length))


def train(model: nn.Module, loss: Callable[[], torch.Tensor], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()


def bert_train() -> None:
    """A masked-language encoder in mixed precision, on batches of varying length."""
    layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 12)
    model = nn.Sequential(nn.Embedding(VOCABULARY, 768), encoder, nn.Linear(768, VOCABULARY))

    def loss() -> torch.Tensor:
        text = tokens(16, random.randrange(64, 512))
        with torch.autocast(text.device.type, torch.bfloat16):
            return functional.cross_entropy(model(text).flatten(0, 1), text.flatten())

    train(model, loss, 10)


def unet_train() -> None:
    """A U-Net, whose skip connections live long, on images of varying size."""

    def stage(inputs: int, outputs: int) -> nn.Module:
        first = nn.Conv2d(inputs, outputs, 3, padding=1)
        second = nn.Conv2d(outputs, outputs, 3, padding=1)
        return nn.Sequential(first, nn.GroupNorm(1, outputs), nn.SiLU(), second)

    down = [stage(*widths) for widths in ((3, 64), (64, 128), (128, 256), (256, 512))]
    up = [stage(*widths) for widths in ((1024, 256), (512, 128), (256, 64), (128, 3))]

    def loss() -> torch.Tensor:
        images = torch.randn(8, 3, 32 * random.randrange(5, 11), 256)
        features, skips = images, []
        for block in down:
            skips.append(block(features))
            features = functional.max_pool2d(skips[-1], 2)
        for block in up:
            larger = functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([larger, skips.pop()], 1))
        return functional.mse_loss(features, images)

    train(nn.ModuleList(down + up), loss, 12)


def t5_generate() -> None:
    """An encoder-decoder that generates greedily, from prompts of varying number and length."""
    embed, head = nn.Embedding(VOCABULARY, 1024), nn.Linear(1024, VOCABULARY)
    model = nn.Transformer(1024, 16, 6, 6, 4096, batch_first=True).eval()
    with torch.no_grad():
        for _ in range(5):
            batch = random.randrange(8, 48)
            memory = model.encoder(embed(tokens(batch, random.randrange(64, 384))))
            output = tokens(batch, 1)
            for _ in range(random.randrange(12, 32)):
                logits = head(model.decoder(embed(output), memory))
                output = torch.cat([output, logits[:, -1:].argmax(-1)], 1)


def lstm_train() -> None:
    """A recurrent language model, on sequences of varying length."""
    embed, head = nn.Embedding(VOCABULARY, 1024), nn.Linear(1024, VOCABULARY)
    lstm = nn.LSTM(1024, 1024, 3, batch_first=True)

    def loss() -> torch.Tensor:
        text = tokens(64, random.randrange(32, 160))
        return functional.cross_entropy(head(lstm(embed(text))[0]).flatten(0, 1), text.flatten())

    train(nn.ModuleList([embed, lstm, head]), loss, 16)


MODELS = {
    "bert-train": bert_train,
    "unet-train": unet_train,
    "t5-generate": t5_generate,
    "lstm-train": lstm_train,
}
ACTIONS = {"alloc": "allocate", "free_completed": "free"}


def record(program: Callable[[], None], path: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.memory._record_memory_history(context=None, max_entries=2_000_000, clear_history=True)
    with torch.device("cuda"):
        program()
    torch.cuda.synchronize()
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(enabled=None)
    with gzip.open(path, "wt", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["Thread", "Time", "Action", "Pointer", "Size", "Stream"])
        for event in events:
            if action := ACTIONS.get(event["action"]):
                seconds = max(0, event["time_us"] - events[0]["time_us"]) / 1e6
                time = datetime.fromtimestamp(seconds, timezone.utc).strftime("%H:%M:%S.%f")
                rows.writerow([1, time, action, hex(event["addr"]), event["size"], hex(event["stream"])])
    print(f"{path}: {sum(event['action'] == 'alloc' for event in events)} allocations")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models or MODELS:
        record(MODELS[name], arguments.folder / f"{name}.csv.gz")


if __name__ == "__main__":
    main()
