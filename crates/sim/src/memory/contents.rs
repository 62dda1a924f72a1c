//! The bytes in a piece of memory. On a device they are runs of repeated patterns, so a memset costs the same
//! at any size.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::HostBytes;
use crate::range_map::RangeMap;

/// Copies from the host are cut up, so that a few surviving bytes do not keep a huge buffer alive.
const LONGEST_PATTERN: usize = 64 << 10;

/// The byte at offset `at` is `pattern[(at - origin) mod length]`.
#[derive(Clone)]
pub struct Run {
    pattern: Arc<[u8]>,
    origin: i64,
}

/// What memory that was never written holds. It is not zero, which a program must not count on.
static JUNK: LazyLock<Run> = LazyLock::new(|| Run { pattern: Arc::new([0xA5]), origin: 0 });

pub enum Contents {
    Runs(RangeMap<Run>),
    Host(HostBytes),
}

impl Default for Contents {
    fn default() -> Contents {
        Contents::Runs(RangeMap::default())
    }
}

impl Run {
    fn expand(&self, at: u64, out: &mut [u8]) {
        let phase = (at as i64 - self.origin).rem_euclid(self.pattern.len() as i64) as usize;
        let mut done = 0;
        for part in [&self.pattern[phase..], &self.pattern[..phase]] {
            let length = part.len().min(out.len() - done);
            out[done..done + length].copy_from_slice(&part[..length]);
            done += length;
        }
        while done < out.len() {
            let length = done.min(out.len() - done);
            out.copy_within(..length, done);
            done += length;
        }
    }
}

impl Contents {
    /// Repeats `pattern` over `range`.
    pub fn fill(&mut self, range: Range<u64>, pattern: Arc<[u8]>) {
        let origin = range.start as i64;
        self.put(range, Run { pattern, origin });
    }

    pub fn copy_from(&mut self, to: u64, source: &Contents, from: Range<u64>) {
        let shift = to as i64 - from.start as i64;
        match source {
            Contents::Runs(runs) => {
                for (part, run) in runs.parts(from) {
                    let Run { pattern, origin } = run.unwrap_or(&JUNK).clone();
                    let moved = part.start.wrapping_add_signed(shift)..part.end.wrapping_add_signed(shift);
                    self.put(moved, Run { pattern, origin: origin + shift });
                }
            }
            Contents::Host(bytes) => {
                for (at, chunk) in (to..).step_by(LONGEST_PATTERN).zip(bytes.read(from).chunks(LONGEST_PATTERN)) {
                    let uniform = chunk[1..] == chunk[..chunk.len() - 1];
                    self.fill(at..at + chunk.len() as u64, if uniform { &chunk[..1] } else { chunk }.into());
                }
            }
        }
    }

    pub fn read_u32(&self, at: u64) -> u32 {
        let mut word = [0; 4];
        match self {
            Contents::Host(bytes) => word.copy_from_slice(bytes.read(at..at + 4)),
            Contents::Runs(runs) => runs.parts(at..at + 4).for_each(|(part, run)| {
                run.unwrap_or(&JUNK)
                    .expand(part.start, &mut word[(part.start - at) as usize..(part.end - at) as usize]);
            }),
        }
        u32::from_ne_bytes(word)
    }

    /// Moves what was ever written into `bytes`, which hold the contents from then on.
    pub fn move_to(&mut self, bytes: HostBytes, size: u64) {
        if let Contents::Runs(runs) = std::mem::replace(self, Contents::Host(bytes)) {
            runs.parts(0..size)
                .filter_map(|(part, run)| Some((part, run?)))
                .for_each(|(part, run)| self.put(part, run.clone()));
        }
    }

    fn put(&mut self, range: Range<u64>, run: Run) {
        match self {
            Contents::Runs(runs) => runs.set(range, Some(run)),
            Contents::Host(bytes) => run.expand(range.start, bytes.write(range)),
        }
    }
}
