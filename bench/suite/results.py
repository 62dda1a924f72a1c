"""Everything that one run measured, as it is saved to JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

Figures = dict[str, float]


class Failure(Exception):
    """A measured process went wrong. The run goes on without its figure."""


@dataclass
class Results:
    machine: str
    simulated: bool
    # Script name -> its origin (bundled, extra or pattern), and its figures.
    origins: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, Figures] = field(default_factory=dict)
    # Allocator -> case -> figures.
    allocators: dict[str, dict[str, Figures]] = field(default_factory=dict)
    # The same for each repeat; `allocators` has the medians of these.
    repeats: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    # Workload -> setting -> one entry for each run.
    seconds: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    checksums: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    # Habit of the never-slower section -> setting -> one entry for each pair of runs.
    habits: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    # Subcommand -> trace length -> figures.
    tools: dict[str, dict[str, Figures]] = field(default_factory=dict)
    # Case of the neighbours section -> figures.
    neighbours: dict[str, Figures] = field(default_factory=dict)
    # What was not measured -> why.
    absent: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def add(self, allocator: str, case: str, figures: Figures) -> None:
        repeats = self.repeats.setdefault(allocator, {}).setdefault(case, [])
        repeats.append(figures)
        summary = {name: median(one[name] for one in repeats) for name in figures}
        if "lost_rows" in figures:
            summary["lost_rows"] = max(one["lost_rows"] for one in repeats)
        self.allocators.setdefault(allocator, {})[case] = summary

    @contextmanager
    def noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.failed[what] = str(failure)

    def figure(self, allocator: str, case: str, name: str) -> float | None:
        return self.allocators.get(allocator, {}).get(case, {}).get(name)

    def scripts_from(self, *origins: str) -> list[str]:
        return [name for name, origin in self.origins.items() if origin in origins]

    def held_over_live(self, allocator: str, script: str, held: str = "held_bytes") -> float | None:
        return ratio(self.figure(allocator, script, held), self.scripts[script]["peak_live_bytes"])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_text()))


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator
