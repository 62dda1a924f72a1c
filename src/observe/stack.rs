//! Call stacks. Taking one reads Python's frames and return addresses; each is turned into words once.

use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::Hash;

use once_cell::race::OnceBox;

use super::python::backward::Cause;
use super::python::{self, extensions};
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
    addresses: Vec<usize>,
    /// The frames outside the native ones.
    python: &'static str,
    text: OnceBox<String>,
}

/// One instruction of a Python program, with its callers.
struct PythonCall {
    cause: Cause,
    /// The Python frames alone.
    stack: &'static Stack,
    /// Whether it led through native code of the program's own. If not, later calls skip the unwinding, which would
    /// take ten times as long as all the rest.
    has_native_frames: bool,
}

/// A Python call's fingerprint, or 0, and then return addresses.
type Key = Vec<usize>;
type Table<K, V> = PerProcess<RwLock<HashMap<K, &'static V>, rank::Leaf>>;

static STACKS: Table<Key, Stack> = PerProcess::new();
static PYTHON_CALLS: Table<u64, PythonCall> = PerProcess::new();
static BACKWARD_PASSES: Table<u64, Stack> = PerProcess::new();
static TOO_MANY: Stack = Stack { addresses: Vec::new(), python: OVERFLOW, text: OnceBox::new() };

impl Stack {
    /// The caller's stack. No lock is held while the loader is asked, since a library's constructor may allocate.
    pub fn capture() -> &'static Stack {
        let found = match python::fingerprint() {
            Some(fingerprint) => Self::of_python(fingerprint),
            None => Cause::of_this_thread().map_or_else(|| Self::unwind(None), Self::of_backward_pass),
        };
        found.unwrap_or(&TOO_MANY)
    }

    fn new(addresses: Vec<usize>, python: &'static str) -> Self {
        Self { addresses, python, text: OnceBox::new() }
    }

    fn of_python(fingerprint: u64) -> Option<&'static Stack> {
        let call = intern(&PYTHON_CALLS, &fingerprint, || {
            let stack = &*Box::leak(Box::new(Self::new(Vec::new(), python::describe().leak())));
            let has_native_frames =
                Self::unwind(Some((fingerprint, stack.python))).is_some_and(|whole| whole.text() != stack.python);
            PythonCall { cause: Cause::new(fingerprint, stack.python), stack, has_native_frames }
        })?;
        call.cause.note();
        if call.has_native_frames { Self::unwind(Some((fingerprint, call.stack.python))) } else { Some(call.stack) }
    }

    fn of_backward_pass(cause: Cause) -> Option<&'static Stack> {
        intern(&BACKWARD_PASSES, &cause.fingerprint, || Self::new(Vec::new(), cause.describe().leak()))
    }

    #[inline(never)]
    fn unwind(python: Option<(u64, &'static str)>) -> Option<&'static Stack> {
        let mut key = [0usize; DEEPEST];
        // SAFETY: it writes at most `DEEPEST` addresses.
        let depth = unsafe { libc::backtrace(key.as_mut_ptr().cast::<*mut c_void>(), DEEPEST as _) };
        // The first address is in this function.
        key[0] = python.map_or(0, |(fingerprint, _)| fingerprint as usize);
        let key = &key[..depth.max(1) as usize];
        intern(&STACKS, key, || match python {
            Some((_, frames)) => Self::new(extensions::own_addresses(&key[1..]), frames),
            None => Self::new(key[1..].to_vec(), ""),
        })
    }

    /// The program's frames, innermost first, joined by ` < `.
    pub fn text(&self) -> &str {
        if self.addresses.is_empty() {
            return self.python;
        }
        self.text.get_or_init(|| {
            let native = describe(&symbols::frames(&self.addresses));
            let joint = if native.is_empty() || self.python.is_empty() { "" } else { " < " };
            Box::new(native + joint + self.python)
        })
    }
}

/// `make` runs with no lock held. `None` if the table is full.
fn intern<K, V: Sync>(table: &'static Table<K::Owned, V>, key: &K, make: impl FnOnce() -> V) -> Option<&'static V>
where
    K: Hash + Eq + ToOwned<Owned: Hash + Eq + Send + Sync> + ?Sized,
{
    let all = table.get().read();
    if let Some(known) = all.get(key) {
        return Some(known);
    }
    let has_room = all.len() < MOST;
    drop(all);
    let value = has_room.then(make)?;
    Some(*table.get().write().entry(key.to_owned()).or_insert_with(|| Box::leak(Box::new(value))))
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
