//! Tells a user of the preload why the pool had little to do, and how to change that.

use std::{env, fs};

use once_cell::race::OnceBox;

use crate::base::Size;
use crate::observe::Stats;
use crate::options;
use crate::pool::order::gate::is_watched;
use crate::pool::registry::accounts;
use crate::pool::store::budget::budgets;

/// Behind a framework's cache the driver sees some hundreds of allocations. Without it, as many in a moment.
const FEW_ALLOCATIONS: u64 = 1000;
/// A program that holds less has no cache worth a word.
const WORTH_ADVICE: Size = Size::mib(64);
const PLUG_INS: &str = "/libcudapool_bridge.so";

/// One that has a cache of its own.
struct Framework {
    name: &'static str,
    /// Part of the path of a library that it loads.
    library: &'static str,
    has_plug_in: bool,
    /// Each variable turns the cache off if it contains that text.
    switches: &'static [(&'static str, &'static str)],
    remedy: &'static str,
}

const FRAMEWORKS: [Framework; 3] = [
    Framework {
        name: "PyTorch",
        library: "/libc10_cuda.so",
        has_plug_in: true,
        switches: &[
            ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
            ("PYTORCH_CUDA_ALLOC_CONF", "cudaMallocAsync"),
            ("PYTORCH_ALLOC_CONF", "cudaMallocAsync"),
        ],
        remedy: "call cudapool.use_in_pytorch(), or set PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
    },
    Framework {
        name: "CuPy",
        library: "/cupy/cuda/memory.",
        has_plug_in: true,
        switches: &[],
        remedy: "call cudapool.use_in_cupy()",
    },
    Framework {
        name: "JAX",
        library: "/xla_cuda_plugin.so",
        has_plug_in: false,
        switches: &[("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"), ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")],
        remedy: "set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async and XLA_PYTHON_CLIENT_PREALLOCATE=false",
    },
];

/// For each framework, whether its cache is turned off. The helper thread must not read the environment, which the
/// program may be changing.
static IS_SWITCHED_OFF: OnceBox<[bool; FRAMEWORKS.len()]> = OnceBox::new();

/// Only the first call does, and that must be on a thread of the program's.
pub fn read_environment() -> [bool; FRAMEWORKS.len()] {
    let is_set = |&(name, text): &(&str, &str)| env::var(name).is_ok_and(|value| value.contains(text));
    *IS_SWITCHED_OFF.get_or_init(|| Box::new(FRAMEWORKS.map(|framework| framework.switches.iter().any(is_set))))
}

pub fn lines() -> Vec<String> {
    let devices = || budgets().filter(|budget| budget.account.device().is_some());
    let peak: Size = devices().map(|budget| budget.peak()).sum();
    let stats = devices().fold(Stats::default(), |sum, budget| sum + accounts::stats(budget.account, |_| true));
    let was_busy = stats.allocations >= FEW_ALLOCATIONS && stats.frees * 2 >= stats.allocations;
    if was_busy || peak == Size::ZERO || !is_watched() || options::DISABLE.is_on() {
        return Vec::new();
    }
    let loaded = String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let present: Vec<_> =
        FRAMEWORKS.iter().zip(read_environment()).filter(|(it, _)| loaded.contains(it.library)).collect();
    if present.is_empty() && peak >= WORTH_ADVICE && stats.hits.min(stats.frees) <= stats.misses {
        return vec![
            "the pool was nearly idle: the program seldom freed memory and asked again. If it has a cache of its own, \
             turn that off, so that it calls cudaMalloc or cudaMallocAsync each time"
                .into(),
        ];
    }
    let advice = |Framework { name, remedy, .. }: &Framework| {
        format!("the pool was nearly idle, because {name} has a cache of its own. To put {name} on the pool, {remedy}")
    };
    let is_caching = |(it, is_off): &(&Framework, bool)| !(*is_off || (it.has_plug_in && loaded.contains(PLUG_INS)));
    present.into_iter().filter(is_caching).map(|(framework, _)| advice(framework)).collect()
}
