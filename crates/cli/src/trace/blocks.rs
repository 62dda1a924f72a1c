//! The live blocks of a trace, by pointer. Small ones come by the million, and a hash table would take three times
//! their room, so they stand in short sorted arrays.

use std::collections::{BTreeMap, HashMap};

use super::row::Budget;

const LONGEST_RUN: usize = 256;
/// How much room an array gains at a time.
const STEP: usize = 16;

/// A live allocation. A free is taken at this size and budget, whatever its own row says.
pub struct Block<T> {
    pub size: u64,
    pub budget: Budget,
    pub payload: T,
}

#[repr(C, packed(4))]
struct Small<T> {
    pointer: u64,
    payload: T,
    size: u16,
    budget: Budget,
}

pub struct Blocks<T> {
    /// No run is empty. Its pointers are at least its key, and less than the next run's.
    runs: BTreeMap<u64, Vec<Small<T>>>,
    large: HashMap<u64, Block<T>>,
}

impl<T> Blocks<T> {
    pub fn new() -> Self {
        Self { runs: BTreeMap::new(), large: HashMap::new() }
    }

    /// No block may be live at `pointer`.
    pub fn insert(&mut self, pointer: u64, block: Block<T>) {
        let Ok(size) = block.size.try_into() else { return drop(self.large.insert(pointer, block)) };
        let small = Small { pointer, payload: block.payload, size, budget: block.budget };
        let Some((_, run)) = self.runs.range_mut(..=pointer).next_back() else {
            return drop(self.runs.insert(0, vec![small]));
        };
        if run.len() == run.capacity() {
            run.reserve_exact(STEP);
        }
        run.insert(run.partition_point(|other| { other.pointer } < pointer), small);
        if run.len() == LONGEST_RUN {
            let upper = run.split_off(LONGEST_RUN / 2);
            run.shrink_to_fit();
            self.runs.insert(upper[0].pointer, upper);
        }
    }

    pub fn remove(&mut self, pointer: u64) -> Option<Block<T>> {
        self.remove_small(pointer).or_else(|| self.large.remove(&pointer))
    }

    fn remove_small(&mut self, pointer: u64) -> Option<Block<T>> {
        let (&key, run) = self.runs.range_mut(..=pointer).next_back()?;
        let place = run.binary_search_by_key(&pointer, |small| small.pointer).ok()?;
        let Small { payload, size, budget, .. } = run.remove(place);
        if run.is_empty() {
            self.runs.remove(&key);
        } else if run.capacity() > run.len() + 2 * STEP {
            run.shrink_to_fit();
        }
        Some(Block { size: size.into(), budget, payload })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]
        #[test]
        fn it_agrees_with_a_map(rows in prop::collection::vec((0..3000u64, 0..80_000u64), 5000)) {
            let (mut blocks, mut map) = (Blocks::new(), HashMap::new());
            let emptying = (0..3000).map(|pointer| (pointer, 1));
            for (pointer, size) in rows.iter().copied().chain(emptying).chain(rows.iter().copied()) {
                let found = blocks.remove(pointer).map(|block: Block<u64>| (block.size, block.payload));
                prop_assert_eq!(found, map.remove(&pointer));
                if size != 1 {
                    blocks.insert(pointer, Block { size, budget: Budget::Pinned, payload: !pointer });
                    map.insert(pointer, (size, !pointer));
                }
            }
        }
    }

    #[test]
    fn a_small_block_takes_little_room_in_any_order() {
        for stride in [1, u64::MAX, 0x9e37_79b9_7f4a_7c15] {
            let mut blocks = Blocks::new();
            for index in 0..100_000u64 {
                blocks.insert(index.wrapping_mul(stride), Block { size: 512, budget: Budget::Pinned, payload: index });
            }
            let room: usize = blocks.runs.values().map(Vec::capacity).sum();
            assert!(room * size_of::<Small<u64>>() < 22 * 100_000 && blocks.runs.len() < 1000);
        }
    }
}
