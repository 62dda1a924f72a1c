"""A run's figures as Markdown tables, which are also aligned for a terminal."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median

from .allocators import ALLOCATORS, CASES, FLOOR, HANDOFFS, OURS, TRACES
from .habits import SETTINGS
from .results import Results, ratio
from .targets import habit_slowdown, median_seconds, targets
from .workloads import WORKLOADS

CAPTION = "Measured on: "


def number(value: float | None, decimals: int = 0) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def table(rows: list[list[str]]) -> str:
    """The first row is the heading. Rows and columns without a figure are left out."""
    rows = [rows[0], *(row for row in rows[1:] if any(row[1:]))]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = []
    for heading, *cells in ([cell.replace("|", "\\|") for cell in column] for column in columns):
        width = max(map(len, [heading, *cells]))
        padded.append([cell.ljust(width) for cell in (heading, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def grid(title: str, rows: Iterable[str], columns: Sequence[str], cell: Callable[[str, str], str]) -> str:
    return table([[title, *columns], *([row, *(cell(row, c) for c in columns)] for row in rows)])


def allocator_tables(results: Results, is_detailed: bool) -> list[str]:
    traces = results.scripts_from(*TRACES)
    scripts = list(results.scripts)
    # RMM's arena takes a fixed share of the device at its start, whatever it is then asked for.
    growing = [name for name in ALLOCATORS if name not in ("rmm-arena", *FLOOR)]

    def figures(*names: str, decimals: int = 0) -> Callable[[str, str], str]:
        def cell(allocator: str, case: str) -> str:
            values = (results.figure(allocator, case, name) for name in names)
            return " / ".join(number(value, decimals) for value in values if value is not None)

        return cell

    def held(allocator: str, case: str) -> str:
        if case in results.scripts:
            return number(results.held_over_live(allocator, case), 3)
        mib = number(ratio(results.figure(allocator, case, "held_bytes"), 1 << 20))
        return mib and f"{mib} MiB"

    def cold_held(allocator: str, trace: str) -> str:
        return number(results.held_over_live(allocator, trace, "cold_held_bytes"), 3)

    latencies = figures("median_call_ns", "p999_call_ns")
    warm_calls = figures("warm_driver_allocations", "warm_page_moves")
    tables = [
        grid("ns per pair", ALLOCATORS, scripts, figures("ns_per_pair")),
        grid("ns per pair", ALLOCATORS, CASES, figures("ns_per_pair", decimals=1)),
        grid("held/live", growing, [*scripts, *HANDOFFS], held),
        grid("cold pass, ms", growing, traces, figures("cold_ms", decimals=1)),
    ]
    details = [
        grid("held/live, cold pass only", growing, traces, cold_held),
        grid("warm driver allocations / pages stitched", OURS, [*scripts, "mixed"], warm_calls),
        grid("ns per call, median / 99.9th", ALLOCATORS, [*traces, "mixed"], latencies),
    ]
    return tables + details if is_detailed else tables


def workload_table(results: Results) -> str:
    def milliseconds(workload: str, setting: str) -> str:
        return number(ratio(median_seconds(results, workload, setting), 1e-3), 2)

    settings = list(dict.fromkeys(setting for group in WORKLOADS.values() for setting in group))
    return grid("workload, ms", WORKLOADS, settings, milliseconds)


def habit_table(results: Results) -> str:
    def cells(habit: str, figure: str) -> list[str]:
        times = (median(run[figure] for run in results.habits[habit][setting]) for setting in SETTINGS)
        return [*(number(1e3 * time, 1) for time in times), number(habit_slowdown(results, habit, figure), 3)]

    heading = ["habit, ms", *SETTINGS, "ratio", *(f"process, {setting}" for setting in SETTINGS), "process, ratio"]
    return table([heading, *([h, *cells(h, "seconds"), *cells(h, "wall_seconds")] for h in results.habits)])


def tool_table(results: Results) -> str:
    def seconds(tool: str, length: str) -> str:
        return number(results.tools[tool].get(length, {}).get("seconds"), 2)

    return grid("seconds for so many rows", results.tools, ["1M", "10M"], seconds)


def neighbour_table(results: Results) -> str:
    def cell(case: str, figure: str) -> str:
        return number(results.neighbours[case].get(figure), 0 if figure == "failures" else 2)

    return grid("neighbours", results.neighbours, ["ms", "ns", "failures"], cell)


def target_table(results: Results) -> str:
    rows = [["target", "bound", "measured", "verdict", "beside"]]
    label = " (simulated)" if results.simulated else ""
    unmeasured = 0
    for target in targets(results):
        if target.measured is None:
            unmeasured += 1
            continue
        bound = f"{target.comparison} {target.bound:g}"
        rows.append([target.name, bound, f"{target.measured:.4g}", target.verdict + label, target.beside])
    return table(rows) + (f"\n\nTargets that this run did not measure: {unmeasured}." if unmeasured else "")


def document(results: Results, is_detailed: bool = True) -> str:
    notes = [f"- Absent: {name}: {reason}" for name, reason in sorted(results.absent.items())]
    notes += [f"- FAILED: {name}: {reason}" for name, reason in results.failed.items()]
    tables = [workload_table(results), habit_table(results), *allocator_tables(results, is_detailed)]
    tables += [tool_table(results), neighbour_table(results)]
    repeats = max((len(runs) for cases in results.repeats.values() for runs in cases.values()), default=0)
    setting = results.machine + ("; one repeat" if repeats == 1 else "")
    parts = [f"{CAPTION}{setting}.", *tables] if any(tables) else []
    return "\n\n".join(part for part in [*parts, "\n".join(notes)] if part)
