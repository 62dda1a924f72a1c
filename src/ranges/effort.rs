//! How hard a search for a free range tries.

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Effort {
    /// A few ranges: for every call.
    Quick,
    /// Worth it to spare a driver call.
    Careful,
    /// Before a request fails: every range, even in a segment too large for it.
    Exhaustive,
}

impl Effort {
    /// How many candidates are looked at.
    #[inline(always)]
    pub fn reach(self) -> usize {
        [4, 64, usize::MAX][self as usize]
    }
}
