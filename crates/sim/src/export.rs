//! What every exported call has in common: its names, its version, its counter, and the checks on entry.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::settings::SETTINGS;
use crate::status::{Error, Status, code, ensure};
use crate::thread::THREAD;
use crate::{calls, faults, violation};

pub static INITIALIZED: AtomicBool = AtomicBool::new(false);
/// Set in the child of a process that had called `cuInit`.
pub static FORKED: AtomicBool = AtomicBool::new(false);

/// What a call needs before it can run.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// It always works, and takes no injected fault.
    Nothing,
    /// It works before `cuInit`.
    Library,
    /// It works after `cuInit`, even in a callback, since it need not look the current context up.
    Handles,
    Init,
}

/// Threads count on different cache lines, so that counting does not make them take turns.
#[repr(align(64))]
pub struct Counter(pub AtomicU64);

pub type Counters = [Counter; 8];

pub struct Export {
    pub symbol: &'static str,
    /// The driver version that brought this signature.
    pub since: i32,
    pub needs: Needs,
    pub counters: &'static Counters,
    /// The function, then its per-thread variant if it has one.
    pub addresses: fn() -> [Option<usize>; 2],
}

/// The name of a call without its suffixes.
pub fn base_name(symbol: &str) -> &str {
    symbol.split_once('_').map_or(symbol, |(base, _)| base)
}

/// One call in all its versions, or any call.
#[derive(Clone, Copy)]
pub struct Selector(Option<&'static str>);

impl Selector {
    pub fn named(name: &str) -> Option<Selector> {
        if name == "*" {
            return Some(Selector(None));
        }
        let known = calls::exports().map(|export| base_name(export.symbol)).find(|base| *base == base_name(name))?;
        Some(Selector(Some(known)))
    }

    pub fn covers(self, symbol: &str) -> bool {
        self.0.is_none_or(|name| name == base_name(symbol))
    }

    pub fn calls(self) -> u64 {
        let exports = calls::exports().filter(|export| self.covers(export.symbol));
        exports.flat_map(|export| export.counters).map(|counter| counter.0.load(Relaxed)).sum()
    }
}

impl Export {
    #[inline]
    pub fn enter(&self, per_thread: bool, body: impl FnOnce() -> Status) -> i32 {
        guard(|| {
            self.admit(per_thread)?;
            body()
        })
    }

    fn admit(&self, per_thread: bool) -> Status {
        let in_callback = THREAD.with(|thread| {
            self.counters[thread.number() as usize % self.counters.len()].0.fetch_add(1, Relaxed);
            thread.per_thread_call.set(per_thread);
            thread.callback.get().is_some()
        });
        if self.since > SETTINGS.version {
            violation::report(format!("{} does not exist in a driver of version {}", self.symbol, SETTINGS.version));
            return Err(Error::NOT_SUPPORTED);
        }
        if matches!(self.needs, Needs::Handles | Needs::Init) {
            ensure(INITIALIZED.load(Relaxed), Error::NOT_INITIALIZED)?;
            ensure(!in_callback || self.needs == Needs::Handles, Error::NOT_PERMITTED)?;
        }
        // A forked child stays away from the plan's lock, which a thread of its parent may have held.
        if self.needs == Needs::Nothing || FORKED.load(Relaxed) { Ok(()) } else { faults::inject(self.symbol) }
    }
}

/// Turns a status into its number, and keeps a panic from reaching C.
#[inline]
pub fn guard(body: impl FnOnce() -> Status) -> i32 {
    code(catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        violation::report("the simulator itself failed".into());
        Err(Error::UNKNOWN)
    }))
}

/// Exports each function under its own name, and lists them all in `EXPORTS`.
///
/// `#[export(VERSION)]` may go on with `per_thread = NAME`, a second name under which stream 0 is the thread's own,
/// and with `needs = VARIANT` of [`Needs`].
macro_rules! exports {
    ($(
        #[export($since:literal $(, per_thread = $variant:ident)? $(, needs = $needs:ident)?)]
        fn $name:ident $parameters:tt -> Status $body:block
    )*) => {
        pub static EXPORTS: &[&$crate::export::Export] = &[$(&$name::EXPORT),*];
        $(
            #[allow(non_snake_case)]
            mod $name {
                use $crate::export::{Counter, Counters, Export, Needs};

                static COUNTERS: Counters = [const { Counter(std::sync::atomic::AtomicU64::new(0)) }; 8];
                pub static EXPORT: Export = Export {
                    symbol: stringify!($name),
                    since: $since,
                    needs: [$(Needs::$needs,)? Needs::Init][0],
                    counters: &COUNTERS,
                    addresses: || {
                        let variant = [$(Some(super::$variant as *const () as usize),)? None][0];
                        [Some(super::$name as *const () as usize), variant]
                    },
                };
            }
            exports!(@define $name, $name, false, $parameters $body);
            $(exports!(@define $variant, $name, true, $parameters $body);)?
        )*
    };
    (@define $symbol:ident, $name:ident, $per_thread:literal, ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($argument: $type),*) -> i32 {
            $name::EXPORT.enter($per_thread, || $body)
        }
    };
}
pub(crate) use exports;
