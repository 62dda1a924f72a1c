//! Where memory comes from.

mod system;

use crate::base::{Addr, Kind, Result, Size};
use crate::driver::{ArrayShape, driver};
pub use system::map_zeroed;

/// `CU_MEMHOSTALLOC_WRITECOMBINED`.
pub const WRITE_COMBINED: u32 = 4;
/// How many ways there are to combine `cuMemHostAlloc`'s three flags.
pub const PINNED_FLAG_SETS: u32 = 8;
/// `CU_MEM_ATTACH_GLOBAL`.
pub const ATTACH_GLOBAL: u32 = 1;

/// Memory from one source can serve any request for that source, and no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// `cuMemAlloc`: it works with peer access, IPC and MPI.
    Segments,
    /// Mapped pages: they barely fragment, and survive a reset.
    Pages,
    /// With `cuMemHostAlloc`'s flags.
    Pinned(u32),
    System,
    /// With `cuMemAllocManaged`'s flags.
    Managed(u32),
    Array(ArrayShape),
}

impl Source {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Source::Segments | Source::Pages => Kind::Device,
            Source::Pinned(flags) if flags & WRITE_COMBINED != 0 => Kind::WriteCombined,
            Source::Pinned(_) => Kind::Pinned,
            Source::System => Kind::System,
            Source::Managed(_) => Kind::Managed,
            Source::Array(_) => Kind::Array,
        }
    }

    /// Whether an allocation can be cut into blocks. A stream attaches only a whole managed allocation.
    pub fn splits(self) -> bool {
        !matches!(self, Source::Managed(_) | Source::Array(_))
    }

    /// How many addresses an allocation of `size` covers. An array has only its handle.
    pub fn addresses_of(self, size: Size) -> Size {
        if self.kind() == Kind::Array { Size(1) } else { size }
    }

    /// One allocation, in the current context. Pages are placed by the pool, so a lone one is a segment.
    pub fn allocate(self, size: Size) -> Result<Addr> {
        match self {
            Source::Segments | Source::Pages => driver()?.allocate(size),
            Source::Pinned(flags) => driver()?.allocate_pinned(size, flags),
            Source::System => map_zeroed(size),
            Source::Managed(flags) => driver()?.allocate_managed(size, flags),
            Source::Array(shape) => driver()?.create_array(shape),
        }
    }

    /// Gives an allocation back. For all but system memory, this waits for the device.
    ///
    /// # Safety
    /// It must be a whole allocation of this source, which nothing uses again.
    pub unsafe fn free(self, address: Addr, size: Size) -> Result<()> {
        match self {
            Source::Segments | Source::Pages | Source::Managed(_) => driver()?.free(address),
            Source::Pinned(_) => driver()?.free_pinned(address),
            // SAFETY: passed on from the caller.
            Source::System => unsafe { system::unmap(address, size) },
            Source::Array(_) => driver()?.destroy_array(address),
        }
    }
}
