//! Pairs each free with its allocation, and keeps count of the rows that do not pair.

use anyhow::{Context, Result};

use super::blocks::{Block, Blocks};
use super::row::Row;

#[derive(Clone, Copy, Default)]
pub struct Occurrences {
    pub count: u64,
    first_line: u64,
}

impl Occurrences {
    pub(super) fn note(&mut self, line: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }

    pub(super) fn warning(self, what: &str) -> Option<String> {
        (self.count > 0).then(|| format!("{what}: {}, the first in line {}", self.count, self.first_line))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Mismatches {
    pub unmatched_frees: Occurrences,
    pub missing_frees: Occurrences,
}

impl Mismatches {
    pub fn warnings(self) -> impl Iterator<Item = String> {
        let unmatched = self.unmatched_frees.warning("frees with no allocation, ignored");
        let missing = self.missing_frees.warning("allocations at a live address, taken to free the older block");
        unmatched.into_iter().chain(missing)
    }
}

pub struct Ledger<T> {
    blocks: Blocks<T>,
    live_bytes: u64,
    pub peak_live_bytes: u64,
    pub mismatches: Mismatches,
}

impl<T> Ledger<T> {
    pub fn new() -> Self {
        Self { blocks: Blocks::new(), live_bytes: 0, peak_live_bytes: 0, mismatches: Mismatches::default() }
    }

    /// The block that a free row ends.
    pub fn free(&mut self, row: &Row) -> Option<Block<T>> {
        let block = self.remove(row.pointer);
        if block.is_none() && row.pointer != 0 {
            self.mismatches.unmatched_frees.note(row.line);
        }
        block
    }

    /// The block that an allocate row shows to be gone, though no row freed it. Call it before `allocate`.
    pub fn displace(&mut self, row: &Row) -> Option<Block<T>> {
        self.remove(row.pointer).inspect(|_| self.mismatches.missing_frees.note(row.line))
    }

    /// Records a block whose pointer is not null. `payload` runs once it is known that no sum of live sizes overflows.
    pub fn allocate(&mut self, row: &Row, payload: impl FnOnce() -> T) -> Result<()> {
        self.live_bytes = self.live_bytes.checked_add(row.size).context("the live sizes add up to over 2^64 bytes")?;
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        self.blocks.insert(row.pointer, Block { size: row.size, budget: row.budget(), payload: payload() });
        Ok(())
    }

    fn remove(&mut self, pointer: u64) -> Option<Block<T>> {
        self.blocks.remove(pointer).inspect(|block| self.live_bytes -= block.size)
    }
}
