//! Size classes of small blocks: steps of 512 bytes up to 16 KiB, then 16 to each doubling.

use crate::base::{ALIGNMENT, Size};

/// Blocks up to this size are small: they have a class, and live apart from large ones.
pub const LARGEST_SMALL: Size = Size::mib(1);
pub const CLASSES: usize = 128;
const STEPS: usize = (LARGEST_SMALL.0 / ALIGNMENT.0) as usize;

/// Always below `CLASSES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(u8);

const _: () = assert!(CLASSES <= 1 << u8::BITS);

static SIZES: [u32; CLASSES] = {
    let mut sizes = [0; CLASSES];
    let mut class = 0;
    while class < CLASSES {
        let steps = if class < 16 { class + 1 } else { (class % 16 + 17) << (class / 16 - 1) };
        sizes[class] = steps as u32 * ALIGNMENT.0 as u32;
        class += 1;
    }
    sizes
};

/// The class for each number of whole steps below a size. Reading it is quicker than working it out.
static BY_STEPS: [Class; STEPS] = {
    let mut classes = [Class(0); STEPS];
    let mut steps = 0;
    while steps < STEPS {
        let shift = (steps | 16).ilog2() as usize - 4;
        classes[steps] = Class((shift * 16 + (steps >> shift)) as u8);
        steps += 1;
    }
    classes
};

impl Class {
    /// The smallest class that holds `size`, which is from 1 to `LARGEST_SMALL`.
    #[inline(always)]
    pub fn of(size: Size) -> Self {
        BY_STEPS[((size.0 - 1) / ALIGNMENT.0) as usize % STEPS]
    }

    #[inline(always)]
    pub fn at(index: usize) -> Self {
        Self((index % CLASSES) as u8)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % CLASSES
    }

    #[inline(always)]
    pub fn size(self) -> Size {
        Size(SIZES[self.index()].into())
    }
}

/// The size of the block that serves a request of `size`.
#[inline(always)]
pub fn block_size(size: Size) -> Size {
    if size <= LARGEST_SMALL { Class::of(size).size() } else { large_block_size(size) }
}

#[inline(always)]
pub fn large_block_size(size: Size) -> Size {
    Size((size.0 + ALIGNMENT.0 - 1) & !(ALIGNMENT.0 - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for size in (1..=LARGEST_SMALL.0).map(Size) {
            let class = Class::of(size);
            assert!(class.size() >= size);
            assert!(class.index() == 0 || Class::at(class.index() - 1).size() < size);
        }
        assert_eq!(Class::of(LARGEST_SMALL).index(), CLASSES - 1);
    }
}
