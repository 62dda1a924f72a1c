//! One cache line of thread-local memory, zero at first, which is quicker to reach than a `thread_local!`.
//!
//! In a shared library Rust reaches thread-locals through a call, which takes a twentieth of a hit. The initial-exec model
//! needs none, but `dlopen` then fails for lack of static TLS. So on x86-64 the line has a TLS descriptor, which works
//! anywhere, and the call is skipped once the loader is seen to have put the line in static TLS.

use std::cell::UnsafeCell;

pub use arch::thread_line;

#[repr(C, align(64))]
pub struct Line(UnsafeCell<[u8; 64]>);

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::{asm, global_asm};
    use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

    use super::Line;
    use crate::base::rarely;

    global_asm!(
        ".pushsection .tbss.cudapool_thread_line, \"awT\", @nobits",
        ".globl cudapool_thread_line",
        ".hidden cudapool_thread_line",
        ".type cudapool_thread_line, @object",
        ".size cudapool_thread_line, {size}",
        ".balign {alignment}",
        "cudapool_thread_line: .zero {size}",
        ".popsection",
        size = const size_of::<Line>(),
        alignment = const align_of::<Line>(),
        options(att_syntax),
    );

    /// From the thread pointer to the line, if that is known to be the same in all threads; otherwise zero.
    static STATIC_OFFSET: AtomicIsize = AtomicIsize::new(0);

    #[used]
    #[unsafe(link_section = ".init_array")]
    static LOOK_AT_LOADING: extern "C" fn() = {
        extern "C" fn look() {
            let (descriptor, offset) = resolve();
            // In an executable the linker puts the offset in the descriptor's place. Otherwise the descriptor's second
            // word is the offset for static TLS, which lies below the thread pointer, and else a pointer.
            // SAFETY: a descriptor is two words of the global offset table.
            let is_fixed = descriptor.addr() as isize == offset || unsafe { descriptor.add(1).read() } == offset;
            if offset < 0 && is_fixed {
                STATIC_OFFSET.store(offset, Relaxed);
            }
        }
        look
    };

    /// The line's descriptor, and the offset that it gives for this thread.
    #[inline(always)]
    fn resolve() -> (*const isize, isize) {
        let (descriptor, offset);
        // SAFETY: this is the psABI's sequence, whose two steps may stand apart. The call should preserve all registers but
        // `rax`. glibc before 2.40 does not when it allocates a thread's block, so it counts as an ordinary call.
        unsafe {
            asm!(
                "leaq cudapool_thread_line@tlsdesc(%rip), %rax",
                "movq %rax, %r12",
                "call *cudapool_thread_line@tlscall(%rax)",
                out("rax") offset,
                out("r12") descriptor,
                clobber_abi("C"),
                options(att_syntax),
            );
        }
        (descriptor, offset)
    }

    /// The calling thread's line, which lasts as long as that thread.
    #[inline(always)]
    pub fn thread_line() -> *const Line {
        let mut offset = STATIC_OFFSET.load(Relaxed);
        if offset == 0 {
            rarely();
            (_, offset) = resolve();
        }
        let line;
        // SAFETY: the first word of a thread's control block is the thread pointer.
        unsafe { asm!("addq %fs:0, {}", inout(reg) offset => line, options(att_syntax, nostack, readonly)) };
        line
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use super::{Line, UnsafeCell};

    #[inline(always)]
    pub fn thread_line() -> *const Line {
        thread_local!(static LINE: Line = const { Line(UnsafeCell::new([0; 64])) });
        LINE.with(std::ptr::from_ref)
    }
}

#[test]
fn each_thread_has_an_aligned_line_of_zeros() {
    // SAFETY: the line is this thread's, and nothing else in it uses the line meanwhile.
    let replace = |bytes| unsafe { (*thread_line()).0.get().replace(bytes) };
    let use_line = || {
        assert!(thread_line().is_aligned());
        assert_eq!([replace([7; 64]), replace([9; 64])], [[0; 64], [7; 64]]);
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            use_line();
            std::thread::scope(|threads| _ = threads.spawn(use_line));
            assert_eq!(replace([0; 64]), [9; 64]);
        });
    });
}
