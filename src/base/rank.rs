//! The order of the locks. Each lock's type names its rank, and debug builds assert three rules:
//!
//! - A thread takes a lock only if all that it holds stand above that one in the list below.
//! - In a driver call, which can stall for any time, it holds only locks of the `slow` group. No spin lock is in that.
//! - It holds no lock while a user's callback runs, so the callback may call the pool.

use std::cell::Cell;

pub trait Rank: 'static {
    const LEVEL: Level;
}

macro_rules! ranks {
    (slow { $($(#[$slow_doc:meta])* $slow:ident,)* } quick { $($(#[$quick_doc:meta])* $quick:ident,)* }) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Level { $($slow,)* $($quick,)* }

        const SLOW_LEVELS: usize = [$(Level::$slow),*].len();
        const LEVELS: &[Level] = &[$(Level::$slow,)* $(Level::$quick,)*];

        ranks!($($(#[$slow_doc])* $slow)* $($(#[$quick_doc])* $quick)*);
    };
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl Rank for $name {
            const LEVEL: Level = Level::$name;
        }
    )*};
}

ranks! {
    slow {
        /// One mirror's two sides. A copy between mirrors takes two, in the order of their addresses.
        Mirror,
        /// The opening of blocks of other processes.
        Opening,
        /// Which context each pool serves.
        Binding,
        /// The helper thread's start, and its socket's files.
        Helper,
        /// The draft of the summary.
        Draft,
        /// A pool's mappings of pages.
        Mapping,
        /// One block that the debug mode watches.
        Watch,
        /// One stream's events.
        Timeline,
        /// One end of a connection between an importer and an exporter.
        Link,
        /// The table of unpooled memory.
        Unpooled,
        /// The trace's file.
        TraceFile,
    }
    quick {
        /// One thread cache.
        ThreadCache,
        /// The details of all live blocks that have any.
        Details,
        /// A pool's heaps, parking and counters.
        State,
        /// The rows that wait for the trace's file.
        TraceQueue,
        /// The table of names, or that of scopes.
        Labels,
        /// Any lock under which no other is taken.
        Leaf,
    }
}

impl Level {
    pub const fn is_slow(self) -> bool {
        (self as usize) < SLOW_LEVELS
    }

    /// Its count's place in `Held`.
    const fn shift(self) -> usize {
        const { assert!(LEVELS.len() * BITS_PER_LEVEL <= u64::BITS as usize) };
        self as usize * BITS_PER_LEVEL
    }
}

const BITS_PER_LEVEL: usize = 2;

/// How many locks of each level a thread holds.
#[derive(Clone, Copy, Default)]
pub struct Held(u64);

impl Held {
    fn innermost(self) -> Option<Level> {
        self.0.checked_ilog2().map(|bit| LEVELS[bit as usize / BITS_PER_LEVEL])
    }
}

thread_local! {
    pub static HELD: Cell<Held> = const { Cell::new(Held(0)) };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Comes before a thread waits for a lock of rank `R`.
#[inline(always)]
#[track_caller]
pub fn assert_may_take<R: Rank>() {
    if cfg!(debug_assertions)
        && let Some(held) = HELD.get().innermost()
    {
        let is_second_mirror = matches!(R::LEVEL, Level::Mirror) && HELD.get().0 == 1 << Level::Mirror.shift();
        assert!(held.shift() < R::LEVEL.shift() || is_second_mirror, "a {:?} lock is taken under {held:?}", R::LEVEL);
    }
}

#[inline(always)]
pub fn note_taken<R: Rank>() {
    if cfg!(debug_assertions) {
        HELD.set(Held(HELD.get().0 + (1 << R::LEVEL.shift())));
    }
}

#[inline(always)]
pub fn note_unlocked<R: Rank>() {
    if cfg!(debug_assertions) {
        HELD.set(Held(HELD.get().0 - (1 << R::LEVEL.shift())));
    }
}

#[inline(always)]
#[track_caller]
pub fn assert_may_call_driver() {
    if cfg!(debug_assertions)
        && let Some(held) = HELD.get().innermost()
    {
        assert!(held.is_slow(), "the driver is called under a {held:?} lock");
    }
}

/// Every call of a user's code goes through here.
#[track_caller]
pub fn call_user<T>(callback: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_CALLBACK.set(self.0);
        }
    }
    let _restore = cfg!(debug_assertions).then(|| {
        if let Some(held) = HELD.get().innermost() {
            panic!("a user's callback runs under a {held:?} lock");
        }
        Restore(IN_CALLBACK.replace(true))
    });
    callback()
}

/// Whether this thread has come back into the library from a user's callback. Only debug builds can tell.
pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}
