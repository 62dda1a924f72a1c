"""Puts a run's figures into docs/performance.md, and draws its chart. Needs matplotlib.

Usage: python bench/render.py [--merge] RESULTS.json
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt  # type: ignore[import-not-found, unused-ignore]
from matplotlib.axes import Axes  # type: ignore[import-not-found, unused-ignore]
from suite.allocators import PEERS
from suite.merging import merge
from suite.programs import ROOT
from suite.results import Results
from suite.scripts import MANY_STREAMS
from suite.tables import document
from suite.targets import FOOTPRINTS

BEGIN, END = "<!-- figures: written by bench/render.py -->", "<!-- end of figures -->"
OUR_COLOUR, PEER_COLOUR = "#1a7f37", "#9aa4af"


def draw_panel(axes: Axes, title: str, values: dict[str, float | None], style: str) -> None:
    ranked = sorted(((value, name) for name, value in values.items() if value), reverse=True)
    if not ranked:
        axes.set_axis_off()
        return
    lengths, names = zip(*ranked, strict=True)
    colours = [OUR_COLOUR if name.startswith("cudapool") else PEER_COLOUR for name in names]
    axes.bar_label(axes.barh(names, lengths, color=colours), fmt=style, padding=3)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlim(0, max(lengths) * 1.25)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_chart(results: Results, path: Path) -> None:
    # cudaMalloc is a hundred times slower than the pools, and would flatten their bars.
    pools = ["cudapool+preload", "cudapool", *(peer for peer in PEERS if peer != "cudaMalloc")]
    growing = ["cudapool-segments", *(pool for pool in pools if pool != "rmm-arena")]
    plt.rcParams.update({"font.size": 9, "svg.hashsalt": "cudapool"})
    figure, rows = plt.subplots(3, 3, figsize=(11, 6.5), layout="constrained")
    loops = ["mixed", "threads-8"] if results.figure("cudapool", "mixed", "ns_per_pair") else MANY_STREAMS
    timed = [*FOOTPRINTS, "thrust-groupby", *loops]
    for axes, case in zip(rows[:2].flat, timed, strict=True):
        times = {pool: results.figure(pool, case, "ns_per_pair") for pool in pools}
        draw_panel(axes, f"{case}: ns per pair", times, "{:,.0f}")
    for axes, trace in zip(rows[2], FOOTPRINTS, strict=True):
        held = {pool: results.held_over_live(pool, trace) for pool in growing}
        draw_panel(axes, f"{trace}: held/live", held, "{:.3f}")
    figure.suptitle(f"Shorter is better. Measured on: {results.machine}")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that bench/run saved")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md")
    parser.add_argument("--merge", action="store_true", help="keep the cases that this run did not measure")
    arguments = parser.parse_args()
    results = Results.load(arguments.results)
    before, _, rest = arguments.page.read_text().partition(BEGIN)
    old, found, after = rest.partition(END)
    if not found:
        parser.error(f"{arguments.page} lacks the lines {BEGIN} and {END}")
    chart = arguments.page.with_suffix(".svg")
    if not arguments.merge or all(results.figure("cudapool", trace, "ns_per_pair") for trace in FOOTPRINTS):
        draw_chart(results, chart)
    figures = document(results, is_detailed=False)
    if arguments.merge:
        figures = merge(old, figures)
    image = f"![Time per pair and held/live, for cudapool and its peers]({chart.name})"
    arguments.page.write_text(f"{before}{BEGIN}\n\n{image}\n\n{figures}\n\n{END}{after}")


if __name__ == "__main__":
    main()
