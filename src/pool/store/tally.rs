//! Bytes, counted by kind.

use crate::base::{Kind, Size};

#[derive(Clone, Copy, Default)]
pub struct Tally([Size; Kind::ALL.len()]);

impl Tally {
    pub fn of(&self, kind: Kind) -> Size {
        self.0[kind as usize]
    }

    pub fn add(&mut self, kind: Kind, size: Size) {
        self.0[kind as usize] += size;
    }

    pub fn remove(&mut self, kind: Kind, size: Size) {
        self.0[kind as usize] -= size;
    }
}
