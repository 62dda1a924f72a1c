"""The project's targets, each with the figure that a run gives for it."""

import operator
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .allocators import LIMIT_OVER_LIVE, PEERS, TRACES, is_limited
from .habits import EXIT_AT_ONCE, HABITS, SETTINGS
from .results import Results, ratio
from .scripts import MANY_STREAMS
from .workloads import STEPS

COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
# Bounds on held/live, with pages and with segments.
FOOTPRINTS = {"gpt2-train": (1.04, 1.10), "llama-decode": (1.05, 1.30), "resnet-train": (1.01, 1.10)}
EXTRA_FOOTPRINTS = (1.10, 1.35)


@dataclass(frozen=True)
class Target:
    name: str
    measured: float | None
    comparison: str
    bound: float
    beside: str = ""

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        return "met" if COMPARISONS[self.comparison](self.measured, self.bound) else "MISSED"


def best_peer(results: Results, case: str, figure: str) -> tuple[float | None, str]:
    values = ((results.figure(peer, case, figure), peer) for peer in PEERS)
    measured = [(value, peer) for value, peer in values if value is not None]
    return min(measured) if measured else (None, "")


def speedup(results: Results, case: str, bound: float, allocator: str = "cudapool") -> Target:
    theirs, peer = best_peer(results, case, "ns_per_pair")
    ours = results.figure(allocator, case, "ns_per_pair")
    name = case if allocator == "cudapool" else f"{case}, {allocator}"
    return Target(f"{name}: speed-up", ratio(theirs, ours), ">=", bound, peer)


def mean_speedup(results: Results, allocator: str, bound: float) -> Target:
    gains = [speedup(results, trace, bound, allocator).measured for trace in results.scripts_from("bundled")]
    mean = statistics.geometric_mean(filter(None, gains)) if gains and all(gains) else None
    return Target(f"bundled traces, {allocator}: geometric mean speed-up", mean, ">=", bound, "fastest peers")


def speed_targets(results: Results) -> Iterator[Target]:
    def ours(case: str) -> float | None:
        return results.figure("cudapool", case, "ns_per_pair")

    means = {"cudapool+preload": 10, "cudapool": 5.5, "cudapool-shared": 5}
    yield from (mean_speedup(results, allocator, bound) for allocator, bound in means.items())
    yield from (speedup(results, trace, 3.5) for trace in results.scripts_from("bundled"))
    yield from (speedup(results, trace, 2.5, "cudapool-segments") for trace in results.scripts_from(*TRACES))
    yield from (speedup(results, trace, 2.5) for trace in results.scripts_from("extra"))
    bounds = {"mixed": 5, "same-size": 3, "handoff": 2, "handoff-4m": 2, "blocking": 15, "array": 10}
    bounds |= {"threads-8": 30, "threads-8-large": 10}
    yield from (speedup(results, case, bound) for case, bound in bounds.items())
    # The default wait spares other threads' captures, which costs microseconds.
    yield from (speedup(results, case, bound, "cudapool-wait") for case, bound in (("blocking", 100), ("array", 50)))
    yield Target("threads-8: throughput / threads-1", ratio(ours("threads-1"), ours("threads-8")), ">=", 6)
    yield Target("live-1m: time / live-1k", ratio(ours("live-1m"), ours("live-1k")), "<=", 3)
    for case in [*results.scripts_from("bundled"), "mixed"]:
        median, peer = best_peer(results, case, "median_call_ns")
        tail = results.figure("cudapool", case, "p999_call_ns")
        yield Target(f"{case}: 99.9th percentile / peer's median", ratio(tail, median), "<", 1, peer)


def footprint_targets(results: Results) -> Iterator[Target]:
    for trace in results.scripts_from(*TRACES):
        origin = results.origins[trace]
        if bounds := EXTRA_FOOTPRINTS if origin == "extra" else FOOTPRINTS.get(trace):
            pages = results.held_over_live("cudapool", trace)
            segments = results.held_over_live("cudapool-segments", trace)
            yield Target(f"{trace}: held/live, pages", pages, "<=", bounds[0])
            yield Target(f"{trace}: held/live, segments", segments, "<=", bounds[1])
        if is_limited(trace, results):
            completed = results.figure("cudapool-limited", trace, "ns_per_pair") is not None
            failures = 1 if f"cudapool-limited {trace}" in results.failed else 0 if completed else None
            name = f"{trace}: failures with LIMIT at {LIMIT_OVER_LIVE[origin]} x live"
            yield Target(name, failures, "<=", 0)
        ours, theirs = (results.figure(a, trace, "cold_ms") for a in ("cudapool", "pytorch-expandable"))
        yield Target(f"{trace}: cold pass / peer's", ratio(ours, theirs), "<=", 1, "pytorch-expandable")
    held, queue = (results.figure("cudapool", "handoff", f) for f in ("held_bytes", "queue_bytes"))
    yield Target("handoff: held / the most that the queue can hold", ratio(held, queue), "<=", 1)


def stream_targets(results: Results) -> Iterator[Target]:
    peer = "cudaMallocAsync"
    for case in MANY_STREAMS:
        held = (results.figure(allocator, case, "held_bytes") for allocator in ("cudapool", peer))
        times = (results.figure(allocator, case, "ns_per_pair") for allocator in (peer, "cudapool"))
        yield Target(f"{case}: held / peer's", ratio(*held), "<=", 1, peer)
        yield Target(f"{case}: speed-up", ratio(*times), ">=", 5, peer)


