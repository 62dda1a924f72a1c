//! The constants and structs of the C interface. Reserved fields let a struct gain members without changing its size.

use std::ffi::{c_char, c_int, c_void};

/// A stream: `cudaStream_t` and `CUstream` point to this.
pub enum CUstream_st {}
/// A context: `CUcontext` points to this.
pub enum CUctx_st {}
/// An array: `CUarray` points to this, and a `cudaArray_t` can be cast to it.
pub enum CUarray_st {}

/// `cudaError_t`'s numbers. A failure of the driver is passed on with its own number.
pub type pool_status = c_int;
pub const POOL_SUCCESS: pool_status = 0;
pub const POOL_ERROR_INVALID_VALUE: pool_status = 1;
pub const POOL_ERROR_OUT_OF_MEMORY: pool_status = 2;
pub const POOL_ERROR_NO_DRIVER: pool_status = 35;
pub const POOL_ERROR_NO_DEVICE: pool_status = 100;
pub const POOL_ERROR_INVALID_DEVICE: pool_status = 101;
pub const POOL_ERROR_NOT_SUPPORTED: pool_status = 801;

/// What a block is made of: one of `POOL_KIND_*`.
pub type pool_kind = c_int;
pub const POOL_KIND_NONE: pool_kind = -1;
pub const POOL_KIND_DEVICE: pool_kind = 0;
pub const POOL_KIND_MANAGED: pool_kind = 1;
pub const POOL_KIND_PINNED: pool_kind = 2;
pub const POOL_KIND_WRITE_COMBINED: pool_kind = 3;
pub const POOL_KIND_SYSTEM: pool_kind = 4;
pub const POOL_KIND_ARRAY: pool_kind = 5;

/// Accepted wherever a device's number is.
pub const POOL_CURRENT_DEVICE: c_int = -1;
/// The host: the "device" of pinned and system memory, and a target of `pool_prefetch`.
pub const POOL_HOST: c_int = -2;

/// Request flag: the block is usable in the stream's order. Without it, the stream argument is ignored.
pub const POOL_STREAM_ORDERED: u32 = 1;
/// Request flag: fill the block with zeros, in stream order.
pub const POOL_ZERO: u32 = 2;
/// Request flag: give the block a driver allocation of its own.
pub const POOL_EXCLUSIVE: u32 = 4;
/// Request flag: fail rather than spill to host memory.
pub const POOL_NO_SPILL: u32 = 8;
/// Request flag, for a caller that can make room and then asks again without it: where the block would spill, the request
/// fails, and no callback, counter or trace hears of that.
pub const POOL_SPILL_LATER: u32 = 16;

/// Limit on the bytes held from the driver. A request that would pass it fails.
pub const POOL_LIMIT_HELD: c_int = 0;
/// Limit on the bytes that are held but not active.
pub const POOL_LIMIT_CACHED: c_int = 1;
/// Limit on the number of idle driver allocations.
pub const POOL_LIMIT_CACHED_BLOCKS: c_int = 2;

pub const POOL_EVENT_ALLOCATE: c_int = 0;
pub const POOL_EVENT_FREE: c_int = 1;
pub const POOL_EVENT_FAILURE: c_int = 2;

/// 256 bytes, for good. Active is what callers hold, in block sizes; held is what the pool has from the driver.
///
/// Counts and current figures are exact whenever no other thread is inside a call; otherwise they may lag by the
/// calls in flight. Held figures and their peaks are always exact. The peaks of active and cached bytes are exact for
/// one thread; with more, they may be off by what the threads' caches hold. Where several kinds or contexts are added
/// up, a peak is an upper bound.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct pool_stats_t {
    pub active_bytes: u64,
    pub peak_active_bytes: u64,
    pub held_bytes: u64,
    pub peak_held_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
    pub driver_allocations: u64,
    pub driver_frees: u64,
    /// Held but not active. `pool_releasable` says how much of it could be given back.
    pub cached_bytes: u64,
    pub peak_cached_bytes: u64,
    /// Allocations served from memory that the pool already had.
    pub hits: u64,
    /// Allocations that needed the driver.
    pub misses: u64,
    pub failures: u64,
    /// Idle pages that were stitched: mapped a second time, side by side, to make one block.
    pub page_moves: u64,
    /// The part of `cached_bytes` that is kept for graphs: their scratch, and freed blocks that they use.
    pub graph_bytes: u64,
    /// What the program has from the driver itself: its own mappings, other arrays and the driver's pools. Only the
    /// preload sees it. It counts against the limit, but no other figure includes it.
    pub unpooled_bytes: u64,
    pub peak_unpooled_bytes: u64,
    /// The bytes of live blocks that lie in host memory. Active and held bytes leave them out.
    pub spilled_bytes: u64,
    pub peak_spilled_bytes: u64,
    /// The host memory that is pinned for spilling, in use or kept for the next peak.
    pub host_page_bytes: u64,
    pub host_pages_made: u64,
    pub reserved: [u64; 11],
}

