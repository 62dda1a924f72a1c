//! The size of a tensor, or of one shard of it.

use std::fmt;

use crate::base::{Bytes, Error, Result, invalid};

/// The most dimensions that a tensor can have.
pub const MAX_RANK: usize = 32;

/// One of `count` equal parts of a shape, split along its first dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which part, from 0.
    pub index: usize,
    /// How many parts.
    pub count: usize,
}

impl Shard {
    /// The whole shape.
    pub const WHOLE: Shard = Shard { index: 0, count: 1 };
}

/// A tensor as its caller describes it.
pub struct Layout<'a> {
    pub element: &'a str,
    pub element_size: usize,
    pub shape: &'a [usize],
    pub shard: Shard,
}

/// Reads as `shard 1 of 4 of float32[1024, 768]`.
impl fmt::Display for Layout<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.shard != Shard::WHOLE {
            write!(f, "shard {} of {} of ", self.shard.index, self.shard.count)?;
        }
        write!(f, "{}{:?}", self.element, self.shape)
    }
}

pub fn check_rank(element: &str, rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(invalid(format!("a tensor of {element} has at most {MAX_RANK} dimensions, not {rank}")));
    }
    Ok(())
}

impl Layout<'_> {
    /// How many elements the shard has. The whole tensor must have a size too, so that offsets into it can be computed.
    fn count(&self) -> Result<usize> {
        let Shard { index, count } = self.shard;
        let rows = self.shape.first().copied().unwrap_or(1);
        if index >= count {
            return Err(invalid("the shard's index must be less than the number of shards"));
        }
        if rows % count != 0 {
            return Err(invalid(format!("a first dimension of {rows} does not split into {count} equal shards")));
        }
        if self.shape.contains(&0) {
            return Ok(0);
        }
        let whole = self.shape.iter().try_fold(1, |product: usize, &extent| product.checked_mul(extent));
        let whole = whole.filter(|whole| whole.checked_mul(self.element_size).is_some());
        whole.map(|whole| whole / count).ok_or_else(|| invalid("its size overflows"))
    }

    /// Runs `allocate` with the shard's number of elements and its size. Any failure names the type and shape.
    pub fn allocate<T>(&self, allocate: impl FnOnce(usize, Bytes) -> Result<T>) -> Result<T> {
        check_rank(self.element, self.shape.len())?;
        self.count()
            .and_then(|count| allocate(count, (count * self.element_size) as Bytes))
            .map_err(|error| Error::new(error.code(), format!("tensor {self}: {error}")))
    }
}