def preloaded_async_targets(results: Results) -> Iterator[Target]:
    peer = "cudaMallocAsync"
    for trace in results.scripts_from("bundled"):
        times = (results.figure(allocator, trace, "ns_per_pair") for allocator in (peer, f"{peer}+preload"))
        yield Target(f"{trace}, {peer}+preload: speed-up", ratio(*times), ">=", 10, peer)


def tracing_targets(results: Results) -> Iterator[Target]:
    plain, traced = (results.figure(a, "threads-1", "ns_per_pair") for a in ("cudapool", "cudapool-traced"))
    # The cost means nothing unless every event was written.
    complete = results.figure("cudapool-traced", "threads-1", "lost_rows") == 0
    yield Target("tracing: ns per event", (traced - plain) / 2 if complete and plain and traced else None, "<", 1000)
    yield Target(
        "tracing: rows lost by 8 threads", results.figure("cudapool-traced", "threads-8", "lost_rows"), "<=", 0
    )


def median_seconds(results: Results, workload: str, setting: str) -> float | None:
    runs = results.seconds.get(workload, {}).get(setting)
    return statistics.median(runs) if runs else None


def workload_targets(results: Results) -> Iterator[Target]:
    def time_over(workload: str, setting: str, other: str, comparison: str, bound: float) -> Target:
        times = (median_seconds(results, workload, name) for name in (setting, other))
        return Target(f"{workload}: time {setting} / {other}", ratio(*times), comparison, bound)

    for workload, bound in {"thrust": 2.7, "torch": 1.9, "cupy": 4, "pinned": 1000, "service": 26}.items():
        yield time_over(workload, "plain", "preload", ">=", bound)
    yield time_over("service", "plain", "linked", ">=", 5)
    yield time_over("service", "async", "async+preload", ">=", 1.5)
    for workload in STEPS:
        yield time_over(workload, "async+preload", "kept", "<=", 1.3)
    for workload in ("thrust", "service"):
        yield time_over(workload, "fence", "preload", "<=", 1)
    yield time_over("thrust", "allocator", "preload", "<=", 1)
    for workload in ("torch", "cupy"):
        yield time_over(workload, "fence", "own-cache", "<=", 1.10)
        yield time_over(workload, "own-cache+preload", "own-cache", "<=", 1.03)


def habit_slowdown(results: Results, habit: str, figure: str) -> float | None:
    """The median over the pairs of runs, since the two of a pair meet the host at much the same speed."""
    pairs = zip(*(results.habits.get(habit, {}).get(setting, []) for setting in SETTINGS), strict=True)
    ratios = [preload[figure] / plain[figure] for plain, preload in pairs]
    return statistics.median(ratios) if ratios else None


def habit_targets(results: Results) -> Iterator[Target]:
    for habit in HABITS:
        figure, words = ("wall_seconds", "wall time") if habit == EXIT_AT_ONCE else ("seconds", "time")
        yield Target(f"{habit}: {words} preload / plain", habit_slowdown(results, habit, figure), "<=", 1.03)


def tool_targets(results: Results) -> Iterator[Target]:
    for tool in ("replay", "report"):
        short, long = (results.tools.get(tool, {}).get(length, {}) for length in ("1M", "10M"))
        growth = ratio(long.get("seconds"), short.get("seconds"))
        yield Target(f"{tool}: time for 10M rows / 1M (linear, within 20%)", growth, "<=", 12)
        yield Target(f"{tool}: GiB for 10M rows", ratio(long.get("resident_bytes"), 1 << 30), "<", 1)
        if tool == "report":
            yield Target("report: MB of page for 10M rows", ratio(long.get("page_bytes"), 1e6), "<", 10)


def neighbour_targets(results: Results) -> Iterator[Target]:
    def figure(case: str, name: str) -> float | None:
        return results.neighbours.get(case, {}).get(name)

    yield Target("turns on one card: failures", figure("turn, preload", "failures"), "<=", 0)
    turns = (figure(f"turn, {setting}", "ms") for setting in ("preload", "driver"))
    yield Target("turns on one card: hand-over / driver's", ratio(*turns), "<=", 3)
    yield Target("unpooled process after 15 s: failures", figure("unpooled after idleness", "failures"), "<=", 0)
    for setting, bound in {"helper idle": 1.03, "top reading": 1.05}.items():
        pairs = (figure(f"warm pair, {name}", "ns") for name in (setting, "CONTROL=0"))
        yield Target(f"warm pair: {setting} / CONTROL=0", ratio(*pairs), "<=", bound)
    off, on = (figure(f"start and exit, CONTROL={value}", "ms") for value in "01")
    yield Target("start and exit: ms more with the helper", on - off if on and off else None, "<", 2)


def targets(results: Results) -> list[Target]:
    groups = (
        speed_targets,
        footprint_targets,
        stream_targets,
        preloaded_async_targets,
        tracing_targets,
        workload_targets,
        habit_targets,
        tool_targets,
        neighbour_targets,
    )
    return [target for group in groups for target in group(results)]