/// What to allocate. Start from `POOL_REQUEST_INIT`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_request_t {
    pub size: usize,
    /// 0, or a power of two up to 1 GiB. No block is aligned to less than 512.
    pub alignment: usize,
    /// NULL, or up to 1024 bytes, which are copied.
    pub name: *const c_char,
    pub kind: pool_kind,
    pub device: c_int,
    /// `POOL_STREAM_ORDERED`, `POOL_ZERO`, `POOL_EXCLUSIVE`, `POOL_NO_SPILL`, `POOL_SPILL_LATER`.
    pub flags: u32,
    /// `cudaHostAlloc`'s flags for the pinned kinds; `cudaMallocManaged`'s for managed memory, where 0 means global.
    pub driver_flags: u32,
    /// Must be zero.
    pub reserved: [u64; 4],
}

/// A live block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_block_t {
    pub base: *mut c_void,
    /// At least what was asked for.
    pub size: usize,
    /// The start of the driver allocation around it; NULL for pages.
    pub segment: *mut c_void,
    /// "" if it has none. Names and scopes stay valid for the life of the process.
    pub name: *const c_char,
    pub scope: *const c_char,
    pub kind: pool_kind,
    pub device: c_int,
    pub reserved: [u64; 4],
}

/// One allocation, free or failure. Later versions may add members at the end.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_event_t {
    pub ptr: *mut c_void,
    pub size: usize,
    pub stream: *mut CUstream_st,
    pub name: *const c_char,
    pub scope: *const c_char,
    /// One of `POOL_EVENT_*`.
    pub action: c_int,
    pub kind: pool_kind,
    pub device: c_int,
}

/// What the live blocks of a name or scope add up to, in the sizes asked for.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_usage_t {
    pub label: *const c_char,
    pub bytes: u64,
    pub peak_bytes: u64,
    pub blocks: u64,
}

/// Where a device's memory is: total = active + cached + gap + other + free.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct pool_breakdown_t {
    pub total_bytes: u64,
    /// The top scopes and `unscoped_bytes` together.
    pub active_bytes: u64,
    pub unscoped_bytes: u64,
    /// Idle, and a trim would give it back.
    pub cached_bytes: u64,
    /// Idle, but in a partly live segment or page, or kept for a graph.
    pub gap_bytes: u64,
    /// Used by the driver, other allocators and other processes.
    pub other_bytes: u64,
    pub free_bytes: u64,
    /// The part of `gap_bytes` that is kept for graphs.
    pub graph_bytes: u64,
    /// The part of `other_bytes` that is this process's unpooled memory, as in `pool_stats_t`.
    pub unpooled_bytes: u64,
    pub reserved: [u64; 7],
}

/// The shape of a 2D array.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_array_desc_t {
    pub width: usize,
    pub height: usize,
    /// A `CUarray_format` of plain integers, halves or floats.
    pub format: u32,
    /// 1, 2 or 4.
    pub channels: u32,
    /// `CUDA_ARRAY3D_SURFACE_LDST`, `CUDA_ARRAY3D_TEXTURE_GATHER`, both or neither.
    pub flags: u32,
}

/// A block as another process can open it. Send it as plain bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_ipc_handle_t {
    pub driver_handle: [u8; 64],
    pub offset: u64,
    pub size: u64,
    pub reserved: [u64; 6],
}

/// Returns non-zero to have the request tried again, and 0 to let it fail.
pub type pool_oom_callback =
    Option<unsafe extern "C" fn(size: usize, kind: pool_kind, device: c_int, user: *mut c_void) -> c_int>;
pub type pool_event_callback = Option<unsafe extern "C" fn(event: *const pool_event_t, user: *mut c_void)>;
pub type pool_array_callback = Option<unsafe extern "C" fn(array: *mut CUarray_st, user: *mut c_void)>;
pub type pool_usage_callback = Option<unsafe extern "C" fn(usage: *const pool_usage_t, user: *mut c_void)>;
pub type pool_deleter = Option<unsafe extern "C" fn(ptr: *mut c_void, user: *mut c_void)>;

const _: () = assert!(size_of::<pool_stats_t>() == 256);
