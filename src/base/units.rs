//! Sizes and addresses.

use std::fmt;

/// A size in bytes.
pub type Bytes = u64;
/// A place in CUDA's unified address space, or an array's handle.
pub type Address = u64;

pub const KIB: Bytes = 1 << 10;
pub const MIB: Bytes = 1 << 20;
pub const GIB: Bytes = 1 << 30;

/// Every block starts at a multiple of this, as the driver's do.
pub const ALIGNMENT: Bytes = 512;
/// Larger requests are refused at once, so no later arithmetic on sizes can overflow.
pub const MAX_SIZE: Bytes = 1 << 44;

/// Shows a size as people read it: `1.50 GiB`.
pub struct Readable(pub Bytes);

impl fmt::Display for Readable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(1 << 40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
        match units.into_iter().find(|&(unit, _)| self.0 >= unit) {
            Some((unit, name)) => write!(f, "{:.2} {name}", self.0 as f64 / unit as f64),
            None => write!(f, "{} B", self.0),
        }
    }
}
