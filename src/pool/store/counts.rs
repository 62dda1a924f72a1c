//! A pool's counters, and those of the threads that count its device memory by themselves on the tuned path.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::base::Kind;
use crate::observe::{Counters, Stats, ThreadCounters};

#[derive(Default)]
pub struct Counts {
    /// A kind's held bytes are its extents, its whole blocks, its direct and adopted blocks, its victims, and
    /// the device pages of its spills.
    by_kind: [Counters; Kind::ALL.len()],
    threads: Vec<Arc<ThreadCounters>>,
    /// A lone thread may have counted large blocks without merging them.
    has_lone_counts: bool,
}

impl Counts {
    /// Whether several threads count here. While only one does, it never merges its counters on the tuned path.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.threads.len() > 1
    }

    #[cfg(test)]
    pub fn has_threads(&self) -> bool {
        !self.threads.is_empty()
    }

    pub fn add_thread(&mut self, thread: Arc<ThreadCounters>) {
        if !self.is_shared() {
            self.merge_threads();
        }
        self.threads.push(thread);
    }

    pub fn remove_thread(&mut self, thread: &Arc<ThreadCounters>) {
        self[Kind::Device].merge(thread);
        self[Kind::Device].add_rest(thread);
        self.threads.retain(|other| !Arc::ptr_eq(other, thread));
    }

    #[inline(always)]
    pub fn note_lone_counts(&mut self) {
        self.has_lone_counts = true;
    }

    /// Merges the calling thread's counters. What a lone thread has left unmerged came before them.
    #[inline(always)]
    pub fn merge_own(&mut self, own: Option<&ThreadCounters>) {
        if self.has_lone_counts {
            self.merge_all_but(own);
        }
        own.inspect(|own| self[Kind::Device].merge(own));
    }

    #[cold]
    fn merge_all_but(&mut self, own: Option<&ThreadCounters>) {
        self.has_lone_counts = false;
        let others = self.threads.iter().filter(|thread| own.is_none_or(|own| !std::ptr::eq(&***thread, own)));
        others.for_each(|thread| self.by_kind[Kind::Device as usize].merge(thread));
    }

    pub fn merge_threads(&mut self) {
        self.threads.iter().for_each(|thread| self.by_kind[Kind::Device as usize].merge(thread));
    }

    /// How many allocations and frees there have been, on either path and by the driver.
    #[inline(always)]
    pub fn calls(&self, kind: Kind) -> u64 {
        self[kind].calls() + self.threads_of(kind).map(ThreadCounters::calls).sum::<u64>()
    }

    pub fn stats(&self, kind: Kind) -> Stats {
        self[kind].stats(self.threads_of(kind))
    }

    #[inline(always)]
    fn threads_of(&self, kind: Kind) -> impl Iterator<Item = &ThreadCounters> + Clone {
        let threads = if kind == Kind::Device { &self.threads[..] } else { &[] };
        threads.iter().map(|thread| &**thread)
    }
}

impl Index<Kind> for Counts {
    type Output = Counters;

    #[inline(always)]
    fn index(&self, kind: Kind) -> &Counters {
        &self.by_kind[kind as usize]
    }
}

impl IndexMut<Kind> for Counts {
    #[inline(always)]
    fn index_mut(&mut self, kind: Kind) -> &mut Counters {
        &mut self.by_kind[kind as usize]
    }
}
