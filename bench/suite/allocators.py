"""The allocators that are compared, and which cases each of them runs."""

from dataclasses import dataclass, field

from .programs import BUILD
from .results import Results

HANDOFFS = ("handoff", "handoff-4m")
THREADED = ("threads-1", "threads-8", "threads-8-large", *HANDOFFS)
# In the order in which they run. Those before THREADED are a lone thread's.
COMMON_CASES = ("same-size", "mixed", *THREADED)
BLOCKING_CASES = ("blocking", "array")
CASES = (*COMMON_CASES, *BLOCKING_CASES, "live-1k", "live-1m")
TRACES = ("bundled", "extra")
TRACE_FILE = BUILD / "traced.csv"
# The tight limit, as a multiple of a trace's peak of live bytes. It is not tried on a tiny trace.
LIMIT_OVER_LIVE = {"bundled": 1.03, "extra": 1.05}
SMALLEST_LIMITED_TRACE = 256 << 20
MOST_HELD_OVER_LIVE = {"bundled": 3, "extra": 3, "pattern": 20}
LOOP_BYTES = 8 << 30


@dataclass(frozen=True)
class Allocator:
    program: str
    settings: dict[str, str] = field(default_factory=dict)
    cases: tuple[str, ...] = COMMON_CASES
    origins: tuple[str, ...] = (*TRACES, "pattern")
    is_preloaded: bool = False
    # False for a row that is there to show that something works, or what it holds, rather than its time.
    is_repeated: bool = True
    # It takes what is free, so what it held says nothing of what it needs.
    fills_the_card: bool = False


EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
SEGMENTS, WAIT = {"CUDAPOOL_BACKING": "segments"}, {"CUDAPOOL_FREE": "wait"}
OURS = {
    "cudapool+preload": Allocator("cudapool", cases=(*COMMON_CASES, *BLOCKING_CASES), is_preloaded=True),
    "cudapool": Allocator("cudapool", cases=CASES),
    "cudapool-shared": Allocator("cudapool", {"BENCH_SECOND_THREAD": "1"}, (), TRACES),
    "cudapool-segments": Allocator("cudapool", SEGMENTS, ()),
    "cudapool-segments-wait": Allocator("cudapool", SEGMENTS | WAIT, (), is_repeated=False),
    "cudapool-wait": Allocator("cudapool", WAIT, BLOCKING_CASES, ()),
    "cudapool-limited": Allocator("cudapool", {}, (), TRACES, is_repeated=False),
    "cudapool-traced": Allocator("cudapool", {"CUDAPOOL_TRACE": str(TRACE_FILE)}, ("threads-1", "threads-8"), ()),
}
PEERS = {
    "cudaMalloc": Allocator("cuda_malloc", {}, (*COMMON_CASES, *BLOCKING_CASES), TRACES),
    "cudaMallocAsync": Allocator("cuda_async"),
    "cub": Allocator("cub"),
    "rmm-pool": Allocator("rmm"),
    "rmm-arena": Allocator("rmm", {"BENCH_RMM_ARENA": "1"}, origins=TRACES, fills_the_card=True),
    "pytorch": Allocator("pytorch"),
    "pytorch-expandable": Allocator("pytorch", EXPANDABLE),
}
FLOOR = {"queries-only": Allocator("queries", {}, ("same-size", "mixed"), TRACES)}
# The peer's own program, with the preload under it.
PRELOADED = {"cudaMallocAsync+preload": Allocator("cuda_async", origins=TRACES, is_preloaded=True)}
ALLOCATORS = OURS | PRELOADED | FLOOR | PEERS
# The rows that the targets compare take their turns next to each other: ours stand between the fastest peers.
CLOSEST_RIVALS = (
    "rmm-pool",
    "cudapool-segments",
    "cudapool",
    "pytorch-expandable",
    "cudapool+preload",
    "pytorch",
    "cudapool-shared",
    "rmm-arena",
)
TURN_ORDER = (*CLOSEST_RIVALS, *(name for name in ALLOCATORS if name not in CLOSEST_RIVALS))


def is_limited(script: str, results: Results) -> bool:
    return results.scripts[script]["peak_live_bytes"] >= SMALLEST_LIMITED_TRACE


def expected_bytes(allocator: str, case: str, results: Results) -> float:
    """The device memory that a case will take: what it took in earlier repeats, or else a generous guess."""
    if case not in results.scripts:
        return LOOP_BYTES
    held = None if ALLOCATORS[allocator].fills_the_card else results.figure(allocator, case, "held_bytes")
    return held or MOST_HELD_OVER_LIVE[results.origins[case]] * results.scripts[case]["peak_live_bytes"]
