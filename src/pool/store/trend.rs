//! Recognises a buffer that keeps growing: one that the program replaces, again and again, with one a little larger.

use crate::base::Size;

/// So many rising requests in a row are taken for such a buffer.
const RISES: u32 = 4;

#[derive(Default)]
pub struct Trend {
    /// The request that last made the pool grow, and the active bytes before it.
    last: Size,
    last_active: Size,
    rises: u32,
}

impl Trend {
    pub fn expects_larger(&self) -> bool {
        self.rises >= RISES
    }

    /// A request of `size` makes the pool grow, while `active` bytes are live.
    pub fn note_growth(&mut self, size: Size, active: Size) {
        let rises = match size {
            // Blocks that stay live never make way for larger ones, so room beside them would be lost.
            _ if active > self.last_active + self.last / 2 => 0,
            // Rounding makes some steps equal.
            size if size == self.last => self.rises.saturating_sub(1),
            size if (self.last..self.last + self.last / 2).contains(&size) => (self.rises + 1).min(RISES + 2),
            _ => 0,
        };
        *self = Self { last: size, last_active: active, rises };
    }
}
