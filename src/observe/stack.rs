//! Call stacks. Taking one reads return addresses; each address is turned into words once, and only when asked for.

use std::collections::HashMap;
use std::ffi::c_void;

use once_cell::race::OnceBox;

use super::symbols::{self, Frame};
use crate::base::sync::RwLock;
use crate::base::{PerProcess, rank};

/// Return addresses read, the pool's own among them, and frames shown.
const DEEPEST: usize = 80;
const MOST_SHOWN: usize = 32;
/// Further stacks all read `OVERFLOW`, so that deep recursion cannot exhaust the host.
const MOST: usize = 1 << 16;
const OVERFLOW: &str = "(too many stacks)";

/// Two calls from the same place get the same `Stack`, which lives as long as the process.
pub struct Stack {
    addresses: &'static [usize],
    text: OnceBox<String>,
}

static STACKS: PerProcess<RwLock<HashMap<&'static [usize], &'static Stack>, rank::Leaf>> = PerProcess::new();

impl Stack {
    /// The caller's stack. No lock is held while the loader is asked, since a library's constructor may allocate.
    #[inline(never)]
    pub fn capture() -> &'static Stack {
        static TOO_MANY: Stack = Stack { addresses: &[], text: OnceBox::new() };
        let mut found = [0usize; DEEPEST];
        // SAFETY: it writes at most `DEEPEST` addresses.
        let depth = unsafe { libc::backtrace(found.as_mut_ptr().cast::<*mut c_void>(), DEEPEST as _) };
        // The first address is in this function.
        let addresses = found.get(1..depth as usize).unwrap_or_default();
        let stacks = STACKS.get();
        let known = |all: &HashMap<&[usize], &'static Stack>| {
            all.get(addresses).copied().or((all.len() >= MOST).then_some(&TOO_MANY))
        };
        if let Some(stack) = known(&stacks.read()) {
            return stack;
        }
        let mut all = stacks.write();
        known(&all).unwrap_or_else(|| {
            let addresses = &*addresses.to_vec().leak();
            all.entry(addresses).or_insert(Box::leak(Box::new(Stack { addresses, text: OnceBox::new() })))
        })
    }

    /// The program's frames, innermost first, joined by ` < `.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| {
            Box::new(match self.addresses {
                [] => OVERFLOW.into(),
                addresses => describe(&symbols::frames(addresses)),
            })
        })
    }
}

/// Starts at the program's call, whether that went to the pool or through CUDA's runtime, and ends at `main`.
fn describe(frames: &[&Frame]) -> String {
    const RUNTIME_DEPTH: usize = 8;
    const RUNTIME_CALLS: [&str; 2] = ["cudaMalloc", "cudaHostAlloc"];
    let frames: Vec<_> = frames.iter().skip_while(|it| it.is_own || it.is_plumbing).filter(|it| !it.is_own).collect();
    let is_runtime = |frame: &&&Frame| RUNTIME_CALLS.iter().any(|call| frame.function.starts_with(call));
    let first = frames.iter().take(RUNTIME_DEPTH).rposition(is_runtime).map_or(0, |call| call + 1);
    let frames = &frames[first..];
    let depth = frames.iter().position(|frame| frame.function == "main").map_or(frames.len(), |main| main + 1);
    frames[..depth.min(MOST_SHOWN)].iter().map(ToString::to_string).collect::<Vec<_>>().join(" < ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_runs_from_the_programs_call_to_main() {
        let frame = |function: &str| Frame {
            function: function.into(),
            place: None,
            is_own: function == "own",
            is_plumbing: function == "std",
        };
        let frames = ["own", "std", "own", "app+0x10", "cudaMalloc", "step", "std", "main", "_start"].map(frame);
        assert_eq!(describe(&frames.each_ref()), "step < std < main");
    }
}
