//! Scratch memory that graphs share.

use super::boundary::{self, Out, guard};
use super::handles::Handles;
use super::types::*;
use crate::pool::{self, Arena};

/// Scratch memory for graphs that never run at once. A handle that is not live gives `POOL_ERROR_INVALID_VALUE`.
pub struct pool_arena_t;

static ARENAS: Handles<Arena> = Handles::new("arena");

/// Makes an arena. It holds no memory until a capture uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_arena_create(arena: *mut *mut pool_arena_t) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(arena, "arena")? }.set_block(Ok(ARENAS.add(Arena::unique()))))
}

/// Call it after `cudaStreamBeginCapture`. From now on that capture allocates from the arena, on all its streams in this
/// stream's context. It reuses what the arena's earlier captures have both allocated and freed, so none of these graphs
/// may run while another does.
///
/// A block that is still live when the capture ends is never given to a later one. But it may lie in an earlier graph's
/// scratch, and then lasts only until that graph's next launch. To keep it safe from all of them, allocate it before
/// this call, or after a call with a NULL `arena`, which goes back to memory of the graph's own.
///
/// A stream that is not capturing, or a second arena for one capture, gives `POOL_ERROR_INVALID_VALUE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_arena_use(arena: *mut pool_arena_t, stream: *mut CUstream_st) -> pool_status {
    guard(|| {
        let arena = (!arena.is_null()).then(|| ARENAS.get(arena)).transpose()?;
        // SAFETY: the header's rules.
        pool::use_arena(arena.as_deref(), unsafe { boundary::stream(stream) })
    })
}

/// Ends the handle. The memory stays until the arena's graphs, their copies and their launches are gone. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn pool_arena_destroy(arena: *mut pool_arena_t) -> pool_status {
    guard(|| ARENAS.remove(arena, |_| Ok(())))
}
